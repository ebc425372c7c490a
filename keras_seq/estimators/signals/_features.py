"""A bank's outputs as a ridge head sees them: in NumPy for fitting, and as a layer for the model."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Shape, Tensor
from keras_seq.estimators._base import training
from keras_seq.estimators.signals._examples import Examples
from keras_seq.estimators.signals._static import static_features

_BATCH_STEPS = 1 << 14
# An eager call costs more, so its batches are larger.
_EAGER_VALUES = 1 << 18
_MAX_EAGER_SIGNALS = 512
# Beside thousands of a bank's features, a few facts would be lost. They get this share of the bank's variance.
_SHARE_OF_FACTS = 0.25
_LEAST_VARIANCE = 0.01


@keras.saving.register_keras_serializable("keras_seq", name="_Squash")
class Squash(keras.Layer):
    """`tanh((x - mean) / scale)`, so that one odd feature cannot decide alone.

    An ONNX export would turn the statistics of `keras.layers.Normalization` into inputs of the model.
    """

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(shape=input_shape[1:], initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=input_shape[1:], initializer="ones", trainable=False, name="scale")

    def call(self, x: Tensor) -> Tensor:
        return ops.tanh((x - self.mean) / self.scale)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class Features:
    """Runs a bank, squashes its outputs, and appends the features of any facts.

    The first examples that it is given set the mean and the scale of each.

    Args:
        signals, outputs: The bank's symbolic input and output.
        softness: Where it squashes, in deviations.
        static: The facts of all training examples, or None.
    """

    def __init__(self, signals: Tensor, outputs: Tensor, softness: float, static: np.ndarray | None) -> None:
        self._outputs = outputs
        self._bank = keras.Model(signals, outputs)
        self._softness = softness
        self._facts = None if static is None else static_features(static)
        self._batch_size = 0
        self._mean = np.empty(0)
        self._scale = np.empty(0)
        self._weight_of_facts = 0.0

    def __call__(self, examples: Examples, report: Callable[[float], None] = lambda share: None) -> np.ndarray:
        is_first = not self._mean.size
        rows = self._run_bank(examples.x, report)
        if is_first:
            self._learn_scaling(rows)
        rows -= self._mean
        rows /= self._scale
        np.tanh(rows, out=rows)
        if self._facts is None:
            return rows
        facts = ops.convert_to_numpy(self._facts(examples.static))
        if is_first:
            wanted_variance = _SHARE_OF_FACTS * rows.var(axis=0).sum() or 1.0
            variance = max(facts.var(axis=0).sum(), _LEAST_VARIANCE)
            self._weight_of_facts = math.sqrt(wanted_variance / variance)
        return np.concatenate([rows, facts * self._weight_of_facts], axis=1)

    def _learn_scaling(self, rows: np.ndarray) -> None:
        self._mean = rows.mean(axis=0)
        deviation = rows.std(axis=0)
        # The floor keeps a feature that varies only by rounding from being blown up.
        self._scale = self._softness * (deviation + 1e-3 * deviation.mean() + 1e-5)

    def as_tensor(self, static: Tensor | None) -> Tensor:
        """Returns the same features as a symbolic tensor, from the bank's input and from `static`."""
        floatx = keras.config.floatx()
        squash = Squash(dtype=floatx)
        features = squash(self._outputs)
        squash.set_weights([self._mean, self._scale])
        if self._facts is None:
            return features
        return ops.concatenate([features, self._facts(static) * self._weight_of_facts], axis=1)

    def _run_bank(self, x: np.ndarray, report: Callable[[float], None]) -> np.ndarray:
        """Returns the bank's outputs for the signals, and reports the share that is done after each batch."""
        done = 0
        # Tracing takes as long as hundreds of signals do, and the graph would only call the same kernel.
        is_eager = is_backend() and fast_path.is_native_at_once(self._bank.weights[0])

        def compute(batch: np.ndarray) -> np.ndarray:
            nonlocal done
            done += len(batch)
            report(done / len(x))
            if is_eager:
                return ops.convert_to_numpy(self._bank(batch))
            return self._bank.predict_on_batch(batch)

        if is_eager:
            wanted = max(_BATCH_STEPS // x.shape[1], _EAGER_VALUES // x[0].size, 1)
            size = min(_MAX_EAGER_SIGNALS, wanted)
            return np.concatenate([compute(x[start : start + size]) for start in range(0, len(x), size)])
        if not self._batch_size:
            batches = math.ceil(x[..., 0].size / _BATCH_STEPS)
            self._batch_size = math.ceil(len(x) / batches)
        return training.predict(compute, x, self._batch_size, self._batch_size)
