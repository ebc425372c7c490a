"""Reads labelled signals in the forms in which people bring them."""

import warnings

import numpy as np
from sklearn.utils import check_array

from keras_seq._core.arrays import as_array
from keras_seq._core.types import ArrayLike

# Padding to the longest signal may make the array this many times the size of the values given, or this many bytes.
MAX_PADDING, _FREE_BYTES = 100, 1 << 30


def as_signals(name: str, value: ArrayLike, channels_first: bool = False, keep_float64: bool = False) -> np.ndarray:
    """float32 `(examples, time, channels)`, from that, from `(examples, time)` or from a list of unequal signals.

    NaN follows the end of a shorter signal. An array that is already in this form is not copied. With
    `keep_float64`, values that may have more digits than float32 become float64.
    """
    is_list = isinstance(value, list | tuple) or (getattr(value, "ndim", 0) == 1 and value.dtype == object)
    if is_list and len(value) and all(np.ndim(signal) for signal in value):
        places = (f"Signal {i} of `{name}`" for i in range(len(value)))
        x = _padded(name, [_signal(place, each, channels_first) for place, each in zip(places, value, strict=True)])
    else:
        x = _numbers(name, value)
        if x.ndim not in (2, 3) or 0 in x.shape:
            raise ValueError(
                f"`{name}` must be (examples, time), (examples, time, channels) or a list of signals. Received: shape "
                f"{x.shape}. Reshape your data: one signal is `{name}[None]`."
            )
        x = x[..., None] if x.ndim == 2 else x.swapaxes(1, 2) if channels_first else x
    largest = np.finfo("float32").max
    if (is_too_large := (x > largest) | (x < -largest)).any():
        signal, step, channel = np.unravel_index(np.argmax(is_too_large), x.shape)
        raise ValueError(
            f"`{name}` must be finite, or NaN where missing. Signal {signal} holds infinity, or a value too large for "
            f"float32, at step {step} of channel {channel}."
        )
    return x if keep_float64 else x.astype("float32", copy=False)


def lengths_of(x: np.ndarray) -> np.ndarray:
    """Each signal's number of steps without its trailing all-NaN ones, which is 0 if it has no other."""
    present = ~np.isnan(x).all(axis=2)
    return np.where(present.any(axis=1), x.shape[1] - np.argmax(present[:, ::-1], axis=1), 0)


def is_too_ragged(lengths: list[int], channels: int = 1) -> bool:
    """Whether padding signals to the longest would take far more memory than they do."""
    return len(lengths) * max(lengths) > max(MAX_PADDING * sum(lengths), _FREE_BYTES // (4 * channels))


def looks_channels_first(time: int, channels: int) -> bool:
    return channels >= 16 and channels > 2 * time


def warn_if_channels_first(time: int, channels: int, remedy: str, stacklevel: int) -> None:
    if looks_channels_first(time, channels):
        warnings.warn(
            f"The signals have {time} steps and {channels} channels, so they may be channels-first, as "
            f"(examples, channels, time). {remedy}",
            stacklevel=stacklevel + 1,
        )


def _numbers(name: str, value: ArrayLike) -> np.ndarray:
    if hasattr(value, "detach"):
        value = as_array(value)
    is_table = getattr(value, "ndim", 0) == 2 and np.shape(value)[0] > 0
    dtype = getattr(value, "dtype", None)
    fits_float32 = isinstance(dtype, np.dtype) and np.can_cast(dtype, "float32")
    with np.errstate(over="ignore"):
        return check_array(
            value,
            dtype="float32" if fits_float32 else "float64",
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=int(is_table),
            input_name=name,
        )


def _signal(place: str, value: ArrayLike, channels_first: bool) -> np.ndarray:
    try:
        signal = _numbers("signal", value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place} must hold numbers alone: {error}") from None
    if signal.ndim > 2:
        raise ValueError(f"{place} must have one axis or two. Received: shape {signal.shape}")
    return signal[:, None] if signal.ndim == 1 else signal.T if channels_first else signal


def _padded(name: str, signals: list[np.ndarray]) -> np.ndarray:
    lengths, channels = [max(1, len(signal)) for signal in signals], max(1, signals[0].shape[1])
    if is_too_ragged(lengths, channels):
        raise ValueError(
            f"Signal {np.argmax(lengths)} of `{name}` has {max(lengths)} steps, and padding every signal to that "
            f"length would make the data over {MAX_PADDING} times as large. Cut it into pieces."
        )
    x = np.full((len(signals), max(lengths), channels), np.nan, np.result_type(*{each.dtype for each in signals}))
    for i, signal in enumerate(signals):
        if signal.shape[1] != channels:
            raise ValueError(
                f"Signal {i} of `{name}` has {signal.shape[1]} channels, but signal 0 has {channels}. Check which "
                "axis is time."
            )
        x[i, : len(signal)] = signal
    return x
