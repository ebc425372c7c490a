"""Traces a model's training step on TensorFlow without running it, which makes its variables and changes none."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Nest

_STATEFUL_RANDOM = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


def op_types(graph: Any) -> set[str]:
    """Of a `tf.Graph` and of the functions that it calls."""
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    return {node.op for node in nodes}


def draws_at_random(ops: set[str]) -> bool:
    """Whether one of these ops keeps a random state inside TensorFlow, where nothing can save it."""
    return any(op.startswith(_STATEFUL_RANDOM) for op in ops)


def trace_step(model: keras.Model, step: Callable[..., object], spec: Nest, shapes: Sequence[Nest]) -> set[str]:
    """Returns the types of the step's ops.

    TensorFlow traces the first shape that it meets, and for others ever more general ones. These may round differently,
    so a resumed run must meet the `shapes`, each a list with one for every tensor of a batch, as an unbroken one did.
    """
    parts = tf.nest.flatten(spec, expand_composites=True)

    def zeros(sizes: Nest) -> Nest:
        tensors = [tf.zeros(size, part.dtype) for size, part in zip(sizes, parts, strict=True)]
        return tf.nest.pack_sequence_as(spec, tensors, expand_composites=True)

    plain = all(
        isinstance(each, tf.TensorSpec) or type(each).__name__ == "PerReplicaSpec" for each in tf.nest.flatten(spec)
    )
    shapes = [sizes for sizes in shapes if plain and _fit(sizes, parts)]
    if model.run_eagerly:
        with contextlib.suppress(RuntimeError, ValueError):  # A model without `call` builds in its first step.
            model._symbolic_build(data_batch=zeros(shapes[0]) if shapes else spec)
        return set()

    def trace(*batches: Nest) -> None:
        for batch in batches or map(zeros, shapes):
            step(iter([batch]))

    return op_types(tf.function(trace, autograph=False).get_concrete_function(*([] if shapes else [spec])).graph)


def _fit(sizes: Nest, parts: list[Any]) -> bool:
    return len(sizes) == len(parts) and all(
        part.shape.is_compatible_with(size) for size, part in zip(sizes, parts, strict=True)
    )
