"""One signature of a SavedModel, run as TensorFlow Serving runs it: in a session."""

import functools
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from kerasprefetch._compat import sessions as _compat
from kerasprefetch.serving import paths
from kerasprefetch.serving.interface import Signature

_INIT = "__saved_model_init_op"


class Session:
    """The graph and the weights of an export. It needs the export's folder only at the start.

    Args:
        files: The graph and the assets, by their paths within the export.
        checkpoint: The prefix of the files that hold the weights.
        signature: What `run` calls.
    """

    def __init__(self, files: Mapping[str, bytes], checkpoint: str, signature: Signature) -> None:
        (saved,) = saved_model_pb2.SavedModel.FromString(files[paths.GRAPH]).meta_graphs
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(saved.graph_def, name="")
        self._session = tf.compat.v1.Session(graph=graph, config=_config())
        assets = self._keep_assets(saved, files)
        saver = saved.saver_def
        self._session.run(saver.restore_op_name, {saver.filename_tensor_name: checkpoint, **assets})
        self._session.run(saved.signature_def[_INIT].outputs[_INIT].name, assets)

        tensors = saved.signature_def[signature.name]
        self._outputs = [key for field in signature.outputs for key in field.keys]
        self._feeds = [tensors.inputs[key].name for f in signature.inputs for key in f.keys]
        self._fetches = [tensors.outputs[key].name for key in self._outputs]
        self._inline = _compat.callable_of(self._session, self._feeds, self._fetches, inline=True)

    def _keep_assets(self, saved: Any, files: Mapping[str, bytes]) -> dict[str, str]:
        """Copies the assets, which a graph may read long after the export has been replaced."""
        if not saved.asset_file_def:
            return {}
        folder = tempfile.mkdtemp(prefix="kerasprefetch-assets-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name in files.keys() - {paths.GRAPH}:
            paths.write(folder, name, files[name])
        return {
            asset.tensor_info.name: paths.join(folder, f"assets/{asset.filename}")
            for asset in saved.asset_file_def
        }

    @functools.cached_property
    def _pooled(self) -> Callable[..., list[Any]]:
        return _compat.callable_of(self._session, self._feeds, self._fetches, inline=False)

    def run(self, arrays: Mapping[str, np.ndarray], inline: bool) -> dict[str, np.ndarray]:
        """The outputs for `arrays`, which are in the order of the signature's inputs.

        `inline` keeps the work in this thread. Handing it to others costs more than a small batch.
        """
        results = (self._inline if inline else self._pooled)(*arrays.values())
        return dict(zip(self._outputs, results, strict=True))


def _config() -> tf.compat.v1.ConfigProto:
    config = _compat.process_config()
    config.allow_soft_placement = True
    config.device_count["CPU"] = 1
    if not config.device_count.get("GPU"):
        # This executor halves the overhead per op, but cannot run a graph that spans devices.
        config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    return config
