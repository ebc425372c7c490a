"""Runs an operation as a differentiable JAX function.

`jax.custom_vjp` would forbid forward mode. So an operation's derivative is a primitive of its own: a linear map from
the changes of the operands to those of the results. That map runs in plain ops, and only its transpose, which is the
gradient, runs in the kernel.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from keras_seq._core.types import Nest, Tensor
from keras_seq._native.operation import NO_TICKET, CallSite, Operation, TrainableOperation

PlainFunction = Callable[..., list[Tensor]]

_TICKET = jax.ShapeDtypeStruct((), "int32")


def apply(operation: Operation, plain: PlainFunction, operands: Sequence[Tensor], training: bool) -> list[Tensor]:
    """JAX itself tells whether a gradient is wanted, so `training` is not needed."""
    is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
    if not is_traced:
        results = operation.forward(*map(np.asarray, operands))
        return [jax.numpy.asarray(result) for result in results]

    def forward(*tensors: Tensor) -> list[Tensor]:
        return _call(operation.forward, tensors, _result_types(operation, tensors))

    if not isinstance(operation, TrainableOperation):
        return _differentiated_as(forward, plain)(*operands)
    function = jax.custom_jvp(forward)
    function.defjvp(functools.partial(_results_and_tangents, CallSite(operation), plain))
    return function(*operands)


def _results_and_tangents(
    site: CallSite, plain: PlainFunction, operands: Sequence[Tensor], changes: Sequence[Tensor]
) -> Nest:
    def record(*tensors: Tensor) -> list[Tensor]:
        types = [*_result_types(site.operation, tensors), _TICKET]
        return _call(functools.partial(site.forward, True), tensors, types)

    def plain_with_ticket(*tensors: Tensor) -> list[Tensor]:
        return [*plain(*tensors), np.int32(NO_TICKET)]

    *results, ticket = _differentiated_as(record, plain_with_ticket)(*operands)
    return results, _tangents.bind(ticket, *operands, *changes, site=site, plain=plain)


def _operands_and_changes(tensors: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Splits what follows the ticket among the arguments of `_tangents`."""
    half = len(tensors) // 2
    return tuple(tensors[:half]), tuple(tensors[half:])


def _plain_tangents(ticket: Tensor, *tensors: Tensor, site: CallSite, plain: PlainFunction) -> list[Tensor]:
    _, tangents = jax.jvp(plain, *_operands_and_changes(tensors))
    return tangents


def _tangent_types(ticket: Tensor, *tensors: Tensor, site: CallSite, plain: PlainFunction) -> list[Tensor]:
    operands, _ = _operands_and_changes(tensors)
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in _result_types(site.operation, operands)]


def _transposed_tangents(
    upstream: Sequence[Tensor], ticket: Tensor, *tensors: Tensor, site: CallSite, plain: PlainFunction
) -> list[Tensor]:
    """Returns a gradient for each change that JAX asks about, and None for the other arguments."""
    operands, changes = _operands_and_changes(tensors)
    num_results = len(upstream)

    def backward(ticket: Tensor, *upstream_and_operands: Tensor) -> list[Tensor]:
        function = functools.partial(site.backward, num_results)
        return _call(function, [ticket, *upstream_and_operands], upstream_and_operands[num_results:])

    def plain_backward(ticket: Tensor, *upstream_and_operands: Tensor) -> list[Tensor]:
        _, pull_back = jax.vjp(plain, *upstream_and_operands[num_results:])
        return list(pull_back(list(upstream_and_operands[:num_results])))

    upstream = [ad.instantiate_zeros(gradient) for gradient in upstream]
    gradients = _differentiated_as(backward, plain_backward)(ticket, *upstream, *operands)
    answers: list[Tensor] = [None] * (1 + len(operands))
    for gradient, change in zip(gradients, changes, strict=True):
        answers.append(gradient if ad.is_undefined_primal(change) else None)
    return answers


def _batched_tangents(
    tensors: Sequence[Tensor], axes: Sequence[int | None], site: CallSite, plain: PlainFunction
) -> Nest:
    function = functools.partial(_plain_tangents, site=site, plain=plain)
    tangents = jax.vmap(function, tuple(axes))(*tensors)
    return tangents, [0] * len(tangents)


def _tangents_of_tangents(
    tensors: Sequence[Tensor], changes: Sequence[Tensor], site: CallSite, plain: PlainFunction
) -> Nest:
    function = functools.partial(_plain_tangents, site=site, plain=plain)
    return jax.jvp(function, tuple(tensors), tuple(map(ad.instantiate_zeros, changes)))


# Its arguments are a ticket, the operands, and the change of each operand.
_tangents = Primitive("keras_seq_tangents")
_tangents.multiple_results = True
_tangents.def_impl(_plain_tangents)
_tangents.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangents, mlir.lower_fun(_plain_tangents, multiple_results=True))
ad.primitive_transposes[_tangents] = _transposed_tangents
ad.primitive_jvps[_tangents] = _tangents_of_tangents
batching.primitive_batchers[_tangents] = _batched_tangents


def _differentiated_as(function: PlainFunction, plain: PlainFunction) -> PlainFunction:
    """Returns `function` with the derivatives of `plain`, which computes the same."""
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda operands, changes: jax.jvp(plain, operands, changes))
    return wrapped


def _result_types(operation: Operation, operands: Sequence[Tensor]) -> list[jax.ShapeDtypeStruct]:
    shapes = operation.result_shapes(*(operand.shape for operand in operands))
    return [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]


def _call(function: Callable[..., list[np.ndarray]], tensors: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    """Calls a function of arrays from a compiled program. Its results have the shapes and types of `like`."""

    def callback(context: object, results: Sequence[Tensor], *buffers: Tensor) -> None:
        values = function(*map(np.asarray, buffers))
        for result, value in zip(results, values, strict=True):
            np.asarray(result)[...] = value

    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in like]
    return buffer_callback(callback, types, vmap_method="sequential")(*tensors)
