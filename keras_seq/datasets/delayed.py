"""Recordings whose targets depend on input that is yet to come."""

import numpy as np

from keras_seq._core import checks


def make_delayed_sequences(
    num_sequences: int = 20,
    length: int = 500,
    input_dim: int = 3,
    output_dim: int = 2,
    delay: int = 10,
    *,
    noise: float = 0.0,
    seed: int | None = 0,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Makes white-noise inputs, and targets `tanh(inputs[t + delay] @ mixing)`.

    Past its end, an input repeats its last frame. A model that sees less than `delay` frames ahead can do no better
    than predict 0.

    Args:
        num_sequences: Recordings to make.
        length: Frames in the longest possible. Each has between half of this and all of it.
        input_dim, output_dim: Features of inputs and targets.
        delay: How far ahead the input lies that a target depends on.
        noise: Deviation of Gaussian noise added to the targets.
        seed: The same seed gives the same data.

    Returns:
        Two lists of float32 `(time, features)` arrays: inputs and targets.

    Example:

    >>> inputs, targets = make_delayed_sequences(2)
    >>> len(inputs[0]) == len(targets[0]), targets[0].shape[1]
    (True, 2)
    """
    num_sequences = checks.integer("num_sequences", num_sequences)
    length = checks.integer("length", length)
    input_dim = checks.integer("input_dim", input_dim)
    output_dim = checks.integer("output_dim", output_dim)
    delay = checks.integer("delay", delay, 0)
    noise = checks.number("noise", noise)

    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(input_dim, output_dim))
    mixing /= np.linalg.norm(mixing, axis=0)
    shortest = (length + 1) // 2
    inputs = []
    targets = []
    for _ in range(num_sequences):
        frames = int(rng.integers(shortest, length + 1))
        x = rng.standard_normal((frames, input_dim), "float32")
        frames_ahead = np.minimum(np.arange(frames) + delay, frames - 1)
        y = np.tanh(x[frames_ahead] @ mixing)
        y += rng.normal(0, noise, y.shape)
        inputs.append(x)
        targets.append(y.astype("float32"))
    return inputs, targets
