"""Traces a model's training step on TensorFlow without running it, which makes its variables and changes none."""

import contextlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Nest

#: The shape of each tensor of a batch, in the order of `tf.nest.flatten`.
BatchShapes: TypeAlias = list[list[int]]
#: A `tf.Graph`.
_Graph: TypeAlias = Any

_STATEFUL_RANDOM_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


def op_types(graph: _Graph) -> set[str]:
    """The types of the ops in a graph and in the functions that it calls."""
    definition = graph.as_graph_def()
    nodes = list(definition.node)
    for function in definition.library.function:
        nodes.extend(function.node_def)
    return {node.op for node in nodes}


def draws_at_random(ops: set[str]) -> bool:
    """Whether one of these ops keeps a random state inside TensorFlow, where nothing can save it."""
    return any(op.startswith(_STATEFUL_RANDOM_OPS) for op in ops)


def shapes_of(batch: Nest) -> BatchShapes:
    """The shapes of a batch, as `trace_train_step` takes them."""
    return [list(getattr(tensor, "shape", ())) for tensor in tf.nest.flatten(batch, expand_composites=True)]


def trace_train_step(model: keras.Model, spec: Nest, shapes: Sequence[BatchShapes]) -> set[str]:
    """Traces the model's `train_function`, and returns the types of its ops.

    TensorFlow traces the first shape that it meets, and for others ever more general ones. These may round differently,
    so a resumed run must meet the same shapes in the same order as an unbroken one did.

    Args:
        model: A compiled model.
        spec: The `element_spec` of the data. It is traced itself if none of the `shapes` fits it.
        shapes: The shapes of each batch to trace.
    """
    model.make_train_function()
    train_function = model.train_function
    usable_shapes = [batch_shapes for batch_shapes in shapes if _can_make_zeros(spec, batch_shapes)]
    if model.run_eagerly:
        _build_without_tracing(model, spec, usable_shapes)
        return set()

    def step_on(batch: Nest) -> None:
        train_function(iter([batch]))

    def step_on_each_shape() -> None:
        for batch_shapes in usable_shapes:
            step_on(_zeros(spec, batch_shapes))

    if usable_shapes:
        traced = tf.function(step_on_each_shape, autograph=False).get_concrete_function()
    else:
        traced = tf.function(step_on, autograph=False).get_concrete_function(spec)
    return op_types(traced.graph)


def _build_without_tracing(model: keras.Model, spec: Nest, shapes: list[BatchShapes]) -> None:
    """Makes the variables of the model, its metrics and its optimizer, as `fit` does on the other backends."""
    with contextlib.suppress(RuntimeError, ValueError):  # A model without `call` builds in its first step.
        batch = _zeros(spec, shapes[0]) if shapes else spec
        model._symbolic_build(data_batch=batch)


def _can_make_zeros(spec: Nest, shapes: BatchShapes) -> bool:
    """Whether `spec` describes dense tensors only, and allows these shapes."""
    if not all(_is_dense(part) for part in tf.nest.flatten(spec)):
        return False
    parts = tf.nest.flatten(spec, expand_composites=True)
    if len(parts) != len(shapes):
        return False
    return all(part.shape.is_compatible_with(shape) for part, shape in zip(parts, shapes, strict=True))


def _is_dense(spec: object) -> bool:
    # The spec of a distributed batch has no public class.
    return isinstance(spec, tf.TensorSpec) or type(spec).__name__ == "PerReplicaSpec"


def _zeros(spec: Nest, shapes: BatchShapes) -> Nest:
    """A batch of zeros with the structure and types of `spec`."""
    parts = tf.nest.flatten(spec, expand_composites=True)
    tensors = [tf.zeros(shape, part.dtype) for part, shape in zip(parts, shapes, strict=True)]
    return tf.nest.pack_sequence_as(spec, tensors, expand_composites=True)
