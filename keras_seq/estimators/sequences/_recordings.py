"""Reads one recording or several, in the forms that users have, and gives predictions the same form."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse

from keras_seq._core.sequences import as_sequences, check_finite, tables_in
from keras_seq._core.types import ArrayLike


@dataclasses.dataclass(frozen=True)
class Recordings:
    """`X` or `y` as a list, with what is needed to give a result its form."""

    parts: list[ArrayLike]
    #: `"one"`, `"list"` or `"array"`, which is `(recordings, time, ...)`.
    form: str

    def lengths(self) -> list[int]:
        return [len(part) for part in self.parts]

    def columns(self) -> list[object] | None:
        return list(self.parts[0].columns) if isinstance(self.parts[0], pd.DataFrame) else None

    def numbers(self, name: str, columns: list[object] | None = None) -> list[np.ndarray]:
        """`(time, features)` arrays. With `columns`, a DataFrame must have those, and is put in their order."""
        parts = self.parts
        if columns is not None and (own := self.columns()) is not None and own != columns:
            if missing := [column for column in columns if column not in own]:
                raise ValueError(f"`{name}` must have the columns that `fit` saw, {columns}. It lacks {missing}.")
            parts = [part[columns] for part in parts]
        arrays = as_sequences(
            name, [part if isinstance(part, pd.DataFrame | pd.Series) else _numeric(part) for part in parts]
        )
        check_finite(name, arrays, allow_nan=True)
        return arrays

    def like(self, outputs: list[np.ndarray], names: list[object] | None) -> ArrayLike:
        """One output for each part, in this form. A DataFrame's gets its index, and `names` for its columns."""
        shaped = [_labelled(output, part, names) for output, part in zip(outputs, self.parts, strict=True)]
        return shaped[0] if self.form == "one" else np.stack(shaped) if self.form == "array" else shaped


def _numeric(part: ArrayLike) -> np.ndarray:
    array = np.asarray(part)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as two features.")
    return array.astype("float64") if array.dtype == object else array


def _labelled(output: np.ndarray, part: ArrayLike, names: list[object] | None) -> ArrayLike:
    if not isinstance(part, pd.DataFrame | pd.Series):
        return output
    if output.ndim == 1:
        return pd.Series(output, part.index, name=names[0] if names else None)
    return pd.DataFrame(output, part.index, names)


def inputs_of(name: str, X: ArrayLike) -> Recordings:
    if sparse.issparse(X):
        raise TypeError(f"`{name}` must be dense. Sparse data is not supported: call its `toarray()`.")
    if tables := tables_in(X):
        found = Recordings(tables, "one" if isinstance(X, pd.DataFrame | pd.Series) else "list")
    elif isinstance(X, list | tuple) and X and (np.ndim(X[0]) > 1 or (hasattr(X[0], "shape") and np.ndim(X[0]) == 1)):
        found = Recordings(list(X), "list")
    else:
        array = np.asarray(X)
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            found = Recordings(list(array), "list")
        elif 1 <= array.ndim <= 3:
            found = Recordings(list(array), "array") if array.ndim == 3 else Recordings([array], "one")
        else:
            raise ValueError(f"`{name}` must be (time, features), or a list of those. Received: shape {array.shape}")
    if not sum(found.lengths()):
        raise ValueError(f"`{name}` must hold at least one frame. Received none.")
    if np.shape(found.parts[0])[1:] == (0,):
        raise ValueError(
            f"Found array with 0 feature(s) (shape={np.shape(found.parts[0])}) while a minimum of 1 is required."
        )
    return found


def _as_array(value: ArrayLike) -> np.ndarray:
    """NumPy would turn the NaN in a list of words into the word "nan"."""
    has_gaps = (
        isinstance(value, list | tuple) and any(isinstance(each, str) for each in value) and pd.isna(list(value)).any()
    )
    return np.asarray(value, object if has_gaps else None)


def aligned(name: str, value: ArrayLike, inputs: Recordings, may_be_whole: bool = False) -> Recordings:
    """Something that each frame of `inputs` has. With `may_be_whole`, one value may stand for a whole recording."""
    lengths = inputs.lengths()
    parts = tables_in(value) if inputs.form == "one" or not isinstance(value, pd.Series | pd.DataFrame) else []
    if inputs.form == "one":
        parts = parts or [_as_array(value)]
    elif not parts:
        parts = list(value) if np.iterable(value) and not isinstance(value, pd.DataFrame) else [value]
        parts = [_as_array(part) if isinstance(part, list | tuple) else part for part in parts]
    if len(parts) != len(lengths):
        raise ValueError(
            f"`{name}` must have an entry for each of the {len(lengths)} recordings. Received: {len(parts)}"
        )
    for i, (part, length) in enumerate(zip(parts, lengths, strict=True)):
        if may_be_whole and np.ndim(part) == 0:
            parts[i] = np.full(length, part)
        elif np.shape(part)[:1] != (length,):
            place = "" if inputs.form == "one" else f" of recording {i}"
            found = f"{len(part)}" if np.ndim(part) else "a single value. For one label a signal, use SignalClassifier"
            raise ValueError(f"`{name}` must have the length of the inputs{place}, {length} frames. Received: {found}")
    return Recordings(parts, inputs.form)
