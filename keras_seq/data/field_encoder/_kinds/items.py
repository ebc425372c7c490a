"""Cells that hold several items: lists, and text that spells lists. `Tokens` and `Vector` both read them."""

import ast
import contextlib
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues

#: What may stand between the items of a cell of text. The first also serves a column that was fitted on lists.
SEPARATORS = ("|", ";", ",", " ")
MAX_WIDTH = 1 << 14

# A list as Python, NumPy or JSON writes it.
_BRACKETED = r"(?s)^(\[.*\]|\{.*\}|\(.*,.*\))$"
_ITEM = re.compile(r"""(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s()]+)""")
_ITEM_IN_TENSOR = r"""[,\s()]*(?:None(?:[,\s()]+|$)|(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|([^,\s()]+))[,\s()]*)"""
# ASCII's unit separator, which stands between items while TensorFlow splits them.
_MARK = "\x1f"
_SAMPLE_VALUES = 5000
_MOSTLY = 0.9
# Text is taken for lists only if over this share of its values has more than one item.
_MIN_SHARE_OF_SEVERAL = 0.1
# Tokens recur if each is in so many distinct cells on average.
_RECURRING_USES = 10
# A row of flags has no more different numbers than this, such as -1, 0 and 1.
_MAX_FLAG_VALUES = 3


class Items:
    """The items of a column's values, end to end.

    Attributes:
        column: The items, as a column that has a row for each.
        lengths: The number of items in each value.
        owners: The number of each item's value.
    """

    def __init__(self, whole: ColumnValues, separator: str | None) -> None:
        lists = whole.values if whole.holds_lists else _split(whole.text, separator)
        self.column = ColumnValues.read(whole.name, lists.flatten())
        if self.column.holds_lists:
            raise ValueError(f"Column {whole.name!r} must hold flat lists, but holds lists of lists.")
        self.lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.owners = np.repeat(np.arange(len(lists)), self.lengths)
        self._whole_rows = whole.rows

    def counts(self, whole: ColumnValues) -> np.ndarray:
        """How often each of `column.values` occurs in all the rows of `whole`."""
        return np.bincount(self.column.rows, whole.counts[self.owners], len(self.column.values)).astype(np.int64)

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """A context that moves a `BadCell` from an item to the first row of the whole column that has it."""
        try:
            yield
        except cells.BadCell as error:
            row = int((self._whole_rows == self.owners[error.row]).argmax())
            raise cells.BadCell(error.message, row) from None


def _split(text: pa.Array, separator: str | None) -> pa.Array:
    """Each cell of text as a list of its items. A cell in brackets is parsed as a list, whatever the separator."""
    is_bracketed = cells.matches(text, _BRACKETED)
    plain = pc.if_else(is_bracketed | cells.is_empty(text), None, text)
    lists = _split_plain(plain, separator or SEPARATORS[0])
    if not is_bracketed.any():
        return lists
    parsed: list[list[str] | None] = [None] * len(text)
    for i, cell in zip(np.flatnonzero(is_bracketed).tolist(), text.filter(is_bracketed).to_pylist(), strict=True):
        parsed[i] = [_unquoted(item) for item in _ITEM.findall(cell[1:-1])]
    return pc.if_else(is_bracketed, pa.array(parsed, lists.type), lists)


def _split_plain(text: pa.Array, separator: str) -> pa.Array:
    if separator == " ":
        return pc.ascii_split_whitespace(text)
    return pc.split_pattern(text, separator)


def _unquoted(item: str) -> str:
    if item in ("None", "null", "nan"):
        return ""
    is_quoted = len(item) > 1 and item[0] == item[-1] and item[0] in "'\""
    if not is_quoted:
        return item
    if "\\" in item:
        with contextlib.suppress(SyntaxError, ValueError):
            return ast.literal_eval(item)
    return item[1:-1]


