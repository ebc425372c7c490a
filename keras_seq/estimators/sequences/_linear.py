"""The linear members for recordings: ridge regressions on moving averages, and on plain lags."""

import keras
import numpy as np

from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.member import Member
from keras_seq.estimators.sequences._averages import DECAYS, MovingAverages, averages
from keras_seq.estimators.sequences._causal import CausalModel
from keras_seq.estimators.sequences._recipes import Traits
from keras_seq.estimators.sequences._ridge import Ridge, fit_ridge
from keras_seq.estimators.sequences._sums import RunningSums, sums
from keras_seq.estimators.sequences._task import SequenceTask
from keras_seq.models.frame_ensemble import CausalNetwork

_MAX_FRAMES = 50_000
_MAX_TARGETS = 1 << 22
_LAGS = (4, 8, 16, 32, 64, 128, 256)
_MAX_LAGGED_FEATURES = 512


class AveragesRidge(Member[SequenceTask]):
    """A ridge regression on moving averages of the inputs, and on their running sums if the system integrates."""

    def cost(self, task: SequenceTask) -> float:
        return 1.0

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        frames = task.frames
        rows = _training_rows(task)
        x = averages(frames.by_recording(frames.x))
        scales = np.ones(x.shape[1])
        if task.traits.integrates:
            totals = sums(frames.by_recording(frames.x))
            x = np.column_stack([x, totals])
            scales = np.concatenate([scales, np.maximum(totals[rows].std(axis=0), 1)])
        x /= scales
        ridge = _fit(task, x[_latest_seen(task, rows)], rows)
        by_fold = _by_fold(task, ridge, x[_latest_seen(task, task.scored)])
        layers = _averaging_layers(task.traits, ridge.slopes[-1] / scales[:, None], ridge.intercepts[-1])
        return task.fitted(layers, by_fold, self.name)


class LagsRidge(Member[SequenceTask]):
    """A ridge regression on the latest frames, of which it takes as many as do best on held-out ones."""

    def cost(self, task: SequenceTask) -> float:
        return 1.0

    def fit(self, task: SequenceTask, turn: Turn) -> Fitted:
        features = task.traits.features
        rows = _training_rows(task)
        most = max(1, min(_MAX_LAGGED_FEATURES // features - task.delay, task.traits.longest))
        candidates = {min(lags, most) + task.delay for lags in _LAGS}
        ridges = {taps: _fit(task, _lagged(task, rows, taps), rows) for taps in sorted(candidates)}
        taps = min(ridges, key=lambda each: ridges[each].error)
        ridge = ridges[taps]

        convolution = keras.layers.Conv1D(task.num_outputs, taps, padding="causal", dtype=keras.config.floatx())
        frames = keras.Input((None, features))
        # A `Sequential` that was never called would be loaded without its weights.
        network = keras.Model(frames, convolution(frames))
        convolution.set_weights([ridge.slopes[-1].reshape(taps, features, -1), ridge.intercepts[-1]])
        return task.fitted([CausalModel(network)], _by_fold(task, ridge, _lagged(task, task.scored, taps)), self.name)


def _training_rows(task: SequenceTask) -> np.ndarray:
    """Returns evenly spaced numbers of the usable frames, few enough to fit a regression on."""
    rows = np.flatnonzero(task.usable)
    most = min(_MAX_FRAMES, _MAX_TARGETS // task.num_outputs)
    return rows[:: 1 + len(rows) // most]


def _fit(task: SequenceTask, x: np.ndarray, rows: np.ndarray) -> Ridge:
    """Fits a regression without each part, and a last one on every training frame."""
    held = np.column_stack([task.parts[rows], task.is_validation[rows]])
    return fit_ridge(x, task.standardised(rows), task.frames.weights[rows], held)


def _by_fold(task: SequenceTask, ridge: Ridge, x: np.ndarray) -> np.ndarray:
    """Returns the `(rows, folds, outputs)` predictions of each fold's regression."""
    folds = task.traits.folds
    return np.swapaxes(x @ ridge.slopes[:folds], 0, 1) + ridge.intercepts[:folds]


def _latest_seen(task: SequenceTask, rows: np.ndarray) -> np.ndarray:
    """Returns the last frame that a model may see for each of the `rows`, given the delay."""
    return task.frames.shifted(rows, np.array([task.delay]))[:, 0]


def _lagged(task: SequenceTask, rows: np.ndarray, taps: int) -> np.ndarray:
    """Returns `(rows, taps * features)` as a causal convolution sees them: oldest first, zeros before the start."""
    offsets = np.arange(1 - taps, 1) + task.delay
    has_begun = task.frames.ages()[rows, None] + offsets >= 0
    values = task.frames.x[task.frames.shifted(rows, offsets)] * has_begun[..., None]
    return values.reshape(len(rows), -1)


def _averaging_layers(traits: Traits, slopes: np.ndarray, intercept: np.ndarray) -> list[CausalNetwork]:
    """Returns the layers whose mean output is the regression's."""
    recent = MovingAverages(traits.features, traits.outputs)
    if not traits.integrates:
        recent.set_slopes(slopes, intercept)
        return [recent]
    # The ensemble takes the mean of the two layers, so each gives twice its part.
    of_averages, of_sums = np.split(2 * slopes, [len(DECAYS) * traits.features])
    recent.set_slopes(of_averages, 2 * intercept)
    running = RunningSums(traits.features, traits.outputs)
    running.set_slopes(of_sums)
    return [recent, running]
