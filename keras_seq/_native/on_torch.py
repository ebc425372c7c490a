"""The kernels as differentiable PyTorch functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from keras_seq._core.types import Shape, Tensor
from keras_seq._native import reference
from keras_seq._native.recurrence import Options, Recurrence


def run(options: Options, training: bool, *operands: Tensor) -> list[Tensor]:
    record = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
    return list(_Function.apply(Recurrence(options), record, *operands))


def forward_only(
    kernel: Callable[..., np.ndarray], plain: Callable[..., Tensor], shape: Shape, *operands: Tensor
) -> Tensor:
    """The result of `kernel`, with the derivatives of `plain`, which computes the same."""
    if torch.is_grad_enabled() and any(each.requires_grad for each in operands):
        return plain(*operands)
    return torch.from_numpy(kernel(*_arrays(operands)))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        recurrence: Recurrence,
        record: bool,
        x: Tensor,
        mask: Tensor,
        h: Tensor,
        c: Tensor,
        *weights: Tensor,
    ) -> tuple[Tensor, ...]:
        *results, context.ticket = recurrence.forward(record, *_arrays([x, mask, h, c, *weights]))
        context.recurrence = recurrence
        context.save_for_backward(x, mask, h, c, *weights)
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
        operands = context.saved_tensors
        will_be_differentiated = torch.is_grad_enabled()
        if will_be_differentiated or not all(map(_has_memory, upstream)):
            needed = context.needs_input_grad[2:]
            return None, None, *_plain_gradients(context.recurrence.options, operands, needed, upstream)
        gradients = context.recurrence.backward(context.ticket, *_arrays([*upstream, *operands]))
        d_x, *others = map(torch.from_numpy, gradients)
        return None, None, d_x, None, *others


def _plain_gradients(
    options: Options, operands: Sequence[Tensor], needed: Sequence[bool], upstream: Sequence[Tensor]
) -> list[Tensor]:
    with torch.enable_grad():
        operands = [each.view_as(each) for each in operands]  # Views keep apart two operands that are one tensor.
        results = reference.recurrence(options, *operands)
    pairs = [(result, given) for result, given in zip(results, upstream, strict=True) if result.requires_grad]
    outputs, weights = zip(*pairs, strict=True)
    wanted = [each for each, is_needed in zip(operands, needed, strict=True) if is_needed]
    found = iter(torch.autograd.grad(outputs, wanted, weights, create_graph=torch.is_grad_enabled(), allow_unused=True))
    return [next(found) if is_needed else None for is_needed in needed]


def _has_memory(tensor: Tensor) -> bool:
    """False for one that stands for a batch of tensors, as in a vectorised Jacobian."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [each.detach().numpy() for each in tensors]
