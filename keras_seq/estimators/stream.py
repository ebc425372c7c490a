"""An estimator's prediction for one recording, a few frames at a time."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from keras_seq._core.resampling import step_ratio
from keras_seq._core.types import ArrayLike, Config
from keras_seq.data.long_tables._log import step_of
from keras_seq.estimators._base import columns, training
from keras_seq.estimators.schema import warn_of_surprises

# New frames are compared with those of training this many at a time.
_FRAMES_TO_COMPARE = 100


class EstimatorStream:
    """Predicts one recording as it arrives. The results of `push` and `flush`, joined, are those for the whole.

    An estimator's `stream` method makes it. A pickle of it holds the estimator and the state, so a restarted service
    carries on.
    """

    def __init__(self, estimator: Any, probabilities: bool = False) -> None:
        self._estimator = copy.copy(estimator)  # The user's may be fitted again.
        self._probabilities = probabilities
        self._inner = estimator._centred_model().stream()
        self._uncompared: list[np.ndarray] = []
        self._has_warned = False

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Takes some frames, or one, and returns the results that are now known. They lag by the delay.

        A table, a dict, a named tuple and a row of a DataFrame are matched by name.
        """
        values = self._estimator._pushed_values(frames)
        self._check_step(frames)
        self._compare(values)
        centred = columns.centred(values, self._estimator.schema_.columns)
        with training.one_thread_at_a_time():
            return self._results(self._inner.push(centred))

    def flush(self) -> np.ndarray:
        """Returns the results that remain, and readies the stream for another recording."""
        with training.one_thread_at_a_time():
            return self._results(self._inner.flush())

    def _check_step(self, frames: ArrayLike) -> None:
        """Refuses frames at another rate than the training data's, since a stream cannot resample."""
        step = self._estimator.schema_.step
        has_step = isinstance(frames, pd.DataFrame) and "step" in frames.attrs
        if has_step and step_ratio(step_of(frames), step) != 1:
            raise ValueError(
                f"A stream takes frames at the training's time step, {step}. Received: {step_of(frames)}. Pass "
                "that `step` to `recordings_from_table`."
            )

    def _results(self, outputs: np.ndarray) -> np.ndarray:
        if self._probabilities:
            return self._estimator._probabilities(outputs)
        return self._estimator._predictions(outputs)

    def _compare(self, values: np.ndarray) -> None:
        """Collects frames, and warns once if they look unlike the training data."""
        if self._has_warned:
            return
        self._uncompared.append(values.copy())
        if sum(map(len, self._uncompared)) >= _FRAMES_TO_COMPARE:
            recent = np.concatenate(self._uncompared)
            self._uncompared = []
            self._has_warned = warn_of_surprises("frames", self._estimator.schema_.columns, recent)

    def __getstate__(self) -> Config:
        return {"estimator": self._estimator, "probabilities": self._probabilities, "place": self._inner.get_state()}

    def __setstate__(self, state: Config) -> None:
        fresh = EstimatorStream(state["estimator"], state["probabilities"])
        vars(self).update(vars(fresh))
        self._inner.set_state(state["place"])
