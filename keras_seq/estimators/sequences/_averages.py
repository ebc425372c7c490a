"""A linear model on moving averages of the inputs, as a layer and as a ridge regression.

With few frames and noisy targets it is hard to beat.
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import linalg, signal

from keras_seq._core.types import Config, Tensor
from keras_seq.models._base.steps import Step

#: The share of each average that is left after a frame.
DECAYS = np.array([0.0, 0.6, 0.9])

_PENALTIES = np.logspace(-4, 2, 13)
# After 2**8 frames, 2e-12 of the slowest average is left.
_DOUBLINGS = 8


@keras.saving.register_keras_serializable("keras_seq")
class MovingAverages(keras.Layer):
    """Projects each frame once for each of `DECAYS`, and adds up the exponential moving averages of those.

    The state is the latest averages.
    """

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": keras.config.floatx()})
        self.features = features
        self.outputs = outputs
        self.kernel = self.add_weight((features, len(DECAYS) * outputs), "zeros", name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        self.built = True

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor]:
        decays = np.repeat(DECAYS, self.outputs).astype("float32")
        sums = ops.multiply(ops.matmul(x, self.kernel), 1 - decays)
        if state is not None:
            sums = ops.concatenate([state[:, None], sums], axis=1)
        # Each round doubles the frames that a sum reaches back over, with no loop over time.
        for lag in 2 ** np.arange(_DOUBLINGS):
            earlier = ops.pad(sums, [[0, 0], [int(lag), 0], [0, 0]])[:, : -int(lag)]
            sums = sums + ops.multiply(earlier, decays ** int(lag))
        if state is not None:
            sums = sums[:, 1:]
        by_decay = [sums[..., i * self.outputs : (i + 1) * self.outputs] for i in range(len(DECAYS))]
        return sum(by_decay) + self.bias, sums[:, -1]

    def state_size(self) -> int:
        return len(DECAYS) * self.outputs

    def numpy_step(self) -> Step:
        kernel, bias = (np.array(weight) for weight in self.get_weights())

        def step(x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            projections = np.split(x @ kernel, len(DECAYS), axis=1)
            latest = state.reshape(len(DECAYS), 1, -1)
            averages = [
                signal.lfilter([1 - decay], [1, -decay], values, axis=0, zi=decay * before)[0]
                for decay, values, before in zip(DECAYS, projections, latest, strict=True)
            ]
            return sum(averages) + bias, np.concatenate([each[-1] for each in averages])

        return step

    def get_config(self) -> Config:
        return {**super().get_config(), "features": self.features, "outputs": self.outputs}

    def set_slopes(self, slopes: np.ndarray, intercept: np.ndarray) -> None:
        """`slopes` has a row for each column of `averages`."""
        self.set_weights([np.concatenate(np.split(slopes, len(DECAYS)), axis=1), intercept])


def averages(recordings: list[np.ndarray]) -> np.ndarray:
    """`(frames, decays * features)`. Each recording starts from zeros."""
    by_decay = [[signal.lfilter([1 - decay], [1, -decay], each, axis=0) for each in recordings] for decay in DECAYS]
    return np.concatenate([np.concatenate(parts) for parts in by_decay], axis=1)


def fit_ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A ridge regression for each column of the mask `held`, on the other rows. A target that is NaN has no weight.

    Returns:
        `(folds, features, outputs)` slopes and `(folds, outputs)` intercepts.
    """
    slopes = np.zeros((held.shape[1], x.shape[1], y.shape[1]))
    intercepts = np.zeros((held.shape[1], y.shape[1]))
    # Outputs that are known in the same frames share one solution.
    patterns, numbers = np.unique(~np.isnan(y), axis=1, return_inverse=True)
    for number, rows in enumerate(patterns.T):
        outputs = numbers.ravel() == number
        if rows.any():
            found = _fit_complete(x[rows], y[rows][:, outputs], weights[rows], held[rows])
            slopes[..., outputs], intercepts[:, outputs] = found
    return slopes, intercepts


def _fit_complete(x: np.ndarray, y: np.ndarray, weights: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All folds get the penalty that suits their held-out rows best."""
    errors = np.zeros(len(_PENALTIES))
    solutions = []
    for is_held in held.T:
        if is_held.all():  # A target that is only known where it is held out.
            is_held = ~is_held
        shares = weights * ~is_held / weights[~is_held].sum()
        roots = np.sqrt(shares)[:, None]
        x_mean = shares @ x
        y_mean = shares @ y
        rooted = (x - x_mean) * roots
        values, vectors = linalg.eigh(rooted.T @ rooted)
        cross = vectors.T @ (rooted.T @ ((y - y_mean) * roots))
        unseen = (x[is_held] - x_mean) @ vectors
        for i, penalty in enumerate(_PENALTIES):
            found = unseen @ (cross / (values + penalty)[:, None]) + y_mean
            errors[i] += weights[is_held] @ np.mean((found - y[is_held]) ** 2, axis=1)
        solutions.append((values, vectors, cross, x_mean, y_mean))
    penalty = _PENALTIES[errors.argmin()]
    slopes = []
    intercepts = []
    for values, vectors, cross, x_mean, y_mean in solutions:
        slopes.append(vectors @ (cross / (values + penalty)[:, None]))
        intercepts.append(y_mean - x_mean @ slopes[-1])
    return np.array(slopes), np.array(intercepts)
