"""A prediction for one recording, a few frames at a time."""

import keras
import numpy as np

from keras_seq._core.types import ArrayLike, Config
from keras_seq.models._base.steps import Step

# Frames in one call of the network, which bounds the memory that a long push needs.
CHUNK = 4096


class Stream:
    """Predicts one recording as it arrives. A model's `stream` method makes it.

    A pickle of it holds the model in the `.keras` format and the state, so a restarted service carries on.
    """

    def __init__(self, model: keras.Model, step: Step, weights: list[np.ndarray] | None = None) -> None:
        self._model = model
        self._step = step
        self._weights = weights
        self._reset()

    def _reset(self) -> None:
        self._state = np.zeros(self._model.state_size(), "float32")
        self._early = self._model.delay  # Outputs that belong to no frame, because they come before the first.
        self._last: np.ndarray | None = None
        self._blank = 0  # All-NaN frames, held back until it is known whether they are a gap or padding.

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Takes `(time, input_dim)` frames, or one frame, and returns the outputs that are now known.

        Outputs lag by `delay` frames, so the first pushes may return fewer than they were given.
        """
        features = self._model.input_dim
        frames = np.asarray(frames)
        if frames.ndim == 1:
            frames = frames[:, None] if features == 1 else frames[None]
        if frames.ndim != 2 or frames.shape[1] != features:
            raise ValueError(f"`frames` must have the shape (time, {features}). Received: shape {frames.shape}")
        end = _without_padding(frames)
        if end == 0:
            self._blank += len(frames)
            return self._run()
        gap = self._repeated(np.nan, self._blank)
        self._blank = len(frames) - end
        self._last = frames[end - 1].copy()
        return self._run(gap, frames[:end])

    def flush(self) -> np.ndarray:
        """Returns the outputs that remain, and readies the stream for another recording."""
        if self._last is not None:
            outputs = self._run(self._repeated(self._last, self._blank + self._model.delay))
        elif self._blank:
            outputs = self._run(self._repeated(np.nan, self._blank + self._model.delay))
        else:
            outputs = self._run()
        self._reset()
        return outputs

    def whole(self, frames: np.ndarray) -> np.ndarray:
        """What `push` and `flush` give for a whole recording, in one array, with no copy to join them."""
        self._reset()
        if not len(frames):
            return self._run()
        end = max(1, _without_padding(frames))
        outputs = self._run(frames[:end], self._repeated(frames[end - 1], len(frames) - end + self._model.delay))
        self._reset()
        return outputs

    def get_state(self) -> Config:
        """Where the stream is in its recording, as numbers and arrays."""
        return {"state": self._state, "early": self._early, "last": self._last, "blank": self._blank}

    def set_state(self, state: Config) -> None:
        self._state = state["state"]
        self._early = state["early"]
        self._last = state["last"]
        self._blank = state["blank"]

    def __getstate__(self) -> Config:
        return {"model": self._model, "weights": self._weights, **self.get_state()}

    def __setstate__(self, state: Config) -> None:
        # The model may have trained on since the stream was made, and the same pickle may hold it for others too.
        model = state["model"].from_config(state["model"].get_config())
        model.set_weights(state["weights"])
        vars(self).update(vars(model.stream()))
        self.set_state(state)

    def _repeated(self, frame: np.ndarray | float, count: int) -> np.ndarray:
        return np.broadcast_to(frame, (count, self._model.input_dim))

    def _run(self, *parts: np.ndarray) -> np.ndarray:
        count = max(0, sum(map(len, parts)) - self._early)
        result = np.empty((count, self._model.output_dim), "float32")
        filled = 0
        for part in parts:
            for start in range(0, len(part), CHUNK):
                outputs, self._state = self._step(part[start : start + CHUNK].astype("float32"), self._state)
                kept = outputs[self._early :]
                self._early -= len(outputs) - len(kept)
                result[filled : filled + len(kept)] = kept
                filled += len(kept)
        return result


def _without_padding(frames: np.ndarray) -> int:
    """The number of frames before any trailing all-NaN ones."""
    for end in range(len(frames), 0, -CHUNK):
        start = max(0, end - CHUNK)
        real = np.flatnonzero(~np.isnan(frames[start:end]).all(axis=1))
        if len(real):
            return start + int(real[-1]) + 1
    return 0
