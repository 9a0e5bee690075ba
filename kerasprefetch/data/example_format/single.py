"""Writing one element with protobuf: slow, but a plain reference for the batch encoder."""

from typing import Any

import tensorflow as tf

from kerasprefetch.data.example_format import layout

_LISTS = {tf.string: "bytes_list", tf.int64: "int64_list", tf.float32: "float_list"}


def to_example(element: Any, spec: Any) -> bytes:
    """One element of eager tensors as a serialized `tf.Example`."""
    example = tf.train.Example()
    values = [value for value in tf.nest.flatten(element) if value is not None]
    for (name, part), value in zip(layout.named_parts(spec), values, strict=True):
        if isinstance(part, tf.SparseTensorSpec):
            vectors = [value.values, value.indices, value.dense_shape]
        else:
            ragged = isinstance(value, tf.RaggedTensor)
            vectors = [value.flat_values, *value.nested_row_lengths()] if ragged else [value]
            shape = tf.shape(vectors[0], tf.int64)
            for axis in range(1, layout.last_ragged_axis(part) + 2 - len(vectors)):
                vectors.append(tf.fill([tf.reduce_prod(shape[:axis])], shape[axis]))
        dtypes = layout.features_of(name, part)
        for (key, dtype), vector in zip(dtypes.items(), vectors, strict=True):
            convert = tf.bitcast if vector.dtype in layout.KEPT_AS_BITS else tf.cast
            stored = getattr(example.features.feature[key], _LISTS[dtype])
            stored.SetInParent()
            stored.value.extend(convert(tf.reshape(vector, [-1]), dtype).numpy().tolist())
    return example.SerializeToString(deterministic=True)