def split_tensor(name: str, text: Tensor, separator: str) -> Tensor:
    """The items of each cell of text, as a ragged tensor in which some may be empty."""
    is_bracketed = tf.strings.regex_full_match(text, _BRACKETED)
    has_escapes = is_bracketed & tf.strings.regex_full_match(text, r"(?s).*\\.*")
    is_unreadable = has_escapes | tf.strings.regex_full_match(text, rf"(?s).*{_MARK}.*")
    problem = f"Column {name!r} must be items with {separator!r} between them, or a list without escapes. Received:"
    check = tf.debugging.Assert(~tf.reduce_any(is_unreadable), [problem, tf.boolean_mask(text, is_unreadable)])
    with tf.control_dependencies([check]):
        inside = tf.strings.regex_replace(text, r"(?s)^.[,\s()]*(.*).$", r"\1")
    listed = tf.strings.regex_replace(inside, _ITEM_IN_TENSOR, rf"\1\2\3{_MARK}")
    between = r"[ \t\n\v\f\r]" if separator == " " else re.escape(separator)
    separated = tf.strings.regex_replace(text, between, _MARK)
    return tf.strings.split(tf.where(is_bracketed, listed, separated), _MARK)


def sample_of(column: ColumnValues) -> ColumnValues:
    """Some of the values that are not missing, each as one row."""
    values = column.values.filter(~column.is_missing)[:_SAMPLE_VALUES]
    if not column.holds_lists:
        text = cells.as_text(column.name, values)
        values = text.filter(~cells.matches(text, r"^\[\s*\]$"))
    return ColumnValues(column.name, values, np.arange(len(values)))


def is_listed(column: ColumnValues) -> bool:
    """Whether the cells are lists, or are written with brackets as lists are."""
    if column.holds_lists:
        return True
    if cells.is_numeric(column.values):
        return False
    sample = column.once(sample_of)
    return not len(sample.values) or cells.matches(sample.text, _BRACKETED).mean() >= _MOSTLY


def separators_in(column: ColumnValues) -> list[str]:
    """The separators that some cells of text have."""
    if cells.is_numeric(column.values):
        return []
    text = column.once(sample_of).text
    return [separator for separator in SEPARATORS if cells.matches(text, re.escape(separator)).any()]


def guessed_separator(column: ColumnValues) -> str | None:
    """The separator that makes a column of text one of lists, if any does."""
    separators = separators_in(column)
    if not separators:
        return None
    sample = column.once(sample_of)
    are_displayed_numbers = cells.matches(sample.text, cells.DISPLAYED).mean() >= _MOSTLY
    if are_displayed_numbers:
        return None
    for separator in separators:
        items = sample.once(Items, separator)
        has_several = np.mean(items.lengths > 1) > _MIN_SHARE_OF_SEVERAL
        # A bar is hardly ever anything but a separator. The others also occur in prose.
        if has_several and (separator == "|" or _recur(items) or are_vectors(items)):
            return separator
    return None


def _recur(items: Items) -> bool:
    """Whether the items come up again and again in other cells, as tokens do."""
    distinct = len(items.column.values)
    num_cells = len(items.lengths)
    num_items = len(items.column.rows)
    return distinct < num_cells / 2 or distinct < num_items / _RECURRING_USES


def holds_items(column: ColumnValues) -> bool:
    """Whether a column holds lists, or text that stands for lists."""
    return is_listed(column) or column.once(guessed_separator) is not None


def separator_of(column: ColumnValues, is_named: bool) -> str | None:
    """The separator of a column of items, or None for lists."""
    if is_listed(column):
        return None
    if is_named:
        return next(iter(separators_in(column)), SEPARATORS[0])
    return column.once(guessed_separator)


def are_vectors(items: Items) -> bool:
    """Whether lists are vectors: numbers of one length that have fractions, or that are rows of flags."""
    lengths = items.lengths[items.lengths > 0]
    if items.column.is_other.any() or not len(lengths):
        return False
    numbers = items.column.numbers
    # Unlike tokens, flags come several times in one cell.
    repeat_within_cell = lengths.min() > 2 * len(numbers)
    are_flags = lengths.min() == lengths.max() and repeat_within_cell and len(numbers) <= _MAX_FLAG_VALUES
    mostly_have_one_length = np.mean(lengths == np.median(lengths)) >= _MOSTLY
    have_fractions = np.any(numbers % 1 > 0)
    return bool(are_flags or (mostly_have_one_length and have_fractions))
