"""An LSTM over ragged rows as one fused op, where Keras on a CPU loops over small ones."""

from collections.abc import Sequence

import tensorflow as tf

from kerasprefetch._ops import padding


def lstm(
    x: tf.RaggedTensor,
    kernel: tf.Tensor,
    bias: tf.Tensor,
    initial_state: Sequence[tf.Tensor] | None,
    *,
    backwards: bool,
) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """The output of each step in the order of reading, and each row's last output and cell state.

    `kernel` is the input kernel on top of the recurrent one, with the gates in Keras's order. The
    last states of an empty row mean nothing.
    """
    units = bias.shape[0] // 4
    counts = tf.cast(x.row_lengths(), tf.int64)
    row, step = padding.coordinates(x.row_splits)
    # Padding comes last in either direction, so it reaches no real step and needs no mask.
    read_at = tf.gather(counts, row) - 1 - step if backwards else step
    steps, size = padding.longest(x, 1), padding.batch_size(x)
    if initial_state is None:
        output = state = tf.zeros([size, units], x.dtype)
    else:
        output, state = (padding.pad_rows(tf.cast(part, x.dtype), x) for part in initial_state)
    no_peephole = tf.zeros([units], x.dtype)
    result = tf.raw_ops.BlockLSTM(
        seq_len_max=steps,
        x=padding.scatter(x.values, tf.stack([read_at, row], axis=1), [steps, size]),
        cs_prev=state,
        h_prev=output,
        w=_reorder_gates(kernel),
        wci=no_peephole,
        wcf=no_peephole,
        wco=no_peephole,
        b=_reorder_gates(bias),
        forget_bias=0.0,
        cell_clip=-1.0,
    )
    ends = tf.stack([tf.maximum(counts - 1, 0), tf.range(x.nrows(tf.int64))], axis=1)
    outputs = x.with_values(tf.gather_nd(result.h, tf.stack([step, row], axis=1)))
    return outputs, tf.gather_nd(result.h, ends), tf.gather_nd(result.cs, ends)


def _reorder_gates(weights: tf.Tensor) -> tf.Tensor:
    # BlockLSTMV2 takes Keras's order, but TensorFlow gives it the gradient of this older order.
    input_gate, forget_gate, candidate, output_gate = tf.split(weights, 4, axis=-1)
    return tf.concat([input_gate, candidate, forget_gate, output_gate], axis=-1)
