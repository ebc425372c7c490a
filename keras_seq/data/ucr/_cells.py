"""The values and labels in a line, whatever its format."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_seq._core import missing

UNLABELLED = " For lines that hold values alone, set `labelled` to false."

Label: TypeAlias = int | float | str
#: The lines that are neither empty nor comments, each with its number.
Lines: TypeAlias = list[tuple[int, str]]


class Row(NamedTuple):
    """One signal. `label` is as the file spells it."""

    number: int
    label: str
    channels: list[np.ndarray]


class Contents(NamedTuple):
    """A file's signals, and what its header says about their labels."""

    rows: list[Row]
    #: Whether the labels are numeric targets.
    has_targets: bool = False
    #: The classes that the header lists, whether or not they occur.
    declared: tuple[Label, ...] = ()


def values_of(path: Path, number: int, cells: list[str]) -> np.ndarray:
    try:
        values = np.array(cells, "float64")
    except ValueError:
        cells = [cell.strip().strip('"') for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        values = np.array([_value(path, number, column, cell) for column, cell in enumerate(cells, 1)], "float64")
    too_large = np.abs(values) > np.finfo("float32").max
    if too_large.any():
        column = int(np.argmax(too_large))
        raise ValueError(f"{path}, line {number}, value {column + 1}: {values[column]} does not fit float32.")
    return values.astype("float32")


def _value(path: Path, number: int, column: int, cell: str) -> float:
    if cell.lower() in missing.WORDS_AMONG_NUMBERS:
        return np.nan
    try:
        return float(cell)
    except ValueError:
        hint = "Write numbers like -1234.5, with no header or title."
        if re.search(r"\d[,;\s]", cell):
            hint = "Use a decimal point and one separator."
        raise ValueError(
            f"{path}, line {number}, value {column}: expected a number, found {cell[:30]!r}. {hint}"
        ) from None


def label_of(label: object) -> Label:
    """`1`, `1.0` and `1.0000000e+00` are one class, and so are the two ways to store an accent."""
    text = unicodedata.normalize("NFC", str(label).strip().strip('"').strip())
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return int(float(text)) if float(text).is_integer() else float(text)
    return text


def check_has_values(path: Path, row: Row) -> Row:
    if all(np.isnan(values).all() for values in row.channels):
        raise ValueError(f"{path}, line {row.number}: expected a signal, found no values. Remove any title.")
    return row
