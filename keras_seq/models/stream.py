"""DelayedLSTM's prediction, a few frames at a time."""

from collections.abc import Callable

import keras
import numpy as np
from scipy import special

from keras_seq._core.types import ArrayLike, Nest

# Frames in one call of the network, which bounds the memory that a long push needs.
CHUNK = 4096

#: `(frames, state or None) -> (outputs, state)`, with no shifting.
Step = Callable[[np.ndarray, Nest], tuple[np.ndarray, Nest]]


class Stream:
    """Predicts one recording as it arrives. `DelayedLSTM.stream` makes it."""

    def __init__(self, step: Step, input_dim: int, output_dim: int, delay: int) -> None:
        self._step, self._input_dim, self._output_dim, self._delay = step, input_dim, output_dim, delay
        self._reset()

    def _reset(self) -> None:
        self._state: Nest = None
        self._early = self._delay  # Outputs that belong to no frame, because they come before the first.
        self._last: np.ndarray | None = None
        self._blank = 0  # All-NaN frames, held back until it is known whether they are a gap or padding.

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Takes `(time, input_dim)` frames, or one frame, and returns the outputs that are now known.

        Outputs lag by `delay` frames, so the first pushes may return fewer than they were given.
        """
        frames = np.asarray(frames)
        if frames.ndim == 1:
            frames = frames[:, None] if self._input_dim == 1 else frames[None]
        if frames.ndim != 2 or frames.shape[1] != self._input_dim:
            raise ValueError(f"`frames` must have the shape (time, {self._input_dim}). Received: shape {frames.shape}")
        end = _without_padding(frames)
        if end == 0:
            self._blank += len(frames)
            return self._run()
        gap = np.broadcast_to(np.float32(np.nan), (self._blank, self._input_dim))
        self._blank, self._last = len(frames) - end, frames[end - 1].copy()
        return self._run(gap, frames[:end])

    def flush(self) -> np.ndarray:
        """Returns the outputs that remain, and readies the stream for another recording."""
        count = self._blank + self._delay if self._blank or self._last is not None else 0
        outputs = self._run(np.broadcast_to(np.nan if self._last is None else self._last, (count, self._input_dim)))
        self._reset()
        return outputs

    def _run(self, *parts: np.ndarray) -> np.ndarray:
        result = np.empty((max(0, sum(map(len, parts)) - self._early), self._output_dim), "float32")
        filled = 0
        for part in parts:
            for start in range(0, len(part), CHUNK):
                outputs, self._state = self._step(part[start : start + CHUNK].astype("float32"), self._state)
                dropped = min(self._early, len(outputs))
                result[filled : filled + len(outputs) - dropped] = outputs[dropped:]
                self._early, filled = self._early - dropped, filled + len(outputs) - dropped
        return result


def whole(step: Step, frames: np.ndarray, output_dim: int, delay: int) -> np.ndarray:
    """What a stream's `push` and `flush` give for a recording, in one array, with no copy to join them."""
    stream, end = Stream(step, frames.shape[1], output_dim, delay), max(1, _without_padding(frames))
    if not len(frames):
        return stream.flush()
    return stream._run(frames[:end], np.broadcast_to(frames[end - 1], (len(frames) - end + delay, frames.shape[1])))


def _without_padding(frames: np.ndarray) -> int:
    """The number of frames before any trailing all-NaN ones."""
    for end in range(len(frames), 0, -CHUNK):
        start = max(0, end - CHUNK)
        real = np.flatnonzero(~np.isnan(frames[start:end]).all(axis=1))
        if len(real):
            return start + int(real[-1]) + 1
    return 0


def copy_of(dense: keras.layers.Dense) -> Callable[[np.ndarray], np.ndarray]:
    """The layer as it is now. One that is quantised rounds its inputs too, in a way that only Keras knows."""
    if dense.quantization_mode is None:
        kernel, bias = (np.array(keras.ops.convert_to_numpy(weight)) for weight in (dense.kernel, dense.bias))
        return lambda x: x @ kernel + bias
    twin = dense.from_config(dense.get_config())
    twin.build_from_config(dense.get_build_config())
    twin.set_weights(dense.get_weights())
    return lambda x: keras.ops.convert_to_numpy(twin(x))


def numpy_step(
    softmax: bool,
    inputs: list[np.ndarray],
    lstms: list[list[np.ndarray]],
    head: Callable[[np.ndarray], np.ndarray],
    targets: list[np.ndarray],
) -> Step:
    """The network in NumPy, from its layers' weights. For one frame, a backend's call costs more than the sums."""

    def step(frames: np.ndarray, state: Nest) -> tuple[np.ndarray, Nest]:
        x = (frames - inputs[0]) / inputs[1]
        x[np.isnan(x)] = 0
        new_state = []
        for (kernel, recurrent, bias), old in zip(lstms, state or [None] * len(lstms), strict=True):
            units = len(recurrent)
            h, c = np.zeros((2, units), x.dtype) if old is None else old
            projected, x = x @ kernel + bias, np.empty((len(x), units), x.dtype)
            for t, z in enumerate(projected):
                z += h @ recurrent
                gates = 0.5 * np.tanh(0.5 * z) + 0.5
                c = gates[units : 2 * units] * c + gates[:units] * np.tanh(z[2 * units : 3 * units])
                x[t] = h = gates[3 * units :] * np.tanh(c)
            new_state.append((h, c))
        outputs = head(x) * targets[1] + targets[0]
        return special.softmax(outputs, axis=1) if softmax else outputs, new_state

    return step
