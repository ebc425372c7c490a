"""The click models' default optimizer, whose penalty and average follow from the amount of training data."""

import itertools
import math
from collections.abc import Iterable

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.internals import inner_optimizers
from keras_seq._core.types import Config
from keras_seq.models._base.adapting import Batch, TrainingBatches
from keras_seq.optimizers import LazyAdam

# Chosen by validation loss on generated and real tables of 700 to 100,000 rows, over 2 to 20 epochs.
RATE = 0.01
#: The strength of `table_l2` and `network_l2`, against the loss summed over the training rows.
_STRENGTH = 100
#: The moving average reaches back over this share of an epoch.
_AVERAGED_SHARE = 1 / 3
_LEAST_AVERAGE = 0.01
_SAMPLE_BATCHES = 100
# Too small to have an effect. It gives the optimizer its variables, and marks it as not yet sized, also once saved.
_UNSIZED = 1e-30
#: Likewise, for an optimizer that has been sized.
NO_PENALTY = 1e-20


def default_optimizer(rate: float = RATE) -> LazyAdam:
    """An optimizer that the first `fit` completes, by `size_for`."""
    return LazyAdam(rate, table_l2=_UNSIZED, average=_LEAST_AVERAGE)


def unsized(optimizer: keras.Optimizer | None) -> LazyAdam | None:
    """The `default_optimizer` within `optimizer`, if no `fit` has completed it."""
    return next((each for each in _lazy_adams(optimizer) if each.table_l2 == _UNSIZED), None)


def penalty_of(optimizer: keras.Optimizer | None) -> float | None:
    """The `table_l2` that `optimizer` trains with, if it has one."""
    return next((each.table_l2 for each in _lazy_adams(optimizer) if each.table_l2 > _UNSIZED), None)


def size_for(optimizer: LazyAdam, given: Config, earlier_penalty: float | None) -> None:
    """Sets the penalty and the average for the data in `given`, the arguments of `fit`.

    Weights that were trained with an `earlier_penalty` keep it, since one for a few new rows would wipe them out.
    """
    rows, steps = _rows_and_steps(given)
    optimizer.table_l2 = _STRENGTH / rows if earlier_penalty is None else earlier_penalty
    optimizer.network_l2 = optimizer.table_l2
    optimizer.average = max(_LEAST_AVERAGE, 1 - 1 / (_AVERAGED_SHARE * steps))


def base_logit(given: Config) -> float:
    """The logit of the share of clicks in the data in `given`. A small table has too few steps to learn it."""
    batches: Iterable[Batch] = TrainingBatches(given)
    loader = pipelines.loader_of(given["x"])
    if loader and loader.description.shuffle:
        batches = itertools.islice(batches, _SAMPLE_BATCHES)
    # One click and one miss more keep it finite.
    clicks = 1.0
    misses = 1.0
    for batch in batches:
        labels = np.asarray(batch.y, "float64").ravel()
        weights = np.ones_like(labels) if batch.weights is None else np.ravel(batch.weights)
        clicks += float(weights @ labels)
        misses += float(weights @ (1 - labels))
    class_weight = given["class_weight"] or {}
    return math.log(max(clicks * class_weight.get(1, 1), 1) / max(misses * class_weight.get(0, 1), 1))


def _rows_and_steps(given: Config) -> tuple[int, int]:
    """The number of training rows, and of steps in an epoch. Data without an end has the rows of an epoch."""
    steps = given["steps_per_epoch"]
    if loader := pipelines.loader_of(given["x"]):
        return loader.description.size, steps or loader.description.batches
    sizes = [len(batch.x) for batch in TrainingBatches(given)]
    rows = max(1, sum(sizes))
    if given["y"] is not None:
        return rows, steps or math.ceil(rows / (given["batch_size"] or 32))
    if steps and steps > len(sizes):
        return rows * steps // max(1, len(sizes)), steps
    return rows, steps or max(1, len(sizes))


def _lazy_adams(optimizer: keras.Optimizer | None) -> list[LazyAdam]:
    return [each for each in inner_optimizers(optimizer) if isinstance(each, LazyAdam)]
