"""The click models' optimizers.

The penalty and the moving average of the default one depend on the amount of training data. So `compile` makes it
"unsized", and the first `fit` sizes it.
"""

import itertools
import math
from collections.abc import Iterable

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.internals import inner_optimizers, trained_by
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks._order import Priority
from keras_seq.models._base.adapting import SAMPLE_BATCHES, Batch, TrainingBatches
from keras_seq.models._base.feeding import KERAS_BATCH_SIZE
from keras_seq.optimizers import GRDA, LazyAdam

# These were chosen by validation loss on generated and real tables of 700 to 100,000 rows, over 2 to 20 epochs.
LEARNING_RATE = 0.01
#: The strength of `table_l2` and `network_l2`, against the loss summed over the training rows.
_PENALTY_STRENGTH = 100
#: The moving average reaches back over this share of an epoch.
_AVERAGED_SHARE_OF_EPOCH = 1 / 3
_MIN_AVERAGE_MOMENTUM = 0.01

# Two values of `table_l2` that are too small to have an effect. Unlike 0, they make the optimizer create the variables
# that a penalty needs. Unlike an attribute, they are still there after the optimizer has been saved and loaded.
#: Marks an optimizer that has not been sized.
_UNSIZED = 1e-30
#: Marks a sized optimizer that is to have no penalty.
NO_PENALTY = 1e-20


def default_optimizer(learning_rate: float = LEARNING_RATE) -> LazyAdam:
    """An unsized optimizer, which the first `fit` completes with `size_for_data`."""
    return LazyAdam(learning_rate, table_l2=_UNSIZED, average=_MIN_AVERAGE_MOMENTUM)


def resolve(optimizer: keras.Optimizer | str | None) -> keras.Optimizer:
    """The optimizer that the argument of `compile` stands for."""
    if optimizer is None:
        return default_optimizer()
    if isinstance(optimizer, str) and optimizer.lower() == "adam":
        return keras.optimizers.Adam(1e-3, epsilon=1e-8)  # As in the AutoFIS paper.
    return keras.optimizers.get(optimizer)


def with_gate_optimizer(optimizer: keras.Optimizer, gate_optimizer: keras.Optimizer | str | None) -> keras.Optimizer:
    """Joins the two, so that `gate_optimizer` trains the gates and `optimizer` all other weights."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = with_gate_optimizer(optimizer.inner_optimizer, gate_optimizer)
        return keras.optimizers.LossScaleOptimizer(inner, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        if gate_optimizer is not None:
            raise ValueError("A MultiOptimizer already says what trains the gates. Leave out `gate_optimizer`.")
        return optimizer

    if gate_optimizer is None:
        gate_optimizer = GRDA(0.3, c=0.16, mu=0.5)
    for_gates = keras.optimizers.get(gate_optimizer)
    optimizer.name = "weights"
    for_gates.name = "gates"
    by_path = keras.optimizers.OptimizerMap(optimizer, {"(.*/)?gates": for_gates})
    return keras.optimizers.MultiOptimizer(by_path, loss_scale_factor=optimizer.loss_scale_factor)


def find_unsized(optimizer: keras.Optimizer | None) -> LazyAdam | None:
    """The `default_optimizer` within `optimizer`, if no `fit` has sized it yet."""
    for adam in _lazy_adams(optimizer):
        if adam.table_l2 == _UNSIZED:
            return adam
    return None


def table_penalty(optimizer: keras.Optimizer | None) -> float | None:
    """The `table_l2` that `optimizer` trains with, if it has one."""
    for adam in _lazy_adams(optimizer):
        if adam.table_l2 > _UNSIZED:
            return adam.table_l2
    return None


def size_for_data(optimizer: LazyAdam, fit_arguments: Config, earlier_penalty: float | None) -> None:
    """Sets the penalty from the number of training rows, and the moving average from the steps in an epoch.

    Weights that were trained with an `earlier_penalty` keep it, since one for a few new rows would wipe them out.
    """
    num_rows, steps_per_epoch = _count_rows_and_steps(fit_arguments)
    if earlier_penalty is None:
        optimizer.table_l2 = _PENALTY_STRENGTH / num_rows
    else:
        optimizer.table_l2 = earlier_penalty
    optimizer.network_l2 = optimizer.table_l2

    averaged_steps = _AVERAGED_SHARE_OF_EPOCH * steps_per_epoch
    optimizer.average = max(_MIN_AVERAGE_MOMENTUM, 1 - 1 / averaged_steps)


def click_rate_logit(fit_arguments: Config) -> float:
    """The logit of the weighted share of clicks. The bias starts there, as a small table has few steps to learn it."""
    batches: Iterable[Batch] = TrainingBatches(fit_arguments)
    loader = pipelines.loader_of(fit_arguments["x"])
    if loader and loader.description.shuffle:  # Its first batches are a fair sample.
        batches = itertools.islice(batches, SAMPLE_BATCHES)

    # One extra click and one extra miss keep the logit finite.
    clicks = 1.0
    misses = 1.0
    for batch in batches:
        labels = np.asarray(batch.y, "float64").ravel()
        weights = np.ones_like(labels) if batch.weights is None else np.ravel(batch.weights)
        clicks += float(weights @ labels)
        misses += float(weights @ (1 - labels))

    class_weight = fit_arguments["class_weight"] or {}
    weighted_clicks = max(clicks * class_weight.get(1, 1), 1)
    weighted_misses = max(misses * class_weight.get(0, 1), 1)
    return math.log(weighted_clicks / weighted_misses)


def takes_row_gradients(optimizer: keras.Optimizer, table: keras.Variable) -> bool:
    """Whether `table` may get a sparse gradient on JAX or PyTorch, where only `LazyAdam`'s own update can read one."""
    optimizer = _optimizer_of(table, optimizer)
    if type(optimizer) is not LazyAdam or table.regularizer or keras.distribution.distribution():
        return False
    clips = optimizer.clipnorm or optimizer.clipvalue or optimizer.global_clipnorm
    keras_reads_gradient = clips or optimizer.loss_scale_factor or optimizer.gradient_accumulation_steps
    return not keras_reads_gradient


