"""Tells whether a column holds numbers or categories, from how all its cells are written."""

import collections
import warnings

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues

# Digits that arithmetic would change: zeros in front, or more than a float holds.
_DIGIT_CODE = r"^-?(0[0-9]+|[0-9]{16,})$"
# A cell that is no number has the first of these forms that it matches.
_FORMS = (
    ("code", r"(?i)^(0x[0-9a-f]+|[0-9a-f]{6,}(-[0-9a-f]+)*)$"),
    ("displayed", cells.DISPLAYED),
    ("unit", r"^[-+]?[0-9]+\pL{1,8}$"),
    ("code", r"^[A-Za-z_:-]*[0-9][A-Za-z0-9_:.-]*$"),
    ("word", ""),
)
_MIN_NUMBER_SHARE = 0.9
# With so few values, categories carry as much as numbers would.
_FEW_VALUES = 20
_MAX_WORDS_FOR_MISSING = 3
_MAX_NAMES_WITH_A_LETTER = 64
_UNIT_SAMPLE_VALUES = 1000
# A column is surely text once it has so many rows of text, and so many times as many as look like numbers.
_PLAINLY_TEXT_ROWS = 1000
_PLAINLY_TEXT_RATIO = 9


class NotANumber(ValueError):
    """A cell that spoils a numeric column. `encode_table` looks up its row."""

    def __init__(self, message: str, column: str = "", value: str = "") -> None:
        super().__init__(message)
        self.column = column
        self.value = value


class Evidence:
    """Counts a column's rows by how their cells are written.

    Attributes:
        rows: By form: `"number"`, of which some are a `"fraction"` or a `"digit code"`; and `"other"`, each of which
            has one of `_FORMS`.
    """

    def __init__(self, name: str) -> None:
        self.rows: collections.Counter[str] = collections.Counter()
        self._name = name
        self._examples: dict[str, str] = {}

    @property
    def is_numeric(self) -> bool:
        return self.rows["number"] > 0 and not self.rows["other"] and not self._are_digit_codes

    @property
    def _are_digit_codes(self) -> bool:
        return self.rows["digit code"] > 0 and not self.rows["fraction"]

    @property
    def is_plainly_text(self) -> bool:
        like_numbers = self.rows["number"] + self.rows["displayed"]
        like_text = self.rows["other"] - self.rows["displayed"]
        return like_text > max(_PLAINLY_TEXT_ROWS, _PLAINLY_TEXT_RATIO * like_numbers)

    @property
    def example(self) -> str:
        """A cell that is no plain number."""
        return next(iter(self._examples.values()))

    def add(self, column: ColumnValues) -> None:
        is_number = ~np.isnan(column.numbers)
        is_fraction = is_number & (column.numbers != np.floor(column.numbers))
        self.rows["number"] += int(column.counts[is_number].sum())
        self.rows["fraction"] += int(column.counts[is_fraction].sum())
        self.rows["other"] += int(column.counts[column.is_other].sum())
        if pa.types.is_floating(column.values.type):
            return
        self._note("digit code", column.text, column.counts, cells.matches(column.text, _DIGIT_CODE))
        text = column.text.filter(column.is_other)
        counts = column.counts[column.is_other]
        for form, pattern in _FORMS:
            has_form = cells.matches(text, pattern)
            self._note(form, text, counts, has_form)
            text = text.filter(~has_form)
            counts = counts[~has_form]

    def _note(self, form: str, text: pa.Array, counts: np.ndarray, has_form: np.ndarray) -> None:
        has_form = has_form & (counts > 0)
        if has_form.any():
            self.rows[form] += int(counts[has_form].sum())
            self._examples.setdefault(form, text[int(has_form.argmax())].as_py())

    def check_is_no_spoiled_number(self, values: pa.Array | None) -> None:
        """Raises if the column is meant as numbers, but a few stray cells or their spelling make it text.

        With few values, which do as well as categories, it only warns.

        Args:
            values: Its distinct values, or None if there were too many to keep.
        """
        example = self.spoiling_cell(values)
        if example is None:
            return
        message = (
            f"Column {self._name!r} looks numeric, but {example!r} is not a plain number. Write numbers like -1234.5, "
            "with no unit, thousands mark or decimal comma, and leave missing ones empty; or name the column in "
            '`kinds` as a "category".'
        )
        if not _do_as_categories(values, example):
            raise NotANumber(message, self._name, example)
        if self.rows["number"]:
            warnings.warn(f"{message} It is treated as categorical.", stacklevel=2)

    def spoiling_cell(self, values: pa.Array | None) -> str | None:
        """A cell that keeps the column from being numbers, or None if it really is categories."""
        form = self._spoiling_form(values)
        if form is None:
            return None
        return self._examples[form]

    def _spoiling_form(self, values: pa.Array | None) -> str | None:
        rows = self.rows
        if self._are_digit_codes:  # Among postal codes, a few with letters are no surprise.
            return None
        like_numbers = rows["number"] + rows["displayed"] + rows["unit"]
        is_mostly_numbers = like_numbers >= _MIN_NUMBER_SHARE * (rows["number"] + rows["other"])
        if not is_mostly_numbers:
            return "word" if self._has_word_for_missing(values) else None
        if rows["displayed"] > rows["code"]:
            return "displayed"
        if rows["code"]:
            return "code" if self._are_measurements(values) else None
        if rows["unit"] and (rows["number"] or values is None or _has_one_unit(values)):
            return "unit"
        return "word" if rows["word"] else None

    def _are_measurements(self, values: pa.Array | None) -> bool:
        """Measurements are mostly fractions that differ, while codes such as 250.8 and V57 recur."""
        half_of_numbers = self.rows["number"] / 2
        are_mostly_distinct = values is None or len(values) > half_of_numbers
        return self.rows["fraction"] > half_of_numbers and are_mostly_distinct

    def _has_word_for_missing(self, values: pa.Array | None) -> bool:
        """Whether the column is many different fractions, and besides only a word or two such as "unknown"."""
        if not self.rows["fraction"] or self.rows["word"] != self.rows["other"] or values is None:
            return False
        _, is_word = cells.as_numbers(self._name, values)
        words = int(is_word.sum())
        return words <= _MAX_WORDS_FOR_MISSING and len(values) - words > _FEW_VALUES


def cell_to_refuse(column: ColumnValues) -> str | None:
    """For a whole column of text: a cell such as `$1.54`, if the column is meant as numbers and not as categories."""
    evidence = Evidence(column.name)
    evidence.add(column)
    example = evidence.spoiling_cell(column.text)
    if example is None or _do_as_categories(column.text, example):
        return None
    return example


def _do_as_categories(values: pa.Array | None, example: str) -> bool:
    has_few_values = values is not None and len(values) <= _FEW_VALUES
    return has_few_values and "," not in example


def _has_one_unit(values: pa.Array) -> bool:
    """Whether all values are numbers with the same unit, like 12kg and 13kg.

    12A and 13F are seats. Some dozens of values with one letter, such as 12b and 13b, are taken as names.
    """
    unit, *others = {value.lstrip("-+0123456789") for value in values[:_UNIT_SAMPLE_VALUES].to_pylist()}
    could_be_names = len(unit) == 1 and len(values) <= _MAX_NAMES_WITH_A_LETTER
    return not others and not could_be_names
