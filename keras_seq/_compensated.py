"""Running sums that stay accurate in float32, which is all that JAX has by default."""

from typing import Any


def add(total: Any, lost: Any, amount: Any) -> tuple[Any, Any]:
    """Kahan's summation: returns the new total, and the part of the true sum that it is too coarse to hold."""
    amount = amount + lost
    new_total = total + amount
    return new_total, amount - (new_total - total)
