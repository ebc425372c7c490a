"""Reads the columns of labels and weights."""

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds.spelling import FLAGS
from keras_seq.data.tables._chunks import Chunk
from keras_seq.data.tables._table import Table

# Values come in order of appearance, so a column that is no label shows itself among the first.
_MAX_SPELLINGS = 1000
_MISSING = ""


class Labels:
    """Reads a label column as 0 and 1, and holds all the files to the same two values.

    Args:
        negative, positive: The labels that count as 0 and 1. One that is None is the first other value that occurs.
        advice: What to do about a third label, if both are given.

    Attributes:
        found: For the classes 0 and 1, as far as they have occurred, the text of the first cell that held them.
    """

    stored_dtype = "u1"

    def __init__(self, name: str, negative: object = None, positive: object = None, advice: str = "") -> None:
        self.name = name
        self._advice = advice
        self.found: dict[int, str] = {}
        self._given = (negative, positive)
        #: The spelling of class 0 and of class 1, once it is known.
        self._keys = [None if label is None else _key_of(label) for label in self._given]
        self._first_rows: dict[int, tuple[Table, int]] = {}

    def read(self, column: ColumnValues, chunk: Chunk) -> np.ndarray:
        keys = np.full(len(column.values), _MISSING, object)
        keys[:_MAX_SPELLINGS] = _keys_of(column.name, column.values[:_MAX_SPELLINGS])
        self._assign_open_classes(keys[:_MAX_SPELLINGS])
        is_negative = keys == self._keys[0]
        is_positive = keys == self._keys[1]
        self._note_first_row(0, is_negative, column, chunk)
        self._note_first_row(1, is_positive, column, chunk)
        column.refuse(~(is_negative | is_positive), self._complaint)
        return is_positive.astype(np.uint8)[column.rows]

    def _assign_open_classes(self, keys: np.ndarray) -> None:
        """Gives each class that has no label yet the first new one."""
        for key in dict.fromkeys(keys):
            is_new = key != _MISSING and key not in self._keys
            if is_new and None in self._keys:
                self._keys[self._keys.index(None)] = key

    def _note_first_row(self, class_number: int, is_in_class: np.ndarray, column: ColumnValues, chunk: Chunk) -> None:
        """Remembers where a class first occurs and how it is written there, for error messages."""
        if class_number in self.found or not is_in_class.any():
            return
        row = int(is_in_class[column.rows].argmax())
        self.found[class_number] = column.text[int(column.rows[row])].as_py()
        self._first_rows[class_number] = (chunk.table, int(chunk.rows[row]))

    def _complaint(self, value: object) -> str:
        """The message for a value that is neither of the two classes."""
        rule = f"the label {self.name!r}"
        negative, positive = self._given
        if pd.isna(value) or str(value).strip().lower() in missing.WORDS:
            return f"{rule} is empty. Every row needs one, so remove any row of totals or notes"
        if negative is not None:
            return f"{rule} must be {negative!r} or {positive!r}, found {value!r}{self._advice}"
        if positive is None:
            return (
                f"Only binary classification is supported, but {rule} is {value!r} beside {list(self.found.values())}"
            )
        table, row = self._first_rows[0]
        return (
            f"{rule} must be positive={positive!r} or one other value, but is {value!r} here and {self.found[0]!r} at "
            f"{table.place(row)}"
        )


def _key_of(label: object) -> str:
    """The spelling of a label that the user gave."""
    key = _MISSING
    if pd.api.types.is_scalar(label):
        (key,) = _keys_of("", pa.array([str(label)]))
    if key == _MISSING:
        raise ValueError(f"`positive` must be one value of the label. Received: positive={label!r}")
    return key


def _keys_of(name: str, values: pa.Array) -> list[str]:
    """Each value in a spelling that is the same however the label is written: `1`, `1.0` and `True` are all "1"."""
    numbers, _ = cells.as_numbers(name, values)
    keys = []
    for number, text in zip(numbers.tolist(), cells.as_text(name, values).to_pylist(), strict=True):
        word = cells.folded(text)
        if not np.isnan(number):
            keys.append(f"{number:.17g}")
        elif word in missing.WORDS:
            keys.append(_MISSING)
        else:
            keys.append(FLAGS.get(word, word))
    return keys


class Amounts:
    """Reads a column of numbers from 0 to `most`: weights, or labels that are rates."""

    stored_dtype = "<f4"

    def __init__(self, role: str, name: str, most: float = float(np.finfo("float32").max)) -> None:
        self.name = name
        self._role = role
        self._most = most

    def read(self, column: ColumnValues, chunk: Chunk) -> np.ndarray:
        bounds = "from 0 to 1" if self._most == 1 else "of 0 or more"
        is_valid = (column.numbers >= 0) & (column.numbers <= self._most)
        column.refuse(
            ~is_valid, lambda value: f"the {self._role} {self.name!r} must be a number {bounds}, found {value!r}"
        )
        return column.numbers.astype(np.float32)[column.rows]
