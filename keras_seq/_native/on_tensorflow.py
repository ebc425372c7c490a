"""The kernels as differentiable TensorFlow functions."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_seq._core.types import Nest, Shape, Tensor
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

        @tf.custom_gradient
        def backward(*tensors: Tensor) -> Nest:
            given = [ticket, *tensors[:4], mask, *tensors[4:]]
            return _call(recurrence.backward, given, [each.shape for each in tensors[3:]]), _refuse

        return results, lambda *upstream: backward(*map(tf.convert_to_tensor, upstream), x, h, c, *weights)

    return forward(x, *others)


def forward_only(
    kernel: Callable[..., np.ndarray], plain: Callable[..., Tensor], shape: Shape, *operands: Tensor
) -> Tensor:
    """The result of `kernel`, with the derivatives of `plain`, which computes the same."""

    @tf.custom_gradient
    def forward(*tensors: Tensor) -> Nest:
        def backward(upstream: Tensor) -> list[Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(tensors)
                result = plain(*tensors)
            return tape.gradient(result, tensors, upstream, unconnected_gradients="zero")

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


def _refuse(*upstream: Tensor) -> None:
    raise NotImplementedError(
        "On TensorFlow, FusedLSTM and FusedGRU have first derivatives only. For a gradient penalty, use Keras's layers."
    )
