"""Finds the optimizers that hold learning rates, inside `LossScaleOptimizer` and `MultiOptimizer`."""

import keras


def inner_optimizers(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """The optimizers that update weights."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    return list(optimizer.optimizers) if isinstance(optimizer, keras.optimizers.MultiOptimizer) else [optimizer]


def learning_rate_logs(optimizer: keras.Optimizer) -> dict[str, float]:
    """The current rates, under the names that Keras's own callbacks log them by."""
    inner = inner_optimizers(optimizer)
    names = ["learning_rate"] if len(inner) == 1 else [f"learning_rate_{each.name}" for each in inner]
    return {
        name: float(keras.ops.convert_to_numpy(each.learning_rate)) for name, each in zip(names, inner, strict=True)
    }
