"""What `keras.callbacks.TensorBoard` writes only for Keras's own classes: the graph and tables."""

import os

import keras
import tensorflow as tf

from kerasprefetch._compat import training as _compat
from kerasprefetch.layers import EmbeddingBag, RaggedEmbedding
from kerasprefetch.model import functional

# TensorBoard's projector shows no more.
MAX_PROJECTED_ROWS = 100_000


def companions(model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> list["_Companion"]:
    """A callback that completes each `TensorBoard` among `callbacks`."""
    boards = [each for each in callbacks if isinstance(each, keras.callbacks.TensorBoard)]
    return [_Companion(model, board) for board in boards]


class _Companion(keras.callbacks.Callback):
    def __init__(self, model: keras.Model, board: keras.callbacks.TensorBoard) -> None:
        super().__init__()
        self._board = board
        # Keras leaves this to the graph, and then fails to configure the projector.
        tf.io.gfile.makedirs(board.log_dir)
        layers = _compat.layers_of(model) if board.embeddings_freq else []
        tables = [x for x in layers if isinstance(x, (EmbeddingBag, RaggedEmbedding))]
        # The chief cannot read on its own what other workers hold.
        alone = _compat.workers_of(model.distribute_strategy)[1] == 1
        self._tables = [layer for layer in tables if alone or not layer.sharded]
        given = board.embeddings_metadata
        self._metadata = {layer.name: given for layer in self._tables}
        if isinstance(given, dict):
            # Keras refuses the name of any layer but its own `Embedding`.
            self._metadata = {name: given.pop(name, None) for name in self._metadata}

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        if self._board.write_graph and functional.has_plain_graph(self.model):
            self._write_graph()
        if self._tables:
            path = os.path.join(self._board.log_dir, "projector_config.pbtxt")
            with tf.io.gfile.GFile(path, "a") as file:
                file.write(self._projector_config())

    def _write_graph(self) -> None:
        try:
            text = self.model.to_json()
        except (NotImplementedError, TypeError, ValueError):  # Keras goes on without it too.
            return
        metadata = tf.compat.v1.SummaryMetadata()
        metadata.plugin_data.plugin_name, metadata.plugin_data.content = "graph_keras_model", b"1"
        writer = tf.summary.create_file_writer(os.path.join(self._board.log_dir, "train"))
        with writer.as_default():
            tf.summary.write("keras", text, step=0, metadata=metadata)
        writer.close()

    def _projector_config(self) -> str:
        from tensorboard.plugins import projector

        config = projector.ProjectorConfig()
        for layer in self._tables:
            config.embeddings.add(
                tensor_name=layer.name,
                tensor_path=f"{layer.name}.bytes",
                tensor_shape=[min(layer.input_dim, MAX_PROJECTED_ROWS), layer.output_dim],
                metadata_path=self._metadata[layer.name],
            )
        return str(config)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        for layer in (
            self._tables if self._tables and epoch % self._board.embeddings_freq == 0 else ()
        ):
            rows = layer.table.gather(tf.range(min(layer.input_dim, MAX_PROJECTED_ROWS)))
            path = os.path.join(self._board.log_dir, f"{layer.name}.bytes")
            tf.io.write_file(path, tf.cast(rows, tf.float32).numpy().tobytes())
