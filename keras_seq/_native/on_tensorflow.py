"""The kernels as differentiable TensorFlow functions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_seq._core.types import Nest, Shape, Tensor
from keras_seq._native import reference
from keras_seq._native.recurrence import Options, Recurrence


def run(options: Options, training: bool, x: Tensor, mask: Tensor, *others: Tensor) -> list[Tensor]:
    """Unless it is `training`, nothing is kept for a gradient, and asking for one repeats the pass."""
    recurrence = Recurrence(options)

    @tf.custom_gradient
    def forward(x: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> Nest:
        operands = [x, mask, h, c, *weights]
        batch = x.shape[0]
        shapes = [(batch, x.shape[1] if options.sequences else 0, h.shape[1]), (batch, h.shape[1]), (batch, c.shape[1])]
        *results, ticket = _call(functools.partial(recurrence.forward, training), operands, [*shapes, ()])

        def backward(*tensors: Tensor) -> list[Tensor]:
            given = [ticket, *tensors[:4], mask, *tensors[4:]]
            return _call(recurrence.backward, given, [each.shape for each in tensors[3:]])

        def plain(x: Tensor, *others: Tensor) -> list[Tensor]:
            return reference.recurrence(options, x, mask, *others)

        return results, lambda *upstream: differentiable_gradient(backward, plain, upstream, [x, h, c, *weights])

    return forward(x, *others)


def differentiable_gradient(
    backward: Callable[..., Sequence[Tensor]],
    plain: Callable[..., list[Tensor]],
    upstream: Sequence[Tensor],
    operands: Sequence[Tensor],
) -> list[Tensor]:
    """`backward(*upstream, *operands)`, which is the gradient of `plain`, with the derivatives of that gradient."""
    count = len(upstream)

    @tf.custom_gradient
    def gradient(*tensors: Tensor) -> Nest:
        def first(*given: Tensor) -> list[Tensor]:
            return _gradients(plain, given[count:], given[:count])

        def second(*changes: Tensor) -> list[Tensor]:
            return _gradients(first, tensors, changes)

        return list(backward(*tensors)), second

    return gradient(*map(tf.convert_to_tensor, upstream), *operands)


def _gradients(function: Callable[..., Nest], operands: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    """Always from a graph, since a tape that is opened inside a forward-mode derivative records nothing."""
    upstream = [tf.convert_to_tensor(each) for each in upstream]
    if tf.executing_eagerly():
        traced = tf.function(lambda *lists: _gradients(function, *lists), autograph=False)
        return traced.get_concrete_function(list(operands), upstream)(list(operands), upstream)
    given = [tf.identity(each) for each in operands]  # This keeps apart two operands that are one tensor.
    found = tf.gradients(tf.nest.flatten(function(*given)), given, upstream, unconnected_gradients="zero")
    return [tf.convert_to_tensor(each) for each in found]


def forward_only(
    kernel: Callable[..., np.ndarray], plain: Callable[..., Tensor], shape: Shape, *operands: Tensor
) -> Tensor:
    """The result of `kernel`, with the derivatives of `plain`, which computes the same."""

    @tf.custom_gradient
    def forward(*tensors: Tensor) -> Nest:
        def backward(upstream: Tensor) -> list[Tensor]:
            return _gradients(plain, tensors, [upstream])

        return _call(lambda *arrays: [kernel(*arrays)], list(tensors), [shape])[0], backward

    return forward(*map(tf.convert_to_tensor, operands))


def _call(function: Callable[..., list[np.ndarray]], tensors: list[Tensor], shapes: list[Nest]) -> list[Tensor]:
    """The one scalar among the results is the ticket."""
    if tf.executing_eagerly():
        return [tf.convert_to_tensor(each) for each in function(*map(np.asarray, tensors))]
    results = tf.numpy_function(function, tensors, [tf.float32 if len(shape) else tf.int32 for shape in shapes])
    for result, shape in zip(results, shapes, strict=True):
        result.set_shape(shape)
    return results
