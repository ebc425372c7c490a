"""Finds the optimizers that hold learning rates, inside `LossScaleOptimizer` and `MultiOptimizer`."""

from typing import Any

import keras


def inner_optimizers(optimizer: Any) -> list[Any]:
    """The optimizers that update weights."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    return list(optimizer.optimizers) if isinstance(optimizer, keras.optimizers.MultiOptimizer) else [optimizer]


def learning_rate_logs(optimizer: Any) -> dict[str, float]:
    """The current rates, under the names that Keras's own callbacks log them by."""
    inner = inner_optimizers(optimizer)
    return {
        "learning_rate" if len(inner) == 1 else f"learning_rate_{each.name}": float(
            keras.ops.convert_to_numpy(each.learning_rate)
        )
        for each in inner
    }
