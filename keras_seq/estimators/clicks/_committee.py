"""Small dense networks that train side by side as one model, each holding out other rows."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Dataset, Nest, Tensor
from keras_seq.data import array_dataset
from keras_seq.estimators._base import training
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators.clicks._split import Sample
from keras_seq.estimators.clicks._table import LabelledRows
from keras_seq.estimators.clicks._task import ClickTask, HeldLogits
from keras_seq.layers import FieldFeatures

NETWORKS = 5

_UNITS = 96
_WEIGHT_DECAY = 0.3
_STEPS_IN_PASS = 40
_BATCH_SIZES = (32, 512)
_STEPS_IN_EPOCH = (20, 100)
_MAX_EPOCHS = 60
_PATIENCE = 2
# The weights are averaged over about this many steps.
_AVERAGED_STEPS = 20
_MAX_STOPPING_ROWS = 10_000
_PREDICTED_AT_ONCE = 4096
# Once they are scored, the networks go on with all rows at a falling rate, for this share of the epochs.
_LAST_SHARE = 0.4


class Committee:
    """Five networks of two hidden layers. Where the split allows it, each holds out another fifth of the sample.

    Args:
        features: Makes the networks' inputs from encoded rows.
        more_inputs: The number of further inputs, which come in an array of the shape `(rows, networks, inputs)`.
        rate: The learning rate.

    Attributes:
        held: `(rows, networks)`: the rows of the sample that each network may not train on.
    """

    def __init__(self, task: ClickTask, sample: Sample, features: FieldFeatures, more_inputs: int, rate: float) -> None:
        self._task = task
        self._rate = rate
        self._sample = sample
        self.held = _held_by_network(task, sample)
        self._model = _networks(task, features, more_inputs, self.held.shape[1])
        # The weights that have not seen `unseen_rows`.
        self._honest_weights = self._model.get_weights()

    def train(self, more: list[np.ndarray], more_of_validation: list[np.ndarray], turn: Turn) -> HeldLogits:
        """Trains until the held-out loss stops falling, scores the held-out rows, and then trains on all rows.

        Args:
            more, more_of_validation: The further inputs of the sample and of the validation data, or empty lists.
        """
        rows = self._sample.rows
        inputs = [np.asarray(rows.x), *more]
        usual_batch_size = int(np.clip(len(rows) // _STEPS_IN_PASS, *_BATCH_SIZES))
        batch_size = min(len(rows), usual_batch_size)
        steps_in_epoch = int(np.clip(len(rows) // batch_size, *_STEPS_IN_EPOCH))
        schedule = training.Schedule.of_steps(_MAX_EPOCHS * steps_in_epoch, _MAX_EPOCHS)._replace(patience=_PATIENCE)
        self._compile(schedule.steps)

        judged, judged_numbers = self._judged_rows(inputs, more_of_validation)
        stride = 1 + len(judged.rows) // _MAX_STOPPING_ROWS
        stopping = judged.taken(slice(None, None, stride))
        first_share = 1 / (1 + _LAST_SHARE)
        stage = turn.stage("held-out", 0, first_share)
        not_held = _MaskedRows(inputs, rows, ~self.held)
        batches = not_held.batches(batch_size=batch_size, seed=stage.seed, **training.ENDLESS)
        epochs = training.train(self._model, batches, stopping.batches(batch_size=_PREDICTED_AT_ONCE), schedule, stage)
        logits = np.average(self._logits(judged.inputs), axis=1, weights=judged.counts_for)
        self._honest_weights = self._model.get_weights()

        stage = turn.stage("all", first_share, 1)
        everything = _MaskedRows(inputs, rows, np.ones_like(self.held))
        batches = everything.batches(batch_size=batch_size, seed=stage.seed, **training.ENDLESS)
        last = training.Schedule(math.ceil(_LAST_SHARE * epochs), schedule.steps)
        training.train(self._model, batches, None, last, stage)
        return HeldLogits(logits, judged_numbers)

    def _judged_rows(
        self, inputs: list[np.ndarray], more_of_validation: list[np.ndarray]
    ) -> tuple["_MaskedRows", np.ndarray | None]:
        """Returns the rows to stop on and score, and their numbers in the table, or None for validation data."""
        validation = self._task.split.validation
        if validation is not None:
            by_all = np.ones((len(validation), self.held.shape[1]), bool)
            return _MaskedRows([np.asarray(validation.x), *more_of_validation], validation, by_all), None
        is_judged = self.held.sum(axis=1) > 0
        judged = _MaskedRows(inputs, self._sample.rows, self.held).taken(is_judged)
        return judged, np.flatnonzero(self._sample.mask)[is_judged]

    def _compile(self, steps_in_epoch: int) -> None:
        optimizer = keras.optimizers.AdamW(
            self._rate,
            _WEIGHT_DECAY,
            use_ema=True,
            ema_momentum=1 - 1 / _AVERAGED_STEPS,
            ema_overwrite_frequency=steps_in_epoch,
        )
        loss = keras.losses.BinaryCrossentropy(from_logits=True, reduction="mean_with_sample_weight")
        self._model.compile(optimizer, loss, steps_per_execution=training.STEPS_AT_ONCE)

    def unseen_rows(self) -> LabelledRows:
        """Returns rows that the network behind `honest_logits` has not trained on."""
        validation = self._task.split.validation
        if validation is not None:
            return validation
        return self._sample.rows.taken(self.held[:, 0])

    def honest_logits(self, inputs: list[np.ndarray]) -> np.ndarray:
        """Returns the first network's logits, with the weights that it had before it trained on held-out rows."""
        final_weights = self._model.get_weights()
        self._model.set_weights(self._honest_weights)
        logits = self._logits(inputs)[:, 0]
        self._model.set_weights(final_weights)
        return logits

    def mean_logit(self, inputs: Sequence[Tensor]) -> Tensor:
        """Returns the networks' `(batch, 1)` mean logit, through a new model that has no optimizer to save."""
        networks = keras.Model(self._model.inputs, self._model.outputs[0])
        return ops.mean(networks(list(inputs)), axis=1)

    def _logits(self, inputs: list[np.ndarray]) -> np.ndarray:
        """Returns `(rows, networks)` logits. It runs eagerly, since compiling would take longer than it saves."""

        def of_block(*block: np.ndarray) -> np.ndarray:
            tensors = [ops.convert_to_tensor(each) for each in block]
            return ops.convert_to_numpy(self._model(tensors))[..., 0]

        return in_blocks(of_block, *inputs)


