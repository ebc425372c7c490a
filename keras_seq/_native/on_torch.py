"""Runs an operation as a differentiable PyTorch function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from keras_seq._core.types import Tensor
from keras_seq._native.operation import CallSite, Operation, TrainableOperation

PlainFunction = Callable[..., list[Tensor]]


def apply(operation: Operation, plain: PlainFunction, operands: Sequence[Tensor], training: bool) -> list[Tensor]:
    """PyTorch itself tells whether a gradient is wanted, so `training` is not needed."""
    wants_gradient = torch.is_grad_enabled() and any(operand.requires_grad for operand in operands)
    if not wants_gradient:
        return _as_tensors(operation.forward(*_as_arrays(operands)))
    if isinstance(operation, TrainableOperation):
        return list(_WithOwnGradient.apply(CallSite(operation), plain, *operands))
    return plain(*operands)


class _WithOwnGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, site: CallSite, plain: PlainFunction, *operands: Tensor) -> tuple[Tensor, ...]:
        *results, context.ticket = site.forward(True, *_as_arrays(operands))
        context.site = site
        context.plain = plain
        context.save_for_backward(*operands)
        return tuple(_as_tensors(results))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        operands = context.saved_tensors
        will_be_differentiated = torch.is_grad_enabled()
        if will_be_differentiated or not all(map(_has_memory, upstream)):
            gradients = _plain_gradients(context.plain, operands, upstream)
        else:
            arrays = _as_arrays([*upstream, *operands])
            gradients = _as_tensors(context.site.backward(len(upstream), context.ticket, *arrays))
        return None, None, *gradients


def _plain_gradients(plain: PlainFunction, operands: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    """Returns None for an operand that needs no gradient."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Two operands that are one tensor must each get their own gradient.
        distinct = [operand.view_as(operand) for operand in operands]
        results = plain(*distinct)
    differentiable = [i for i, result in enumerate(results) if result.requires_grad]
    gradients = torch.autograd.grad(
        outputs=[results[i] for i in differentiable],
        inputs=[operand for operand in distinct if operand.requires_grad],
        grad_outputs=[upstream[i] for i in differentiable],
        create_graph=keeps_graph,
        allow_unused=True,
    )
    remaining = iter(gradients)
    return [next(remaining) if operand.requires_grad else None for operand in distinct]


def _has_memory(tensor: Tensor) -> bool:
    """False for a tensor that stands for a batch of tensors, as in a vectorised Jacobian."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def _as_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


def _as_tensors(arrays: Sequence[np.ndarray]) -> list[Tensor]:
    return [torch.from_numpy(array) for array in arrays]
