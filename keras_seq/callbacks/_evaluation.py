"""What the callbacks that evaluate a model in the middle of `fit` share."""

import contextlib
import sys
from collections.abc import Iterator

import keras
import numpy as np

from keras_seq._backend import callback_list, internals, layer_state, pipelines, stock_callbacks
from keras_seq._core.types import Data
from keras_seq.callbacks._variables import seed_variables, value_of, values_of


def check_data(data: Data) -> None:
    """Raises unless `data` is `(x, y[, weights])` or something finite that can be read again and again."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        return
    is_dataset_like = hasattr(data, "__iter__") and not isinstance(data, tuple | list | np.ndarray | Iterator | str)
    if not is_dataset_like:
        raise ValueError(
            "`data` must be a dataset that can be read repeatedly, or (x, y) or (x, y, weights). "
            f"Received: {type(data)}"
        )
    if pipelines.is_endless(data):
        raise ValueError("`data` must have an end. Received a dataset that repeats: build it with repeat=False.")


@contextlib.contextmanager
def undisturbed(evaluator: keras.callbacks.Callback, data: Data) -> Iterator[None]:
    """Lets a block evaluate on `data`, with the weights that `fit` validates, and leave no trace in the run."""
    model = evaluator.model
    lookahead = getattr(model, "_lookahead", 0)  # Our models apply it in `evaluate`, which AUC does not go through.
    with (
        pipelines.unmoved(data),
        pipelines.looking_ahead(data, lookahead),
        _torch_state_kept(model),
        _validated_weights(model, callback_list.fellow_callbacks(evaluator)),
        _values_kept(_changed_by_evaluation(model)),
    ):
        yield


def _changed_by_evaluation(model: keras.Model) -> list[keras.Variable]:
    # Seeds too, since recurrent layers draw their masks of dropout also when they do not use them.
    return [*model.metrics_variables, *seed_variables(model), *layer_state.recurrent_states(model)]


@contextlib.contextmanager
def _values_kept(variables: list[keras.Variable]) -> Iterator[None]:
    """Puts the variables' values back after the block."""
    values = values_of(variables)
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


@contextlib.contextmanager
def _validated_weights(model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> Iterator[None]:
    """Puts the moving averages in place of the weights for the block, if `SwapEMAWeights` does so for validation."""
    swappers = [callback for callback in callbacks if isinstance(callback, keras.callbacks.SwapEMAWeights)]
    if not swappers:
        yield
        return
    averages = internals.averages_of(model.optimizer)
    if any(stock_callbacks.has_swapped(swapper) for swapper in swappers):
        # On JAX an average may now be the very array of its weight, which `evaluate` is going to delete.
        for _, average in averages:
            average.assign(value_of(average))
        yield
        return
    with _values_kept([weight for weight, _ in averages]):
        for weight, average in averages:
            weight.assign(value_of(average))
        yield


@contextlib.contextmanager
def _torch_state_kept(model: keras.Model) -> Iterator[None]:
    """Puts back PyTorch's random generator, from which a `DataLoader` draws, and the model's training mode."""
    torch = sys.modules.get("torch")
    was_training = getattr(model, "training", None)
    with contextlib.ExitStack() as stack:
        if torch:
            stack.enter_context(torch.random.fork_rng(devices=[]))
        yield
    if keras.backend.backend() == "torch":
        model.train(was_training)
