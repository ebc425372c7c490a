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
        """Stops on the held-out rows, and scores them. Takes the further inputs, if there are any, in lists."""
        split = self._task.split
        rows = self._sample.rows
        inputs = [np.asarray(rows.x), *more]
        size = min(len(rows), int(np.clip(len(rows) // _STEPS_IN_PASS, *_BATCH_SIZES)))
        in_epoch = int(np.clip(len(rows) // size, *_STEPS_IN_EPOCH))
        schedule = training.Schedule.of_steps(_MAX_EPOCHS * in_epoch, _MAX_EPOCHS)._replace(patience=_PATIENCE)
        self._compile(schedule.steps)

        is_judged = self.held.sum(axis=1) > 0
        if split.validation is None:
            judged = _Rows(inputs, rows, self.held).taken(is_judged)
        else:
            by_all = np.ones((len(split.validation), self.held.shape[1]), bool)
            judged = _Rows([np.asarray(split.validation.x), *more_of_validation], split.validation, by_all)
        stopping = judged.taken(slice(None, None, 1 + len(judged.rows) // _MAX_STOPPING_ROWS))
        first_share = 1 / (1 + _LAST_SHARE)
        stage = turn.stage("held-out", 0, first_share)
        batches = _Rows(inputs, rows, ~self.held).batches(batch_size=size, seed=stage.seed, **training.ENDLESS)
        epochs = training.train(self._model, batches, stopping.batches(batch_size=_PREDICTED_AT_ONCE), schedule, stage)

        logits = np.average(self._logits(judged.inputs), axis=1, weights=judged.counts_for)
        self._honest_weights = self._model.get_weights()
        stage = turn.stage("all", first_share, 1)
        everything = _Rows(inputs, rows, np.ones_like(self.held))
        batches = everything.batches(batch_size=size, seed=stage.seed, **training.ENDLESS)
        last = training.Schedule(math.ceil(_LAST_SHARE * epochs), schedule.steps)
        training.train(self._model, batches, None, last, stage)
        if split.validation is not None:
            return HeldLogits(logits, None)
        return HeldLogits(logits, np.flatnonzero(self._sample.mask)[is_judged])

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
        """Rows that `honest_logits` has not trained on."""
        validation = self._task.split.validation
        return self._sample.rows.taken(self.held[:, 0]) if validation is None else validation

    def honest_logits(self, inputs: list[np.ndarray]) -> np.ndarray:
        """Those of the first network, as it was when it stopped."""
        final_weights = self._model.get_weights()
        self._model.set_weights(self._honest_weights)
        logits = self._logits(inputs)[:, 0]
        self._model.set_weights(final_weights)
        return logits

    def mean_logit(self, inputs: Sequence[Tensor]) -> Tensor:
        """`(batch, 1)`, through a model that shares the layers, and has no optimizer to save."""
        networks = keras.Model(self._model.inputs, self._model.outputs[0])
        return ops.mean(networks(list(inputs)), axis=1)

    def _logits(self, inputs: list[np.ndarray]) -> np.ndarray:
        """`(rows, networks)`. On blocks this large, compiling would take longer than it saves."""

        def of_block(*block: np.ndarray) -> np.ndarray:
            return ops.convert_to_numpy(self._model([ops.convert_to_tensor(each) for each in block]))[..., 0]

        return in_blocks(of_block, *inputs)


class _Rows:
    """The inputs and labels of some rows, with a `(rows, networks)` mask of the networks that each counts for."""

    def __init__(self, inputs: list[np.ndarray], rows: LabelledRows, counts_for: np.ndarray) -> None:
        self.inputs = inputs
        self.rows = rows
        self.counts_for = counts_for

    def taken(self, chosen: np.ndarray | slice) -> "_Rows":
        inputs = [each[chosen] for each in self.inputs]
        rows = LabelledRows(inputs[0], self.rows.y[chosen], self.rows.weights[chosen])
        return _Rows(inputs, rows, self.counts_for[chosen])

    def batches(self, **batching: Nest) -> Dataset:
        y = np.broadcast_to(self.rows.y[:, None, None], (*self.counts_for.shape, 1)).astype("float32")
        weights = (self.rows.weights[:, None] * self.counts_for).astype("float32")
        return array_dataset(tuple(self.inputs), y, weights, **batching)


def in_blocks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, some rows at a time."""
    starts = range(0, len(arrays[0]), _PREDICTED_AT_ONCE)
    return np.concatenate([function(*(each[i : i + _PREDICTED_AT_ONCE] for each in arrays)) for i in starts])


def _held_by_network(task: ClickTask, sample: Sample) -> np.ndarray:
    if not task.split.allows_folds:
        return np.repeat(task.split.is_held[sample.mask][:, None], NETWORKS, axis=1)
    networks = min(NETWORKS, sample.blocks.max() + 1)
    return sample.blocks[:, None] % networks == np.arange(networks)


def _networks(task: ClickTask, features: FieldFeatures, more_inputs: int, count: int) -> keras.Model:
    """From a list of inputs to `(batch, networks, 1)` logits."""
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
    x = keras.layers.EinsumDense("bni,nio->bno", (count, _UNITS), "relu", "no", second)(x)
    head = keras.layers.EinsumDense("bni,nio->bno", (count, 1), None, "no", last, base, dtype=keras.config.floatx())
    return keras.Model(inputs, head(x))
