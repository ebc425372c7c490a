"""What the callbacks that evaluate a model share."""

import contextlib
import sys
from collections.abc import Iterator

import keras
import numpy as np

from keras_seq._backend import internals, pipelines
from keras_seq._backend.internals import fellow_callbacks
from keras_seq._core.types import Data, Tensor
from keras_seq.callbacks._layer_state import recurrent_states
from keras_seq.callbacks._optimizers import inner_optimizers


def seed_variables(model: keras.Model) -> list[keras.Variable]:
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def values_of(variables: list[Tensor]) -> list[np.ndarray]:
    """Copies: on PyTorch the converted array shares the variable's memory."""
    return [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]


@contextlib.contextmanager
def undisturbed(evaluator: keras.callbacks.Callback, data: Data) -> Iterator[None]:
    """Lets a block evaluate on `data`, with the weights that `fit` validates, and leave no trace in the run."""
    model, averages = evaluator.model, []
    swaps = [each for each in fellow_callbacks(evaluator) if isinstance(each, keras.callbacks.SwapEMAWeights)]
    if swaps:
        averages = [pair for each in inner_optimizers(model.optimizer) for pair in internals.averages_of(each)]
    if any(map(internals.has_swapped, swaps)):
        # On JAX an average may now be the very array of its weight, which `evaluate` is going to delete.
        for _, average in averages:
            average.assign(values_of([average])[0])
        averages = []
    # Recurrent layers draw their masks of dropout also when they do not use them.
    variables = [*model.metrics_variables, *seed_variables(model), *recurrent_states(model), *(v for v, _ in averages)]
    values = values_of(variables)
    for variable, average in averages:
        variable.assign(values_of([average])[0])
    as_in_evaluate = pipelines.looking_ahead(data, getattr(model, "_lookahead", 0))
    with pipelines.unmoved(data), as_in_evaluate, _torch_state_kept(model):
        try:
            yield
        finally:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)


@contextlib.contextmanager
def _torch_state_kept(model: keras.Model) -> Iterator[None]:
    torch, training = sys.modules.get("torch"), getattr(model, "training", None)
    with torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
        yield
    if keras.backend.backend() == "torch":
        model.train(training)


def check_data(data: Data) -> None:
    """Raises unless `data` is `(x, y[, weights])` or something finite that can be read again and again."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        return
    if isinstance(data, tuple | list | np.ndarray | Iterator | str) or not hasattr(data, "__iter__"):
        raise ValueError(
            "`data` must be a dataset that can be read repeatedly, or (x, y) or (x, y, weights). "
            f"Received: {type(data)}"
        )
    if pipelines.is_endless(data):
        raise ValueError("`data` must have an end. Received a dataset that repeats: build it with repeat=False.")
