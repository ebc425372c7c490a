"""Reads signals from arrays, tables and lists of unequal length."""

import warnings

import numpy as np
from sklearn.utils import check_array

from keras_seq._core.arrays import as_array, with_feature_axis
from keras_seq._core.types import ArrayLike

# Padding to the longest signal may make the array this many times the size of the values given, or this many bytes.
MAX_PADDING = 100
_FREE_BYTES = 1 << 30
_VALUE_BYTES = 4
# Signals with so many channels, and over so many times as many as they have steps, probably have their axes swapped.
_SUSPECT_CHANNELS = 16
_SUSPECT_CHANNELS_PER_STEP = 2


def as_signals(name: str, value: ArrayLike, channels_first: bool = False, keep_float64: bool = False) -> np.ndarray:
    """float32 `(examples, time, channels)`, from that, from `(examples, time)` or from a list of unequal signals.

    NaN follows the end of a shorter signal. An array that is already in this form is not copied. With
    `keep_float64`, values that may have more digits than float32 become float64.
    """
    if _is_list_of_signals(value):
        signals = [_one_signal(f"Signal {i} of `{name}`", each, channels_first) for i, each in enumerate(value)]
        x = _padded(name, signals)
    else:
        x = _equal_signals(name, value, channels_first)
    _check_fits_float32(name, x)
    if keep_float64:
        return x
    return x.astype("float32", copy=False)


def lengths_of(x: np.ndarray) -> np.ndarray:
    """Each signal's number of steps without its trailing all-NaN ones, which is 0 if it has no other."""
    is_present = ~np.isnan(x).all(axis=2)
    trailing_missing = np.argmax(is_present[:, ::-1], axis=1)
    return np.where(is_present.any(axis=1), x.shape[1] - trailing_missing, 0)


def is_too_ragged(lengths: list[int], channels: int = 1) -> bool:
    """Whether padding signals to the longest would take far more memory than they do."""
    padded_steps = len(lengths) * max(lengths)
    free_steps = _FREE_BYTES // (_VALUE_BYTES * channels)
    return padded_steps > max(MAX_PADDING * sum(lengths), free_steps)


def looks_channels_first(time: int, channels: int) -> bool:
    return channels >= _SUSPECT_CHANNELS and channels > _SUSPECT_CHANNELS_PER_STEP * time


def warn_if_channels_first(time: int, channels: int, remedy: str, stacklevel: int) -> None:
    if looks_channels_first(time, channels):
        warnings.warn(
            f"The signals have {time} steps and {channels} channels, so they may be channels-first, as "
            f"(examples, channels, time). {remedy}",
            stacklevel=stacklevel + 1,
        )


def _is_list_of_signals(value: ArrayLike) -> bool:
    """Whether `value` is a list, or an array of objects, whose items are arrays or lists themselves."""
    is_object_array = getattr(value, "ndim", 0) == 1 and value.dtype == object
    if not is_object_array and not isinstance(value, list | tuple):
        return False
    return len(value) > 0 and all(np.ndim(signal) > 0 for signal in value)


def _equal_signals(name: str, value: ArrayLike, channels_first: bool) -> np.ndarray:
    """`(examples, time, channels)`, from one array of two or three axes."""
    x = _as_floats(name, value)
    if x.ndim not in (2, 3) or 0 in x.shape:
        raise ValueError(
            f"`{name}` must be (examples, time), (examples, time, channels) or a list of signals. Received: shape "
            f"{x.shape}. Reshape your data: one signal is `{name}[None]`."
        )
    if x.ndim == 2:
        return x[..., None]
    if channels_first:
        return x.swapaxes(1, 2)
    return x


def _check_fits_float32(name: str, x: np.ndarray) -> None:
    largest = np.finfo("float32").max
    is_too_large = (x > largest) | (x < -largest)
    if is_too_large.any():
        signal, step, channel = np.unravel_index(np.argmax(is_too_large), x.shape)
        raise ValueError(
            f"`{name}` must be finite, or NaN where missing. Signal {signal} holds infinity, or a value too large for "
            f"float32, at step {step} of channel {channel}."
        )


def _as_floats(name: str, value: ArrayLike) -> np.ndarray:
    """Converts with scikit-learn's checks and messages: to float32 if that loses nothing, and else to float64."""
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


def _one_signal(place: str, value: ArrayLike, channels_first: bool) -> np.ndarray:
    """`(time, channels)`. `place` names the signal in an error."""
    try:
        signal = _as_floats("signal", value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place} must hold numbers alone: {error}") from None
    if signal.ndim > 2:
        raise ValueError(f"{place} must have one axis or two. Received: shape {signal.shape}")
    if channels_first and signal.ndim == 2:
        return signal.T
    return with_feature_axis(signal)


def _padded(name: str, signals: list[np.ndarray]) -> np.ndarray:
    """Stacks the signals, with NaN after the end of each shorter one."""
    lengths = [max(1, len(signal)) for signal in signals]
    channels = max(1, signals[0].shape[1])
    if is_too_ragged(lengths, channels):
        raise ValueError(
            f"Signal {np.argmax(lengths)} of `{name}` has {max(lengths)} steps, and padding every signal to that "
            f"length would make the data over {MAX_PADDING} times as large. Cut it into pieces."
        )
    dtype = np.result_type(*{signal.dtype for signal in signals})
    x = np.full((len(signals), max(lengths), channels), np.nan, dtype)
    for i, signal in enumerate(signals):
        if signal.shape[1] != channels:
            raise ValueError(
                f"Signal {i} of `{name}` has {signal.shape[1]} channels, but signal 0 has {channels}. Check which "
                "axis is time."
            )
        x[i, : len(signal)] = signal
    return x
