"""The kernels as differentiable JAX functions."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from keras_seq._core.types import Nest, Shape, Tensor
from keras_seq._native import reference
from keras_seq._native.recurrence import Options, Recurrence


def run(options: Options, training: bool, *operands: Tensor) -> list[Tensor]:
    """JAX itself tells whether a gradient is wanted."""
    return _function(options)(*operands) if isinstance(operands[0], jax.core.Tracer) else _compiled(options)(*operands)


@functools.cache
def _compiled(options: Options) -> Callable[..., list[Tensor]]:
    """Outside `jit`, a new callback would be compiled at each call."""
    return jax.jit(_function(options))


def _function(options: Options) -> Callable[..., list[Tensor]]:
    recurrence, plain = Recurrence(options), functools.partial(reference.recurrence, options)

    def forward(record: bool, *operands: Tensor) -> list[Tensor]:
        x, _, h, c = operands[:4]
        outputs = jax.ShapeDtypeStruct((len(x), x.shape[1] * options.sequences, h.shape[1]), x.dtype)
        like = [outputs, h, c, jax.ShapeDtypeStruct((), "int32")]
        return _call(functools.partial(recurrence.forward, record), operands, like)

    def backward(ticket: Tensor, *tensors: Tensor) -> list[Tensor]:
        return _call(recurrence.backward, [ticket, *tensors], [tensors[3], *tensors[5:]])

    def plain_backward(ticket: Tensor, *tensors: Tensor) -> list[Tensor]:
        d_x, _, *others = jax.vjp(plain, *tensors[3:])[1](list(tensors[:3]))
        return [d_x, *others]

    recorded = _differentiated_as(functools.partial(forward, True), lambda *given: [*plain(*given), np.int32(-1)])

    def forward_rule(*operands: Tensor) -> Nest:
        *results, ticket = recorded(*operands)
        return results, (ticket, operands)

    def backward_rule(saved: Nest, upstream: Sequence[Tensor]) -> Nest:
        d_x, *others = _differentiated_as(backward, plain_backward)(saved[0], *upstream, *saved[1])
        return d_x, None, *others

    function = jax.custom_vjp(lambda *operands: forward(False, *operands)[:3])
    function.defvjp(forward_rule, backward_rule)
    return function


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
