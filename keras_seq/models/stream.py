"""Predicts one recording a few frames at a time."""

import keras
import numpy as np

from keras_seq._core.types import ArrayLike, Config
from keras_seq.models._base.steps import Step

# The most frames in one call of the network. It bounds the memory that a long push needs.
CHUNK = 4096


class Stream:
    """Predicts one recording as it arrives. A model's `stream` method makes it.

    A pickle of it holds the model in the `.keras` format and the state, so a restarted service carries on.

    Args:
        model: The model, which gives the sizes and the delay.
        step: Runs its network on the next frames.
        weights: The weights that `step` uses, for a pickle.
    """

    def __init__(self, model: keras.Model, step: Step, weights: list[np.ndarray] | None = None) -> None:
        self._model = model
        self._step = step
        self._weights = weights
        self._reset()

    def _reset(self) -> None:
        self._state = np.zeros(self._model.state_size(), "float32")
        # Outputs lag by `delay`, so the first ones belong to no frame.
        self._outputs_to_skip = self._model.delay
        self._last_frame: np.ndarray | None = None
        # All-NaN frames are held back until it is known whether they are a gap or padding.
        self._num_blank = 0

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Takes `(time, input_dim)` frames, or one frame, and returns the outputs that are now known.

        Outputs lag by `delay` frames, so the first pushes may return fewer than they were given.
        """
        frames = self._checked_frames(frames)
        end = _length_without_padding(frames)
        if end == 0:
            self._num_blank += len(frames)
            return self._no_outputs()

        gap = self._repeated(np.nan, self._num_blank)
        self._num_blank = len(frames) - end
        self._last_frame = frames[end - 1].copy()
        return self._run(gap, frames[:end])

    def flush(self) -> np.ndarray:
        """Returns the outputs that remain, and readies the stream for another recording."""
        is_empty = self._last_frame is None and self._num_blank == 0
        if is_empty:
            outputs = self._no_outputs()
        else:
            # As in the model's `call`, the last frame stands in for padding and for the look-ahead past the end.
            filler = np.nan if self._last_frame is None else self._last_frame
            outputs = self._run(self._repeated(filler, self._num_blank + self._model.delay))
        self._reset()
        return outputs

    def whole(self, frames: np.ndarray) -> np.ndarray:
        """Predicts a whole recording. It equals `push` and then `flush`, without the copy that would join the two."""
        self._reset()
        if len(frames) == 0:
            return self._no_outputs()
        end = max(1, _length_without_padding(frames))
        num_padding = len(frames) - end
        tail = self._repeated(frames[end - 1], num_padding + self._model.delay)
        pieces = [frames[:end], tail]
        if end + len(tail) <= CHUNK:
            pieces = [np.concatenate(pieces)]  # A second call of the network would cost more than this copy.
        outputs = self._run(*pieces)
        self._reset()
        return outputs

    def get_state(self) -> Config:
        """Where the stream is in its recording, as numbers and arrays."""
        return {
            "state": self._state,
            "early": self._outputs_to_skip,
            "last": self._last_frame,
            "blank": self._num_blank,
        }

    def set_state(self, state: Config) -> None:
        """Carries on from where `get_state` was called."""
        self._state = state["state"]
        self._outputs_to_skip = state["early"]
        self._last_frame = state["last"]
        self._num_blank = state["blank"]

    def __getstate__(self) -> Config:
        return {"model": self._model, "weights": self._weights, **self.get_state()}

    def __setstate__(self, state: Config) -> None:
        # The model may have trained on since the stream was made, and the same pickle may hold it for others too.
        model = state["model"].from_config(state["model"].get_config())
        model.set_weights(state["weights"])
        vars(self).update(vars(model.stream()))
        self.set_state(state)

    def _checked_frames(self, frames: ArrayLike) -> np.ndarray:
        """`(time, input_dim)` frames. A flat array is one frame, unless the model has only one feature."""
        num_features = self._model.input_dim
        frames = np.asarray(frames)
        if frames.ndim == 1:
            frames = frames[:, None] if num_features == 1 else frames[None]
        if frames.ndim != 2 or frames.shape[1] != num_features:
            raise ValueError(f"`frames` must have the shape (time, {num_features}). Received: shape {frames.shape}")
        return frames

    def _repeated(self, frame: np.ndarray | float, count: int) -> np.ndarray:
        return np.broadcast_to(frame, (count, self._model.input_dim))

    def _no_outputs(self) -> np.ndarray:
        return np.empty((0, self._model.output_dim), "float32")

    def _run(self, *pieces: np.ndarray) -> np.ndarray:
        """Runs the network on each piece in turn, and returns the outputs that belong to a frame."""
        num_frames = sum(map(len, pieces))
        num_outputs = max(0, num_frames - self._outputs_to_skip)
        result = np.empty((num_outputs, self._model.output_dim), "float32")
        filled = 0
        for piece in pieces:
            for start in range(0, len(piece), CHUNK):
                chunk = piece[start : start + CHUNK].astype("float32")
                outputs, self._state = self._step(chunk, self._state)
                kept = outputs[self._outputs_to_skip :]
                self._outputs_to_skip -= len(outputs) - len(kept)
                result[filled : filled + len(kept)] = kept
                filled += len(kept)
        return result


def _length_without_padding(frames: np.ndarray) -> int:
    """The number of frames before any trailing all-NaN ones. It searches from the end, a chunk at a time."""
    for end in range(len(frames), 0, -CHUNK):
        start = max(0, end - CHUNK)
        is_blank = np.isnan(frames[start:end]).all(axis=1)
        real_frames = np.flatnonzero(~is_blank)
        if len(real_frames):
            return start + int(real_frames[-1]) + 1
    return 0
