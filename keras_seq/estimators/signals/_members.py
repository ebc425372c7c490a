"""The recipes: a ridge head on each bank, and `Conv1DLSTM`."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Nest, Tensor
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.signals import _ridge as ridge
from keras_seq.estimators.signals._examples import FEW, Examples, split
from keras_seq.estimators.signals._features import Features, Squash
from keras_seq.layers import IntervalQuantiles, KernelBank
from keras_seq.models import Conv1DLSTM

#: Each member's rough share of the time.
COSTS = {"kernels": 1.0, "differences": 1.0, "quantiles": 0.6, "linear_quantiles": 0.6, "network": 4.0}
# In deviations: how far from its mean a feature still counts nearly in full.
_SOFTNESS = {"kernels": 2.0, "differences": 2.0, "quantiles": 0.7, "linear_quantiles": 30.0}
_NETWORK_FROM = 1000
_BLOCK = 1024
_SAMPLE_VALUES = 1 << 22


def batch_sizes(time: int) -> tuple[int, int]:
    """A small and a large batch. In the large one, a bank's responses take some megabytes."""
    return max(1, 256 // time), max(1, min(256, 8192 // time))


class SignalTask(Task):
    """`classes` is their number, or None for a regressor. `members` is a list of names, or "auto"."""

    def __init__(
        self,
        examples: Examples,
        validation: Examples | None,
        classes: int | None,
        members: str | Sequence[str],
        fraction: float,
        channels_first: bool,
        seed: int,
    ) -> None:
        _, self._time, self._channels = examples.source.shape
        self._classes, self._channels_first, self._few = classes, channels_first, len(examples) <= FEW
        if isinstance(members, str):
            members = ["kernels", "differences"]
            if self._is_narrow(self._quantile_bank()):
                members += ["quantiles"] if classes else ["quantiles", "linear_quantiles"]
            members += ["network"] * (len(examples) >= _NETWORK_FROM)
        self.costs = {name: COSTS[name] for name in members}
        self._split = split(examples, validation, None if self._few and "network" not in members else fraction, seed)
        self.truth, self.weights = self._split.held.y, self._split.held.weights
        self._sample = self._split.train[: max(16, _SAMPLE_VALUES // (self._time * self._channels))]
        # Members learn standardised targets, so that every output counts alike.
        self._level: np.ndarray = np.zeros(classes) if classes else examples.y.mean(axis=0)
        self._scale: np.ndarray = np.ones(classes) if classes else examples.y.std(axis=0)

    def fit_member(self, name: str, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        return self._network(turn) if name == "network" else self._bank_with_head(name, turn)

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        if not self._channels_first:
            signals = self._input()
            return keras.Model(signals, blend.apply(models, signals), name="ensemble")
        signals = keras.Input((self._channels, None), name="signals")
        return keras.Model(signals, blend.apply(models, ops.transpose(signals, (0, 2, 1))), name="ensemble")

    def _input(self) -> Tensor:
        return keras.Input((None, self._channels), name="signals")

    def _targets(self, examples: Examples) -> np.ndarray:
        if self._classes:
            return (examples.y[:, None] == np.arange(self._classes)).astype("float64")
        return (examples.y - self._level) / np.where(self._scale, self._scale, 1)

    def _is_narrow(self, bank: keras.Layer) -> bool:
        return bank.compute_output_shape((None, None, self._channels))[1] <= (8192 if self._few else 3072)

    def _quantile_bank(self) -> IntervalQuantiles:
        """The finest bank that is narrow enough, or else the coarsest."""
        points = int(np.clip(1 << (self._time - 1).bit_length(), 8, 1024 if self._few else 256))
        depth, quantiles = min(6, points.bit_length() - 1), min(128, points // 4)
        while True:
            bank = IntervalQuantiles(points, depth, quantiles)
            if depth == 1 or self._is_narrow(bank):
                return bank
            depth, quantiles = (depth, quantiles // 2) if quantiles > 1 << depth else (depth - 1, quantiles)

    def _bank_with_head(self, name: str, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        if name in ("kernels", "differences"):
            bank = KernelBank(96 if self._few else 48, differences=int(name == "differences"), seed=turn.seed)
        else:
            bank = self._quantile_bank()
        bank.adapt(self._sample.x)
        signals = self._input()
        outputs = bank(signals)
        features = Features(keras.Model(signals, outputs), _SOFTNESS[name])
        # For classes, a huge penalty would leave only the commonest class, where calibration can keep the order.
        penalties = ridge.PENALTIES[ridge.PENALTIES <= 10] if self._classes else ridge.PENALTIES
        fit = (self._fit_few if self._few else self._fit_many)(features, penalties, turn)

        floatx = keras.config.floatx()
        squash = Squash(dtype=floatx)
        head = keras.layers.Dense(fit.kernel.shape[1], kernel_initializer="zeros", dtype=floatx)
        model = keras.Model(signals, head(squash(outputs)), name=name)
        squash.set_weights([features.mean, features.scale])
        head.set_weights([fit.kernel * self._scale, fit.bias * self._scale + self._level])
        return model, fit.held_out * self._scale + self._level

    def _fit_few(self, features: Features, penalties: np.ndarray, turn: Turn) -> ridge.Fit:
        examples, places = self._split.everything, self._split.places
        rows = features(examples.x, turn.report)
        fit = ridge.leave_one_out(rows, self._targets(examples), examples.weights, examples.groups, penalties)
        scores = features(self._split.held.x) @ fit.kernel + fit.bias if places is None else fit.held_out[places]
        return ridge.Fit(fit.kernel, fit.bias, scores)

    def _fit_many(self, features: Features, penalties: np.ndarray, turn: Turn) -> ridge.Fit:
        """Reads blocks of the training signals until they end, or only the time to solve is left."""
        train, held = self._split.train, self._split.held
        first, held_rows = features(train[:_BLOCK].x), features(held.x)
        sums = ridge.Sums(first.shape[1], self._targets(held).shape[1])
        for start in range(0, len(train), _BLOCK):
            block = train[start : start + _BLOCK]
            sums.add(features(block.x) if start else first, self._targets(block), block.weights)
            turn.report(max(start / len(train), turn.time_used()))
            if turn.time_used() > 0.8:
                break
        return sums.fit(held_rows, self._targets(held), held.weights, penalties, join=self._split.places is not None)

    def _network(self, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        train, held, floatx = self._split.train, self._split.held, keras.config.floatx()
        network = Conv1DLSTM((self._time, self._channels), self._classes or held.y.shape[1] + 1)
        network.adapt(self._sample.x)
        signals = self._input()
        scores = ops.log(network(signals) + 1e-30)
        if not self._classes:
            # The logarithm of a ratio of a softmax's outputs is linear in the features before it.
            scores = scores[:, 1:] - scores[:, :1]
        trained = keras.Model(signals, scores)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if self._classes else "mse"
        trained.compile(keras.optimizers.Adam(2e-3, global_clipnorm=1.0), loss)

        def read(examples: Examples) -> Nest:
            y = examples.y.astype("int32") if self._classes else self._targets(examples).astype(floatx)
            return examples.x, y, examples.weights.astype(floatx)

        size = 64 if len(train) >= 2000 else 32
        batches = training.Batches(lambda rows: read(train[rows]), np.arange(len(train)), size, turn.seed)
        passes = np.clip(900 / np.sqrt(len(train)), 4, 40)
        training.train(trained, batches, read(held), batches.epochs_for(passes), turn)
        held_out = training.predict(trained.predict_on_batch, held.x, size, size) * self._scale + self._level
        if not self._classes:
            scores = keras.layers.Rescaling(self._scale.tolist(), self._level.tolist(), dtype=floatx)(scores)
        return keras.Model(signals, scores, name="network"), held_out
