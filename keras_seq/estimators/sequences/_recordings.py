"""Reads one recording or several, in the forms that users have, and gives predictions the same form."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from keras_seq._core.arrays import as_array
from keras_seq._core.dataframes import as_pandas, groups_in
from keras_seq._core.resampling import TimeStep
from keras_seq._core.sequences import as_sequences, check_finite, in_order_of
from keras_seq._core.types import ArrayLike
from keras_seq.data.long_tables._log import step_of
from keras_seq.estimators._base import columns
from keras_seq.estimators.schema import Column, names_of

_PANDAS = pd.DataFrame | pd.Series


@dataclasses.dataclass(frozen=True)
class Recordings:
    """`X` or `y` as a list, with what is needed to give a result its form.

    Attributes:
        parts: A table or an array for each recording.
        is_one: Whether it came as one recording.
        is_stacked: Whether it came as one `(recordings, time, ...)` array.
        keys: The key of each recording, if they came as a `groupby`.
    """

    parts: list[ArrayLike]
    is_one: bool = False
    is_stacked: bool = False
    keys: list[Hashable] | None = None

    def lengths(self) -> list[int]:
        return [len(part) for part in self.parts]

    def names(self) -> list[Hashable] | None:
        """Returns the names of the columns, if the recordings are tables."""
        if isinstance(self.parts[0], pd.DataFrame):
            return list(self.parts[0].columns)
        return None

    def steps(self) -> list[TimeStep | None]:
        """Returns each recording's time step, or None where it is not known."""
        return [step_of(part) if isinstance(part, _PANDAS) else None for part in self.parts]

    def numbers(self, argument: str, schema: Sequence[Column] | None = None) -> list[np.ndarray]:
        """Returns `(time, features)` arrays. Tables are put in the order of a schema's columns, if these have names."""
        matches_names = schema is not None and names_of(schema) is not None
        parts = []
        for part in self.parts:
            if isinstance(part, pd.DataFrame) and matches_names:
                parts.append(columns.table_values(argument, part, schema))
            elif isinstance(part, _PANDAS):
                parts.append(part)
            else:
                parts.append(_numeric(part))
        arrays = as_sequences(argument, parts)
        check_finite(argument, arrays, allow_nan=True)
        return arrays

    def like(self, outputs: list[np.ndarray], names: list[Hashable] | None) -> ArrayLike:
        """Gives the parts' outputs the form that the parts had. A table's output gets its index, and these `names`."""
        return self.joined([_labelled(output, part, names) for output, part in zip(outputs, self.parts, strict=True)])

    def joined(self, outputs: list[ArrayLike]) -> ArrayLike:
        """Returns the parts' outputs alone, stacked or in a list, as the parts came."""
        if self.is_one:
            return outputs[0]
        if self.is_stacked:
            return np.stack(outputs)
        return outputs


def _numeric(part: ArrayLike) -> np.ndarray:
    array = as_array(part)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as two features.")
    if array.dtype == object:
        return array.astype("float64")
    return array


def _labelled(output: np.ndarray, part: ArrayLike, names: list[Hashable] | None) -> ArrayLike:
    """Gives an output the index of its recording, if that has one."""
    if not isinstance(part, _PANDAS):
        return output
    if output.ndim == 1:
        return pd.Series(output, part.index, name=names[0] if names else None)
    return pd.DataFrame(output, part.index, names)


def as_table(frames: ArrayLike) -> ArrayLike:
    """Converts a dict of columns, a row as a dict or named tuple, or a list of such rows, to a DataFrame."""
    if isinstance(frames, Mapping):
        return pd.DataFrame({name: np.atleast_1d(values) for name, values in frames.items()})
    if hasattr(frames, "_asdict"):
        return pd.DataFrame([frames])
    is_list = isinstance(frames, list) and len(frames) > 0
    if is_list and (isinstance(frames[0], Mapping) or hasattr(frames[0], "_asdict")):
        return pd.DataFrame(frames)
    return as_pandas(frames)


