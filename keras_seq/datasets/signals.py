"""Signals whose class is their frequency."""

import numpy as np

from keras_seq._core import checks


def make_signals(
    num_examples: int = 1000,
    length: int = 200,
    channels: int = 2,
    num_classes: int = 3,
    *,
    noise: float = 0.5,
    seed: int | None = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Makes noisy sine waves of random phase and amplitude. Only the frequency tells the class.

    Args:
        num_examples: Signals to make, spread evenly over the classes.
        length: Steps in each.
        channels: Waves in each, all of the same frequency.
        num_classes: Frequencies, evenly spaced from 0.04 to 0.2 cycles a step.
        noise: Deviation of the added Gaussian noise. Amplitudes lie between 0.5 and 1.5.
        seed: The same seed gives the same data.

    Returns:
        float32 signals `(num_examples, length, channels)`, and int32 labels.

    Example:

    >>> x, y = make_signals(6, length=50)
    >>> x.shape, sorted(y.tolist())
    ((6, 50, 2), [0, 0, 1, 1, 2, 2])
    """
    shape = (
        checks.integer("num_examples", num_examples),
        checks.integer("length", length),
        checks.integer("channels", channels),
    )
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(num_examples) % checks.integer("num_classes", num_classes, 2))
    cycles = np.linspace(0.04, 0.2, num_classes)[labels, None, None] * np.arange(length)[:, None]
    phase, amplitude = rng.random((2, num_examples, 1, channels))
    waves = (amplitude + 0.5) * np.sin(2 * np.pi * (cycles + phase))
    return (waves + rng.normal(0, checks.number("noise", noise), shape)).astype("float32"), labels.astype("int32")
