"""Running sums that stay accurate in float32, which is all that JAX has by default."""

from keras_seq._core.types import Tensor


def add(total: Tensor, lost: Tensor, amount: Tensor) -> tuple[Tensor, Tensor]:
    """Kahan's summation: returns the new total, and the part of the true sum that it is too coarse to hold."""
    amount = amount + lost
    new_total = total + amount
    return new_total, amount - (new_total - total)
