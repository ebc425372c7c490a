"""Parses the values and labels of a line, in any of the archives' formats."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_seq._core import missing

UNLABELLED_HINT = " For lines that hold values alone, set `labelled` to false."

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_SEPARATOR_AFTER_DIGIT = re.compile(r"\d[,;\s]")

Label: TypeAlias = int | float | str
#: The lines that are neither empty nor comments, each with its number.
Lines: TypeAlias = list[tuple[int, str]]


class SignalLine(NamedTuple):
    """One signal, with the number of its line, and its label as the file spells it."""

    number: int
    label: str
    channels: list[np.ndarray]


class Contents(NamedTuple):
    """A file's signals, and what its header says about their labels."""

    signals: list[SignalLine]
    #: Whether the labels are numeric targets.
    has_targets: bool = False
    #: The classes that the header lists, whether or not they occur.
    declared: tuple[Label, ...] = ()


def parse_signal(path: Path, number: int, label: str, channels: list[list[str]]) -> SignalLine:
    """The signal on line `number`, from the cells of each channel. It must have at least one value."""
    signal = SignalLine(number, label, [parse_values(path, number, cells) for cells in channels])
    check_has_values(path, signal)
    return signal


def check_has_values(path: Path, signal: SignalLine) -> None:
    if all(np.isnan(values).all() for values in signal.channels):
        raise ValueError(f"{path}, line {signal.number}: expected a signal, found no values. Remove any title.")


def parse_values(path: Path, number: int, cells: list[str]) -> np.ndarray:
    """The cells of one channel on line `number` as float32, with NaN for the missing ones."""
    try:
        values = np.array(cells, "float64")
    except ValueError:
        values = _parse_one_by_one(path, number, cells)
    too_large = np.abs(values) > np.finfo("float32").max
    if too_large.any():
        column = int(np.argmax(too_large))
        raise ValueError(f"{path}, line {number}, value {column + 1}: {values[column]} does not fit float32.")
    return values.astype("float32")


def _parse_one_by_one(path: Path, number: int, cells: list[str]) -> np.ndarray:
    """The slow way, which allows quotes, words for missing values, and empty cells at the end."""
    cells = [cell.strip().strip('"') for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return np.array([_parse_cell(path, number, column, cell) for column, cell in enumerate(cells, 1)], "float64")


def _parse_cell(path: Path, number: int, column: int, cell: str) -> float:
    if cell.lower() in missing.WORDS_AMONG_NUMBERS:
        return np.nan
    try:
        return float(cell)
    except ValueError:
        hint = "Write numbers like -1234.5, with no header or title."
        if _SEPARATOR_AFTER_DIGIT.search(cell):
            hint = "Use a decimal point and one separator."
        raise ValueError(
            f"{path}, line {number}, value {column}: expected a number, found {cell[:30]!r}. {hint}"
        ) from None


def parse_label(label: object) -> Label:
    """A label in one spelling: `1`, `1.0` and `1.0000000e+00` are one class, as are the two ways to store an accent."""
    text = str(label).strip().strip('"').strip()
    text = unicodedata.normalize("NFC", text)
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        value = float(text)
        return int(value) if value.is_integer() else value
    return text
