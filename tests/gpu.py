"""What a GPU would do, on a machine that has none."""

import contextlib
import functools
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import kernels

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))


@contextlib.contextmanager
def beside_a_gpu():
    """Tells Python code that there is a GPU. Ops still run on the CPU."""
    physical = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    listed = {
        "list_physical_devices": physical,
        "get_visible_devices": physical,
        "list_logical_devices": tf.config.LogicalDevice("/device:GPU:0", "GPU"),
    }

    def listing(real, gpu, device_type=None):
        return real(device_type) + ([gpu] if device_type in (None, "GPU") else [])

    with contextlib.ExitStack() as stack:
        for name, gpu in () if HAS_GPU else listed.items():
            fake = functools.partial(listing, getattr(tf.config, name), gpu)
            stack.enter_context(mock.patch.object(tf.config, name, fake))
        yield


@functools.cache
def _kernels(op_type):
    return kernels.get_registered_kernels_for_op(op_type).kernel


def has_kernel(node, device_type):
    """Whether TensorFlow's registry, which is the same on every machine, can run a `NodeDef`."""

    def dtypes(name):
        if name not in node.attr:  # A SavedModel leaves out attributes that have their default.
            return []
        return node.attr[name].list.type or [node.attr[name].type] * bool(node.attr[name].type)

    return any(
        kernel.device_type in (device_type, "DEFAULT")
        and all(set(dtypes(c.name)) <= set(c.allowed_values.list.type) for c in kernel.constraint)
        for kernel in _kernels(node.op)
    )


def host_ops(graph):
    """The ops in `graph` or its functions that have no GPU kernel, as "Type" or "Type/dtype"."""
    definition = graph.as_graph_def()
    functions = definition.library.function
    nodes = [*definition.node, *(node for function in functions for node in function.node_def)]
    return {
        node.op + (f"/{tf.as_dtype(node.attr['T'].type).name}" if _is_typed(node) else "")
        for node in nodes
        if node.op != "Const" and _kernels(node.op) and not has_kernel(node, "GPU")
    }


def _is_typed(node):
    return "T" in node.attr and node.attr["T"].type