class _MaskedRows:
    """The inputs and labels of some rows, with a `(rows, networks)` mask of the networks that each counts for."""

    def __init__(self, inputs: list[np.ndarray], rows: LabelledRows, counts_for: np.ndarray) -> None:
        self.inputs = inputs
        self.rows = rows
        self.counts_for = counts_for

    def taken(self, chosen: np.ndarray | slice) -> "_MaskedRows":
        inputs = [each[chosen] for each in self.inputs]
        rows = LabelledRows(inputs[0], self.rows.y[chosen], self.rows.weights[chosen])
        return _MaskedRows(inputs, rows, self.counts_for[chosen])

    def batches(self, **batching: Nest) -> Dataset:
        y = np.broadcast_to(self.rows.y[:, None, None], (*self.counts_for.shape, 1)).astype("float32")
        weights = (self.rows.weights[:, None] * self.counts_for).astype("float32")
        return array_dataset(tuple(self.inputs), y, weights, **batching)


def in_blocks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Computes `function(*arrays)` a block of rows at a time, to bound the memory."""
    results = []
    for start in range(0, len(arrays[0]), _PREDICTED_AT_ONCE):
        block = [array[start : start + _PREDICTED_AT_ONCE] for array in arrays]
        results.append(function(*block))
    return np.concatenate(results)


def _held_by_network(task: ClickTask, sample: Sample) -> np.ndarray:
    """Returns the `(rows, networks)` mask of the sample's rows that each network holds out."""
    if not task.split.allows_folds:
        return np.repeat(task.split.is_held[sample.mask][:, None], NETWORKS, axis=1)
    networks = min(NETWORKS, sample.blocks.max() + 1)
    return sample.blocks[:, None] % networks == np.arange(networks)


def _networks(task: ClickTask, features: FieldFeatures, more_inputs: int, count: int) -> keras.Model:
    """Builds `count` networks as one model, from a list of inputs to `(batch, networks, 1)` logits."""
    inputs = [task.new_input()]
    x = features(inputs[0])
    # Keras's own initializers would count the inputs of all networks.
    first = keras.initializers.RandomNormal(stddev=(x.shape[1] + more_inputs) ** -0.5)
    second = keras.initializers.RandomNormal(stddev=_UNITS**-0.5)
    last = keras.initializers.RandomNormal(stddev=0.1 * _UNITS**-0.5)
    base = keras.initializers.Constant(task.base_logit())
    x = keras.layers.Dense(count * _UNITS, kernel_initializer=first)(x)
    x = keras.layers.Reshape((count, _UNITS))(x)
    if more_inputs:
        inputs.append(keras.Input((count, more_inputs), name="statistics"))
        also_first = keras.initializers.RandomNormal(stddev=first.stddev)
        x = x + keras.layers.EinsumDense("bni,nio->bno", (count, _UNITS), kernel_initializer=also_first)(inputs[1])
    x = keras.layers.ReLU()(x)
    x = keras.layers.EinsumDense(
        "bni,nio->bno", (count, _UNITS), activation="relu", bias_axes="no", kernel_initializer=second
    )(x)
    head = keras.layers.EinsumDense(
        "bni,nio->bno",
        (count, 1),
        bias_axes="no",
        kernel_initializer=last,
        bias_initializer=base,
        dtype=keras.config.floatx(),
    )
    return keras.Model(inputs, head(x))
