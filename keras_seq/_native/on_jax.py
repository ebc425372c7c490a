"""The kernels as differentiable JAX functions."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from keras_seq._core.types import Nest, Shape, Tensor
from keras_seq._native import reference
from keras_seq._native.recurrence import Operands, Options, Recurrence

_OPERANDS = len(Operands._fields)


def run(options: Options, training: bool, *operands: Tensor) -> list[Tensor]:
    """JAX itself tells whether a gradient is wanted."""
    return _function(options)(*operands) if isinstance(operands[0], jax.core.Tracer) else _compiled(options)(*operands)


@functools.cache
def _compiled(options: Options) -> Callable[..., list[Tensor]]:
    """Outside `jit`, a new callback would be compiled at each call."""
    return jax.jit(_function(options))


def _function(options: Options) -> Callable[..., list[Tensor]]:
    recurrence = Recurrence(options)

    def forward(record: bool, *operands: Tensor) -> list[Tensor]:
        x, _, h, c = operands[:4]
        outputs = jax.ShapeDtypeStruct((len(x), x.shape[1] * options.sequences, h.shape[1]), x.dtype)
        like = [outputs, h, c, jax.ShapeDtypeStruct((), "int32")]
        return _call(functools.partial(recurrence.forward, record), operands, like)

    def plain_with_ticket(*operands: Tensor) -> list[Tensor]:
        return [*reference.recurrence(options, *operands), np.int32(-1)]

    def derivative(operands: Sequence[Tensor], changes: Sequence[Tensor]) -> Nest:
        *results, ticket = _differentiated_as(functools.partial(forward, True), plain_with_ticket)(*operands)
        d_x, _, *others = changes
        return results, _tangents.bind(ticket, *operands, d_x, *others, recurrence=recurrence)

    function = jax.custom_jvp(lambda *operands: forward(False, *operands)[:3])
    function.defjvp(derivative)
    return function


def _plain_tangents(ticket: Tensor, *tensors: Tensor, recurrence: Recurrence) -> list[Tensor]:
    """From the `Operands`, and then the changes of all but the mask, to the changes of the results."""
    x, mask, *others = tensors[:_OPERANDS]

    def plain(x: Tensor, *others: Tensor) -> list[Tensor]:
        return reference.recurrence(recurrence.options, x, mask, *others)

    return jax.jvp(plain, (x, *others), tensors[_OPERANDS:])[1]


def _tangent_types(ticket: Tensor, *tensors: Tensor, recurrence: Recurrence) -> list[Tensor]:
    x, _, h, c = tensors[:4]
    steps = x.shape[1] * recurrence.options.sequences
    shapes = [(x.shape[0], steps, h.shape[1]), h.shape, c.shape]
    return [jax.core.ShapedArray(shape, x.dtype) for shape in shapes]


def _gradients(upstream: Sequence[Tensor], ticket: Tensor, *tensors: Tensor, recurrence: Recurrence) -> list[Tensor]:
    """The transpose of `_plain_tangents`, from the kernel."""

    def backward(ticket: Tensor, *given: Tensor) -> list[Tensor]:
        return _call(recurrence.backward, [ticket, *given], [given[3], *given[5:]])

    def plain_backward(ticket: Tensor, *given: Tensor) -> list[Tensor]:
        plain = functools.partial(reference.recurrence, recurrence.options)
        d_x, _, *others = jax.vjp(plain, *given[3:])[1](list(given[:3]))
        return [d_x, *others]

    upstream = [ad.instantiate_zeros(each) for each in upstream]
    found = _differentiated_as(backward, plain_backward)(ticket, *upstream, *tensors[:_OPERANDS])
    are_wanted = map(ad.is_undefined_primal, tensors[_OPERANDS:])
    wanted = [gradient if is_wanted else None for gradient, is_wanted in zip(found, are_wanted, strict=True)]
    return [None] * (1 + _OPERANDS) + wanted


def _batched_tangents(tensors: Sequence[Tensor], axes: Sequence[int | None], recurrence: Recurrence) -> Nest:
    plain = functools.partial(_plain_tangents, recurrence=recurrence)
    return jax.vmap(plain, tuple(axes))(*tensors), [0, 0, 0]


def _tangents_of_tangents(tensors: Sequence[Tensor], changes: Sequence[Tensor], recurrence: Recurrence) -> Nest:
    plain = functools.partial(_plain_tangents, recurrence=recurrence)
    return jax.jvp(plain, tuple(tensors), tuple(map(ad.instantiate_zeros, changes)))


# `jax.custom_vjp` would forbid forward mode. This linear map runs in plain ops, and only its transpose in the kernel.
_tangents = Primitive("keras_seq_recurrence_tangents")
_tangents.multiple_results = True
_tangents.def_impl(_plain_tangents)
_tangents.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangents, mlir.lower_fun(_plain_tangents, multiple_results=True))
ad.primitive_transposes[_tangents] = _gradients
ad.primitive_jvps[_tangents] = _tangents_of_tangents
batching.primitive_batchers[_tangents] = _batched_tangents


def forward_only(
    kernel: Callable[..., np.ndarray], plain: Callable[..., Tensor], shape: Shape, *operands: Tensor
) -> Tensor:
    """The result of `kernel`, with the derivatives of `plain`, which computes the same."""

    def forward(*tensors: Tensor) -> Tensor:
        return _call(lambda *arrays: [kernel(*arrays)], tensors, [jax.ShapeDtypeStruct(shape, "float32")])[0]

    if any(isinstance(each, jax.core.Tracer) for each in operands):
        return _differentiated_as(forward, plain)(*operands)
    return jax.numpy.asarray(kernel(*map(np.asarray, operands)))


def _differentiated_as(function: Callable[..., Nest], plain: Callable[..., Nest]) -> Callable[..., Nest]:
    wrapped = jax.custom_jvp(lambda *given: function(*given))
    wrapped.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return wrapped


def _call(function: Callable[..., list[np.ndarray]], tensors: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    def callback(context: object, results: Sequence[Tensor], *buffers: Tensor) -> None:
        for result, value in zip(results, function(*map(np.asarray, buffers)), strict=True):
            np.asarray(result)[...] = value

    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in like]
    return buffer_callback(callback, shapes, vmap_method="sequential")(*tensors)
