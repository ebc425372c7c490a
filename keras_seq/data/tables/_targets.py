"""Reads the columns of labels and weights."""

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import Column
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

    def __init__(self, name: str, negative: object = None, positive: object = None, advice: str = "") -> None:
        self.name = name
        self._advice = advice
        self.found: dict[int, str] = {}
        self._given = (negative, positive)
        self._keys = [None if label is None else _key_of(label) for label in self._given]
        self._first_rows: dict[int, tuple[Table, int]] = {}

    def read(self, column: Column, chunk: Chunk) -> np.ndarray:
        keys = np.full(len(column.values), _MISSING, object)
        keys[:_MAX_SPELLINGS] = _keys_of(column.name, column.values[:_MAX_SPELLINGS])
        for key in dict.fromkeys(keys[:_MAX_SPELLINGS]):
            if key != _MISSING and key not in self._keys and None in self._keys:
                self._keys[self._keys.index(None)] = key
        is_class = [keys == key for key in self._keys]
        for number, is_this in enumerate(is_class):
            if number not in self.found and is_this.any():
                row = int(is_this[column.rows].argmax())
                self.found[number] = column.text[int(column.rows[row])].as_py()
                self._first_rows[number] = (chunk.table, int(chunk.rows[row]))
        column.refuse(~(is_class[0] | is_class[1]), self._complaint)
        return is_class[1].astype(np.uint8)[column.rows]

    def _complaint(self, value: object) -> str:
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
    key = _MISSING
    if pd.api.types.is_scalar(label):
        (key,) = _keys_of("", pa.array([str(label)]))
    if key == _MISSING:
        raise ValueError(f"`positive` must be one value of the label. Received: positive={label!r}")
    return key


def _keys_of(name: str, values: pa.Array) -> list[str]:
    """One spelling for each label."""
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

    def __init__(self, role: str, name: str, most: float = float(np.finfo("float32").max)) -> None:
        self.name = name
        self._role = role
        self._most = most

    def read(self, column: Column, chunk: Chunk) -> np.ndarray:
        bounds = "from 0 to 1" if self._most == 1 else "of 0 or more"
        is_valid = (column.numbers >= 0) & (column.numbers <= self._most)
        column.refuse(
            ~is_valid, lambda value: f"the {self._role} {self.name!r} must be a number {bounds}, found {value!r}"
        )
        return column.numbers.astype(np.float32)[column.rows]