def inputs_of(argument: str, X: ArrayLike) -> Recordings:
    """Reads `X` as recordings, and refuses one that is sparse or empty."""
    if sparse.issparse(X):
        raise TypeError(f"`{argument}` must be dense. Sparse data is not supported: call its `toarray()`.")
    found = _recordings_in(argument, as_table(X))
    if not sum(found.lengths()):
        raise ValueError(f"`{argument}` must hold at least one frame. Received none.")
    if np.shape(found.parts[0])[1:] == (0,):
        raise ValueError(
            f"Found array with 0 feature(s) (shape={np.shape(found.parts[0])}) while a minimum of 1 is required."
        )
    return found


def _recordings_in(argument: str, X: ArrayLike) -> Recordings:
    """Finds out which of the accepted forms `X` has."""
    if isinstance(X, _PANDAS):
        return Recordings([X], is_one=True)
    groups = groups_in(X)
    if groups is not None:
        return Recordings(list(groups.values()), keys=list(groups))
    if isinstance(X, list | tuple) and X:
        first = as_pandas(X[0])
        # A list of lists of numbers is one recording, as it is one table elsewhere.
        is_flat_array = hasattr(first, "shape") and np.ndim(first) == 1
        if np.ndim(first) > 1 or is_flat_array:
            return Recordings([as_pandas(part) for part in X])
    origin = getattr(X, "origin", None)
    if origin is not None:
        return Recordings([pd.DataFrame(window, columns=list(origin.columns)) for window in X], is_stacked=True)
    array = as_array(X)
    is_ragged = array.dtype == object and array.ndim == 1 and len(array) > 0 and np.ndim(array[0]) > 0
    if is_ragged:
        return Recordings(list(array))
    if array.ndim == 3:
        return Recordings(list(array), is_stacked=True)
    if array.ndim in (1, 2):
        return Recordings([array], is_one=True)
    raise ValueError(f"`{argument}` must be (time, features), or a list of those. Received: shape {array.shape}")


def aligned(argument: str, value: ArrayLike, inputs: Recordings, may_be_whole: bool = False) -> Recordings:
    """Splits targets, weights or groups like `inputs`. With `may_be_whole`, one value may stand for a recording."""
    lengths = inputs.lengths()
    parts = _parts_beside(argument, as_pandas(value), inputs)
    if len(parts) != len(lengths):
        raise ValueError(
            f"`{argument}` must have an entry for each of the {len(lengths)} recordings. Received: {len(parts)}"
        )
    for i, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        if may_be_whole and np.ndim(part) == 0:
            parts[i] = np.full(length, part)
        elif np.shape(part)[:1] != (length,):
            place = "" if inputs.is_one else f" of recording {i}"
            found = "a single value. For one label a signal, use SignalClassifier"
            if np.ndim(part):
                found = str(len(part))
            raise ValueError(
                f"`{argument}` must have the length of the inputs{place}, {length} frames. Received: {found}"
            )
    return dataclasses.replace(inputs, parts=parts)


def _parts_beside(argument: str, value: ArrayLike, inputs: Recordings) -> list[ArrayLike]:
    """Returns the entry of `value` for each recording of `inputs`, unchecked."""
    groups = groups_in(value)
    if groups is not None:
        return in_order_of(argument, groups, inputs.keys)
    if inputs.is_one:
        return [value if isinstance(value, _PANDAS) else _keeping_gaps(value)]
    has_unique_index = isinstance(value, pd.Series) and value.index.is_unique
    if has_unique_index and inputs.keys and set(value.index) == set(inputs.keys):
        return list(value.loc[inputs.keys])
    if not np.iterable(value) or isinstance(value, pd.DataFrame):
        return [value]
    return [_keeping_gaps(part) if isinstance(part, list | tuple) else as_pandas(part) for part in value]


def _keeping_gaps(value: ArrayLike) -> np.ndarray:
    """Converts to an array. NumPy alone would turn the NaN in a list of words into the word "nan"."""
    has_words = isinstance(value, list | tuple) and any(isinstance(each, str) for each in value)
    if has_words and pd.isna(list(value)).any():
        return np.asarray(value, object)
    return as_array(value)
