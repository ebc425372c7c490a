"""What the callbacks that evaluate a model share."""

import contextlib
import math
from collections.abc import Collection, Iterator

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.internals import fellow_callbacks
from keras_seq._core.types import Data

_MONITORS = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau)
_HIGHER_IS_BETTER = ("auc", "acc", "precision", "recall", "f1", "fbeta", "iou", "r2", "true_", "cosine", "correlation")


def higher_is_better(name: str) -> bool:
    """Tells from the name of a logged value."""
    return "loss" not in name.lower() and any(word in name.lower() for word in _HIGHER_IS_BETTER)


def prepare_monitors(logger: keras.callbacks.Callback, names: Collection[str]) -> None:
    """Readies the stock monitors of this `fit` for values that `logger` logs, which may be NaN.

    Left alone, they raise unless they are given a mode, and take a first NaN as a best that nothing can beat.
    """
    for callback in fellow_callbacks(logger):
        if isinstance(callback, _MONITORS) and callback.monitor in names:
            if callback.mode == "auto":
                callback.mode = "max" if higher_is_better(callback.monitor) else "min"
            if callback.best is None:
                callback.best = -math.inf if callback.mode == "max" else math.inf


def volatile_variables(model: keras.Model) -> list[keras.Variable]:
    """What evaluating changes: the metrics, and the seed generators, since recurrent layers always draw masks."""
    weights = {id(weight) for weight in model.weights}
    return [*model.metrics_variables, *(variable for variable in model.variables if id(variable) not in weights)]


def values_of(variables: list[keras.Variable]) -> list[np.ndarray]:
    """Copies: on PyTorch the converted array shares the variable's memory."""
    return [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]


@contextlib.contextmanager
def undisturbed(model: keras.Model, data: Data) -> Iterator[None]:
    """Lets a block evaluate `model` on `data` and leave no trace in the training run."""
    variables = volatile_variables(model)
    values = values_of(variables)
    torch_state = None
    if keras.backend.backend() == "torch":
        import torch

        torch_state = model.training, torch.get_rng_state()
    with pipelines.unmoved(data):
        yield
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    if torch_state:
        model.train(torch_state[0])
        torch.set_rng_state(torch_state[1])


def check_data(data: Data) -> None:
    """Raises unless `data` is `(x, y[, weights])` or something finite that can be read again and again."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        return
    if isinstance(data, tuple | list | np.ndarray | Iterator | str) or not hasattr(data, "__iter__"):
        raise ValueError(
            "`data` must be a dataset that can be read repeatedly, or (x, y) or (x, y, weights). "
            f"Received: {type(data)}"
        )
    if hasattr(data, "cardinality") and data.cardinality() == -1:
        raise ValueError("`data` must have an end. Received a dataset that repeats: build it with repeat=False.")
