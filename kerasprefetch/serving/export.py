"""`kp.export`: a model or a traced function to a SavedModel."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import keras
import tensorflow as tf

from kerasprefetch import _validation, tracing
from kerasprefetch._compat import graphs as _compat
from kerasprefetch._embedding import table
from kerasprefetch.layers.embedding import TableLayer
from kerasprefetch.serving import endpoints, folders, manifest
from kerasprefetch.serving import warmup as warmups
from kerasprefetch.serving.signatures import Signatures

_DEFAULT, _EXAMPLES = "serving_default", "serving_examples"
_RESERVED = (_DEFAULT, _EXAMPLES, "serve", "signatures", "graph_debug_info")


class _Saved(tf.Module):
    """Holds the state that graphs use. Saving the Keras object would add the optimizer's."""

    # Plain attributes, as on a stock export, in the place of `tf.Module`'s properties.
    variables: Sequence[Any] = ()
    trainable_variables: Sequence[Any] = ()
    resources: Sequence[Any] = ()

    def __init__(self, owners: Sequence[Any]) -> None:
        super().__init__("saved")
        self.variables = [owner for owner in owners if isinstance(owner, tf.Variable)]
        self.trainable_variables = [variable for variable in self.variables if variable.trainable]
        self.resources = [owner for owner in owners if not isinstance(owner, tf.Variable)]


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    version: int | Literal["next"] | None = None,
    labels: Any = None,
    warmup: Any = None,
    quantize: Literal["int8"] | None = None,
    prune: bool = False,
    top_k: int | None = 5,
    preprocess: Any = None,
    input_spec: Any = None,
    signatures: Mapping[str, tracing.Traced] | None = None,
) -> str:
    """Writes a SavedModel that runs without Keras, this package or Python.

    It offers `tf.saved_model.load(path).serve`, which takes the model's own inputs, and the
    signatures "serving_default" (dense tensors: a ragged `x` is `x_values` and `x_row_lengths`)
    and "serving_examples" (serialized `tf.Example`s). The folder appears in one step, and a failed
    export leaves the previous one as it was. Of several workers, only the chief writes; the others
    return at once.

    Args:
        model: A built Keras model, or what `kp.trace` returns.
        path: A local folder that is new, empty or a SavedModel; with `version`, their parent.
        version: A number, or "next" for one above the highest there, to write `path/<number>`.
        labels: The name of each class, or for several outputs a dict of such lists. Adds the
            outputs `labels` and `scores`, best first. Scores are the model's: logits stay logits.
        warmup: A batch of inputs, or a list or dataset of at most 1,000 batches, for TensorFlow
            Serving to run before it takes traffic.
        quantize: "int8" stores the tables of `RaggedEmbedding` and `EmbeddingBag` in 8 bits a
            value, with a scale a row. The model itself is not changed.
        prune: Whether to leave out those tables' rows that are all zeros. They still read as zeros.
        top_k: How many labels each row gets. `None` gives all.
        preprocess: A layer, model or function, or a list of them, to run in front of `model`.
            Unless it declares its inputs or `input_spec` is given, it takes raw `text`.
        input_spec: An example batch or its specs, in the place of the declared inputs.
        signatures: Further functions from `kp.trace`, by name. Each becomes a signature, and a
            method of the loaded object. They share the model's weights.

    Returns:
        The folder of the SavedModel.

    Raises:
        ValueError: An argument is wrong, or a layer needs Python or XLA.
        FileExistsError: The folder holds something other than a SavedModel.

    >>> model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)])
    >>> kp.export(model, "models", version="next", labels=["no", "yes"])
    'models/1'
    >>> sorted(kp.serving.load("models")([[0.5, 1.0, 2.0]]))
    ['labels', 'output', 'scores']
    """
    base, number = folders.local_path(path), folders.check_version(version)
    _validation.one_of("quantize", quantize, [None, "int8"])
    _validation.one_of("prune", prune, [False, True])
    top_k = _validation.optional_integer("top_k", top_k)
    extras = _extra_endpoints(signatures)
    if not _is_chief(model):
        return str(base / str(number) if isinstance(number, int) else base)
    folders.check_target(base, number)

    def run() -> str:
        endpoint = _main_endpoint(model, preprocess, input_spec)
        layers = [layer for each in (endpoint, *extras.values()) for layer in each.layers]
        shrink = table.Shrink(quantize is not None, prune)
        with table.exporting(_tables(layers, shrink), shrink) as _kept_until_written:
            main = Signatures(endpoint, labels, top_k)
            others = {name: Signatures(extra) for name, extra in extras.items()}
        served = [main.dense(_DEFAULT), *filter(None, [main.examples(_EXAMPLES)])]
        served += [other.dense(name) for name, other in others.items()]
        batches = [] if warmup is None else _warm_up(warmup, *served[0])
        root = _root({"serve": main, **others}, layers)

        def write(folder: Path) -> None:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            functions = {signature.name: function for signature, function in served}
            tf.saved_model.save(root, str(folder), functions, options)
            manifest.write(folder, [signature for signature, _ in served])
            if batches:
                warmups.write(folder, _DEFAULT, batches)

        return str(folders.publish(base, number, write))

    if not tf.distribute.has_strategy():
        return run()
    # A strategy's scope belongs to its thread. Inside it, a new variable would be mirrored, and
    # would wait for workers that have already returned.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def _is_chief(model: Any) -> bool:
    strategies = [getattr(model, "distribute_strategy", None), tf.distribute.get_strategy()]
    return all(
        strategy.extended.should_checkpoint
        for strategy in strategies
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    )


