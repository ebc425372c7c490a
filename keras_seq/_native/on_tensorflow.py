"""Runs an operation as a differentiable TensorFlow function."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_seq._core.types import Nest, Shape, Tensor
from keras_seq._native.operation import CallSite, Operation, TrainableOperation

PlainFunction = Callable[..., list[Tensor]]

_TICKET = tf.TensorSpec((), tf.int32)


def apply(operation: Operation, plain: PlainFunction, operands: Sequence[Tensor], training: bool) -> list[Tensor]:
    """Unless it is `training`, no tape is kept, and asking for a gradient repeats the pass."""
    operands = [tf.convert_to_tensor(operand) for operand in operands]
    result_specs = _float_specs(operation.result_shapes(*(tuple(operand.shape) for operand in operands)))
    if isinstance(operation, TrainableOperation):
        return _with_own_gradient(CallSite(operation), plain, operands, result_specs, training)

    @tf.custom_gradient
    def forward(*tensors: Tensor) -> Nest:
        def backward(*upstream: Tensor) -> list[Tensor]:
            return _gradients(plain, tensors, upstream)

        return _call(operation.forward, tensors, result_specs), backward

    return forward(*operands)


def _with_own_gradient(
    site: CallSite, plain: PlainFunction, operands: Sequence[Tensor], result_specs: list[tf.TensorSpec], training: bool
) -> list[Tensor]:
    num_results = len(result_specs)
    gradient_specs = _float_specs([operand.shape for operand in operands])

    def plain_backward(*upstream_and_operands: Tensor) -> list[Tensor]:
        return _gradients(plain, upstream_and_operands[num_results:], upstream_and_operands[:num_results])

    @tf.custom_gradient
    def forward(*tensors: Tensor) -> Nest:
        *results, ticket = _call(functools.partial(site.forward, training), tensors, [*result_specs, _TICKET])

        # The kernel's gradient has a gradient too, as a penalty on slopes needs.
        @tf.custom_gradient
        def native_backward(*upstream_and_operands: Tensor) -> Nest:
            def second_derivative(*changes: Tensor) -> list[Tensor]:
                return _gradients(plain_backward, upstream_and_operands, changes)

            function = functools.partial(site.backward, num_results)
            return _call(function, [ticket, *upstream_and_operands], gradient_specs), second_derivative

        def backward(*upstream: Tensor) -> list[Tensor]:
            return native_backward(*map(tf.convert_to_tensor, upstream), *tensors)

        return results, backward

    return forward(*operands)


def _gradients(function: PlainFunction, operands: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    """Differentiates in a graph, since a tape that is opened inside a forward-mode derivative records nothing."""
    operands = list(operands)
    upstream = [tf.convert_to_tensor(gradient) for gradient in upstream]
    if tf.executing_eagerly():
        traced = tf.function(functools.partial(_gradients, function), autograph=False)
        return traced.get_concrete_function(operands, upstream)(operands, upstream)
    # Two operands that are one tensor must each get their own gradient.
    distinct = [tf.identity(operand) for operand in operands]
    gradients = tf.gradients(function(*distinct), distinct, upstream, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _float_specs(shapes: Sequence[Shape]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(shape, tf.float32) for shape in shapes]


def _call(
    function: Callable[..., list[np.ndarray]], tensors: Sequence[Tensor], specs: list[tf.TensorSpec]
) -> list[Tensor]:
    """Calls a function of arrays, eagerly or from a graph."""
    if tf.executing_eagerly():
        return [tf.convert_to_tensor(result) for result in function(*map(np.asarray, tensors))]
    results = tf.numpy_function(function, list(tensors), [spec.dtype for spec in specs])
    results = tf.nest.flatten(results)
    for result, spec in zip(results, specs, strict=True):
        result.set_shape(spec.shape)
    return results
