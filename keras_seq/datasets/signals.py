"""Signals whose class is their frequency."""

import numpy as np

from keras_seq._core import checks

# In cycles a step.
_LOWEST_FREQUENCY = 0.04
_HIGHEST_FREQUENCY = 0.2
_LEAST_AMPLITUDE = 0.5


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
    num_examples = checks.integer("num_examples", num_examples)
    length = checks.integer("length", length)
    channels = checks.integer("channels", channels)
    num_classes = checks.integer("num_classes", num_classes, 2)
    noise = checks.number("noise", noise)

    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(num_examples) % num_classes)
    frequencies = np.linspace(_LOWEST_FREQUENCY, _HIGHEST_FREQUENCY, num_classes)
    cycles = frequencies[labels, None, None] * np.arange(length)[:, None]
    phases = rng.random((num_examples, 1, channels))
    amplitudes = _LEAST_AMPLITUDE + rng.random((num_examples, 1, channels))
    signals = amplitudes * np.sin(2 * np.pi * (cycles + phases))
    signals += rng.normal(0, noise, signals.shape)
    return signals.astype("float32"), labels.astype("int32")