def _main_endpoint(model: Any, preprocess: Any, input_spec: Any) -> endpoints.Endpoint:
    if isinstance(model, keras.layers.Layer):
        return endpoints.of_model(model, preprocess, input_spec)
    if not isinstance(model, tracing.Traced):
        raise _validation.bad_argument("model", "a Keras model, or what `kp.trace` returns", model)
    for name, value in (("preprocess", preprocess), ("input_spec", input_spec)):
        if value is not None:
            raise _validation.bad_argument(name, "None for a traced function", value)
    return endpoints.of_function(model)


def _extra_endpoints(signatures: Any) -> dict[str, endpoints.Endpoint]:
    signatures = {} if signatures is None else signatures
    if not isinstance(signatures, Mapping) or not all(
        isinstance(function, tracing.Traced) for function in signatures.values()
    ):
        raise _validation.bad_argument("signatures", "a dict of `kp.trace` results", signatures)
    for name in signatures:
        plain = isinstance(name, str) and name.isascii() and name.isidentifier() and name[0] != "_"
        if not plain or name in _RESERVED or hasattr(_Saved, name):
            raise ValueError(
                "A name in `signatures` must be an identifier that the export does not use "
                f"already. Received: {name!r}"
            )
    return {name: endpoints.of_function(function) for name, function in signatures.items()}


def _tables(layers: Iterable[Any], shrink: table.Shrink) -> list[table.Table]:
    tables = [layer.table for layer in layers if isinstance(layer, TableLayer) and layer.built]
    if not tables and shrink != table.Shrink():
        raise ValueError(
            "`quantize` and `prune` act on the tables of `RaggedEmbedding` and `EmbeddingBag`, "
            "and the model has none."
        )
    return tables


def _warm_up(warmup: Any, signature: manifest.Signature, function: Any) -> list[Any]:
    """The warm-up requests, each run once: one that fails would keep a server from loading."""
    batches = warmups.encode(warmup, signature)
    for index, arrays in enumerate(batches):
        try:
            function(*map(tf.constant, arrays.values(), [t.dtype for t in function.inputs]))
        except tf.errors.OpError as error:
            raise ValueError(f"The model refuses `warmup` batch {index}: {error.message}") from None
    return batches


def _root(methods: Mapping[str, Signatures], layers: Iterable[Any]) -> _Saved:
    """An object with `methods`, and with just the state that their graphs use."""
    captured = [tensor for method in methods.values() for tensor in method.core.captured_inputs]
    owners = [owner for owner in map(_compat.owner_of, captured) if owner is not None]
    attributes = [value for layer in layers for value in vars(layer).values()]
    owners += [value for value in attributes if isinstance(value, tf.saved_model.Asset)]
    owners = list({id(owner): owner for owner in owners}.values())
    root = _Saved(owners)
    for name, method in methods.items():
        # A loaded function refers to variables weakly, so `tf.saved_model.load(path).serve(x)`
        # would fail whenever the collector ran during the call. A callable object holds them.
        holder = _Saved(owners)
        holder.__call__ = method.native()
        setattr(root, name, holder)
    return root