def averaging_callbacks(optimizer: keras.Optimizer | None) -> list[keras.callbacks.Callback]:
    """The callback that puts the weights' moving average in place after each epoch, if `optimizer` keeps one."""
    if any(adam.average for adam in _lazy_adams(optimizer)):
        return [_UseAverages()]
    return []


class _UseAverages(keras.callbacks.Callback):
    """Replaces the weights by their moving average once an epoch, before validation and other callbacks see them.

    Training goes on from the average.
    """

    _priority = Priority.SETS_WEIGHTS

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._is_due = True

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._use_averages_once()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._use_averages_once()

    def _use_averages_once(self) -> None:
        if self._is_due:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self._is_due = False


def _count_rows_and_steps(fit_arguments: Config) -> tuple[int, int]:
    """The number of training rows, and of steps in an epoch. Endless data counts as the rows of one epoch."""
    steps_per_epoch = fit_arguments["steps_per_epoch"]
    loader = pipelines.loader_of(fit_arguments["x"])
    if loader:
        return loader.description.size, steps_per_epoch or loader.description.batches

    batch_sizes = [len(batch.x) for batch in TrainingBatches(fit_arguments)]
    num_rows = max(1, sum(batch_sizes))
    num_batches = max(1, len(batch_sizes))
    are_arrays = fit_arguments["y"] is not None
    if are_arrays:
        batch_size = fit_arguments["batch_size"] or KERAS_BATCH_SIZE
        return num_rows, steps_per_epoch or math.ceil(num_rows / batch_size)
    is_only_a_sample = steps_per_epoch and steps_per_epoch > len(batch_sizes)
    if is_only_a_sample:
        return num_rows * steps_per_epoch // num_batches, steps_per_epoch
    return num_rows, steps_per_epoch or num_batches


def _optimizer_of(variable: keras.Variable, optimizer: keras.Optimizer) -> keras.Optimizer:
    """The part of a `MultiOptimizer` that trains `variable`, or else `optimizer` itself."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        for part in optimizer.optimizers:
            if any(variable is trained for trained in trained_by(part)):
                return part
    return optimizer


def _lazy_adams(optimizer: keras.Optimizer | None) -> list[LazyAdam]:
    return [inner for inner in inner_optimizers(optimizer) if isinstance(inner, LazyAdam)]
