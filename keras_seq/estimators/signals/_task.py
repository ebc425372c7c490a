"""The split signals of one `fit`, and what all members do with them."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Dataset, Nest, Tensor
from keras_seq.data import array_dataset
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.holdout import Split
from keras_seq.estimators._base.objectives import Classes, Quantities
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.schema import Schema
from keras_seq.estimators.signals._examples import Examples
from keras_seq.estimators.signals._pieces import OverPieces
from keras_seq.estimators.signals._static import static_features
from keras_seq.layers import IntervalQuantiles
from keras_seq.layers._signal.standardize import Standardize

#: Up to this many signals, a ridge head can leave out each in turn. No more than this many are scored.
FEW = 4096

_ALWAYS_FEW = 1024
# Rough speeds on one busy core, and the share of a time limit that one bank may take.
_BANK_STEPS_PER_SECOND = 400_000
_SECONDS_TO_SOLVE_FEW = 35
_ONE_BANKS_SHARE = 0.5

_NETWORK_FROM_SIGNALS = 1000
# A network's best epoch is chosen on the held-out groups. With fewer than this, it suits their quirks, and so only
# seems to help on new ones.
_NETWORK_FROM_GROUPS = 8
_NETWORK_COST = 4.0
_MIN_STEPS = 10
_MAX_STEPS = 250
_SAMPLE_VALUES = 1 << 22
_STATIC_UNITS = 32
_RATE = 2e-3
# From this many training signals on, a network's batches are of the larger size.
_SIGNALS_FOR_LARGE_BATCH = 2000
_SMALL_BATCH = 32
_LARGE_BATCH = 64
# The most features that a bank may give a ridge head, for few signals and for many.
_MAX_FEATURES_FOR_FEW = 8192
_MAX_FEATURES_FOR_MANY = 3072


def batch_sizes(time: int) -> tuple[int, int]:
    """Returns a small and a large batch size for prediction. In the large one, a bank's responses take megabytes."""
    small = max(1, 256 // time)
    large = max(1, min(256, 8192 // time))
    return small, large


def _can_leave_out_each(signals: int, time: int, channels: int, limit_seconds: float) -> bool:
    """Whether the signals are few enough. That way of fitting cannot be cut short, so it must suit the time limit."""
    if signals <= _ALWAYS_FEW:
        return True
    bank_seconds = signals * time * math.sqrt(channels) / _BANK_STEPS_PER_SECOND
    solving_seconds = _SECONDS_TO_SOLVE_FEW * (signals / FEW) ** 3
    return signals <= FEW and bank_seconds + solving_seconds <= _ONE_BANKS_SHARE * limit_seconds


class SignalTask(Task):
    """Takes the training signals with their split, and the user's validation data if there is any.

    Attributes:
        examples: All that may be trained on.
        split: How `examples` are dealt into parts.
        held: The signals that members may score: the validation data, or some of `examples`.
        places: Where these lie in `examples`, or None if they are the validation data.
        are_few: Whether a ridge head leaves out each example in turn. Otherwise it reads them while it has time.
        sample: Enough training signals to adapt a layer to.
        level, scale: Members learn standardised targets, so that every output counts alike. These undo that.
    """

    def __init__(
        self,
        examples: Examples,
        split: Split,
        validation: Examples | None,
        schema: Schema,
        channels_first: bool,
        limit_seconds: float,
    ) -> None:
        self.examples = examples
        self.split = split
        self._schema = schema
        self._channels_first = channels_first
        self.input_shape = examples.source.shape[1:]
        _, time, channels = examples.source.shape
        self.classifies = bool(schema.classes)
        self.num_outputs = len(schema.classes) or len(schema.targets)
        self.are_few = _can_leave_out_each(len(examples), time, channels, limit_seconds)
        self.sample = examples[: max(16, _SAMPLE_VALUES // examples.source[0].size)]

        self.places: np.ndarray | None = None
        if validation is not None:
            self.how = "the validation data"
            self.held = validation[:FEW]
        else:
            self.how = split.how
            can_be_scored = np.ones(len(examples), bool)
            if not self.are_few and not split.has_groups:
                can_be_scored = split.held_once()
            self.places = np.flatnonzero(can_be_scored)[:FEW]
            self.held = examples[self.places]
            if split.has_groups:
                self.groups = split.units[self.places]

        self.level = np.zeros(self.num_outputs)
        self.scale = np.ones(self.num_outputs)
        if self.classifies:
            self.objective = Classes(self.held.y, self.held.weights)
        else:
            self.objective = Quantities(self.held.y, self.held.weights)
            self.level = examples.y.mean(axis=0)
            self.scale = examples.y.std(axis=0)

    def usual_members(self) -> list[str]:
        names = ["kernels", "differences"]
        if self._is_narrow(self.quantile_bank()):
            names.append("quantiles")
            if not self.classifies:
                names.append("linear_quantiles")
        can_be_judged = True
        if self.groups is not None:
            held_groups = np.unique(self.split.units[self.split.held_once()])
            can_be_judged = len(held_groups) >= _NETWORK_FROM_GROUPS
        if len(self.examples) >= _NETWORK_FROM_SIGNALS and can_be_judged:
            names.append("network")
        return names

    def network_cost(self) -> float:
        return _NETWORK_COST

    def quantile_bank(self) -> IntervalQuantiles:
        """Returns the finest bank of quantiles that is narrow enough, or else the coarsest."""
        time = self.examples.source.shape[1]
        next_power_of_two = 1 << (time - 1).bit_length()
        most_points = 1024 if self.are_few else 256
        points = int(np.clip(next_power_of_two, 8, most_points))
        depth = min(6, points.bit_length() - 1)
        quantiles = min(128, points // 4)
        while True:
            bank = IntervalQuantiles(points, depth, quantiles)
            if depth == 1 or self._is_narrow(bank):
                return bank
            if quantiles > 1 << depth:
                quantiles //= 2
            else:
                depth -= 1

    def _is_narrow(self, bank: keras.Layer) -> bool:
        """Returns whether a ridge head can afford the bank's features."""
        features = bank.compute_output_shape((None, None, self.input_shape[1]))[1]
        most = _MAX_FEATURES_FOR_FEW if self.are_few else _MAX_FEATURES_FOR_MANY
        return features <= most

    def standardised(self, examples: Examples) -> np.ndarray:
        """Returns `(rows, outputs)` standardised targets, or one-hot labels."""
        if self.classifies:
            return (examples.y[:, None] == np.arange(self.num_outputs)).astype("float64")
        return (examples.y - self.level) / np.where(self.scale, self.scale, 1)

    def inputs(self) -> tuple[keras.KerasTensor, keras.KerasTensor | None]:
        """Returns new inputs for a member's model: the signals, and the static facts if there are any."""
        return keras.Input((None, self.input_shape[1]), name="signals"), self._static_input()

    def _static_input(self) -> keras.KerasTensor | None:
        if self.examples.static is None:
            return None
        return keras.Input(self.examples.static.shape[1:], name="static")

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        own = self.checked_network(build(self), turn.name)
        scaling = Standardize(self.examples.source.shape[2], name="standardize")
        scaling.adapt("X", [self.sample.x])
        return self.train(OverPieces(scaling, own, self.examples.source.shape[1]), turn, own)

    def train(self, network: keras.Layer, turn: Turn, compiled: keras.Model | None = None) -> Fitted:
        """Trains a layer from raw signals to logits or standardised targets, with the optimizer of `compiled`."""
        signals, static = self.inputs()
        scores = network(signals)
        if self.examples.static is not None:
            facts = static_features(self.examples.static)(static)
            hidden = keras.layers.Dense(_STATIC_UNITS, "relu")(facts)
            scores = scores + keras.layers.Dense(self.num_outputs, kernel_initializer="zeros")(hidden)
        inputs = as_inputs(signals, static)
        model = keras.Model(inputs, scores)
        optimizer = optimizer_of(compiled, keras.optimizers.Adam(_RATE, global_clipnorm=1.0))
        loss = "mse"
        if self.classifies:
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss)

        train, is_scored = self._held_out_once()
        held = self.held[is_scored]
        usual_size = _LARGE_BATCH if len(train) >= _SIGNALS_FOR_LARGE_BATCH else _SMALL_BATCH
        size = min(len(train), usual_size)
        batches = self._batches(train, batch_size=size, seed=turn.seed, **training.ENDLESS)
        passes = np.clip(900 / np.sqrt(len(train)), 4, 40)
        # A few signals are read several times in what counts as a pass.
        steps = max(_MIN_STEPS, len(train) // size)
        schedule = training.Schedule.of_passes(passes, steps, _MAX_STEPS)
        training.train(model, batches, self._batches(held, batch_size=size), schedule, turn)

        values = training.predict(model.predict_on_batch, held.inputs, size, size) * self.scale + self.level
        if not self.classifies:
            floatx = keras.config.floatx()
            scores = keras.layers.Rescaling(self.scale.tolist(), self.level.tolist(), dtype=floatx)(scores)
        return Fitted(keras.Model(inputs, scores, name=turn.name), Scores(values, is_scored))

    def _held_out_once(self) -> tuple[Examples, np.ndarray]:
        """Returns the examples that a network trains on, and a mask of those in `held` that it scores."""
        if self.places is None:
            return self.examples, np.ones(len(self.held), bool)
        is_held = self.split.held_once()
        is_excluded = self.split.excluded(is_held)
        if is_excluded.all():
            raise ValueError(
                "Every window overlaps those that are held out, so none is left to train on. Use a longer log, "
                "shorter windows, or `validation_data`."
            )
        return self.examples[~is_excluded], is_held[self.places]

    def _batches(self, examples: Examples, **batching: Nest) -> Dataset:
        floatx = keras.config.floatx()
        if self.classifies:
            y = examples.y.astype("int32")
        else:
            y = self.standardised(examples).astype(floatx)
        return array_dataset(examples.inputs, y, examples.weights.astype(floatx), **batching)

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        channels = len(self._schema.columns)
        if self._channels_first:
            raw = keras.Input((channels, None), name="signals")
            signals = ops.transpose(raw, (0, 2, 1))
        else:
            raw = keras.Input((None, channels), name="signals")
            signals = raw
        static = self._static_input()
        if len(self._schema.used) < channels:
            signals = ops.take(signals, self._schema.used, axis=2)
        scores = blend.apply(models, as_inputs(signals, static))
        outputs = ops.softmax(scores) if self.classifies else scores
        return keras.Model(as_inputs(raw, static), outputs, name="ensemble")


def as_inputs(signals: Tensor, static: Tensor | None) -> Nest:
    """Returns the inputs of a member's model: the signals alone, or in a list with the static facts."""
    return signals if static is None else [signals, static]
