"""Cells that hold several values: lists of tokens, and vectors."""

import ast
import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks
from keras_seq._core.fields import MISSING, PADDING
from keras_seq._core.types import Config
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._fields import Categories, Field, Hashed

#: What may stand between the items of a cell of text. The first also serves a column that was fitted on lists.
SEPARATORS = ("|", ";", ",", " ")
#: A list as Python, NumPy or JSON writes it.
BRACKETED = r"(?s)^(\[.*\]|\{.*\}|\(.*,.*\))$"
MAX_WIDTH = 1 << 14

_ITEM = re.compile(r"""(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s()]+)""")


class Items:
    """The items of some cells, end to end, as a `cells.Column`. `owners` has the number of each one's cell."""

    def __init__(self, name: str, values: pa.Array, separator: str | None) -> None:
        lists = values if cells.is_list(values.type) else _split(cells.as_text(name, values), separator)
        self.values, self.codes = cells.distinct(name, lists.flatten())
        if cells.is_list(self.values.type):
            raise ValueError(f"Column {name!r} must hold flat lists, but holds lists of lists.")
        self.lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        self.owners = np.repeat(np.arange(len(lists)), self.lengths)

    def row_of(self, item: int, rows: np.ndarray) -> int:
        return int((rows == self.owners[item]).argmax())


def _split(text: pa.Array, separator: str | None) -> pa.Array:
    bracketed = cells.matches(text, BRACKETED)
    plain = pc.if_else(bracketed | cells.is_empty(text), None, text)
    lists = pc.ascii_split_whitespace(plain) if separator == " " else pc.split_pattern(plain, separator or "|")
    if not bracketed.any():
        return lists
    parsed = [
        [_unquoted(item) for item in _ITEM.findall(cell[1:-1])] if is_list else None
        for cell, is_list in zip(text.to_pylist(), bracketed, strict=True)
    ]
    return pc.if_else(bracketed, pa.array(parsed, lists.type), lists)


def _unquoted(item: str) -> str:
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        try:
            return ast.literal_eval(item) if "\\" in item else item[1:-1]
        except (SyntaxError, ValueError):
            return item[1:-1]
    return "" if item in ("None", "null", "nan") else item


class Tokens(Field):
    """Gives the ids of a list's last `width` tokens. An empty list is one missing token."""

    kind = role = "tokens"

    def __init__(
        self, name: str, vocabulary: Categories | Hashed, width: int, separator: str | None, shares: str | None = None
    ) -> None:
        self.name, self.vocabulary, self.size, self.shares = name, vocabulary, vocabulary.size, shares
        self.width = checks.choice("width", width, range(1, MAX_WIDTH + 1))
        self.separator = checks.choice("separator", separator, [None, *SEPARATORS])

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        items = Items(self.column, values, self.separator)
        try:
            ids = self.vocabulary.encode(items.values, items.codes)[items.codes]
        except cells.BadCell as error:
            raise cells.BadCell(error.message, items.row_of(error.row, rows)) from None
        ids, owners = ids[ids != MISSING], items.owners[ids != MISSING]
        lengths = np.bincount(owners, minlength=len(values))
        places = np.arange(len(ids)) - (np.cumsum(lengths) - np.minimum(lengths, self.width))[owners]
        codes = np.full((len(values), self.width), PADDING, np.int32)
        codes[:, 0] = MISSING
        codes[owners[places >= 0], places[places >= 0]] = ids[places >= 0]
        return codes

    def encode_cell(self, cell: object) -> Sequence[float] | None:
        if isinstance(cell, str) and cell[:1].isalnum():
            cell = cell.split(self.separator or "|")
        if not isinstance(cell, list | tuple):
            return None
        ids = [self.vocabulary.encode_cell(token) for token in cell]
        known = [each for each in ids if each != MISSING][-self.width :] or [MISSING]
        return None if None in ids else [*known, *[PADDING] * (self.width - len(known))]  # type: ignore[list-item]

    def summary(self) -> str:
        owner = "" if self.shares is None else f", shared with {self.shares}"
        return f"tokens ({self.vocabulary._count()}{owner}; the last {self.width} of a list)"

    def get_config(self) -> Config:
        return {"width": self.width, "separator": self.separator, "shares": self.shares}

    def _content(self) -> bytes:
        return f"{self.width} {self.vocabulary.digest}".encode()


class Vector(Field):
    """Gives `(vector - mean) / scale`, and zeros for what is missing."""

    kind = role = "vector"

    def __init__(self, name: str, mean: Iterable[float], scale: float, separator: str | None) -> None:
        self.name, self.mean = name, np.array(mean, np.float64)
        if self.mean.ndim != 1 or not np.isfinite(self.mean).all():
            raise ValueError("expected a list of finite numbers")
        self.size = self.width = checks.choice("the length of a vector", len(self.mean), range(1, MAX_WIDTH + 1))
        self.scale = checks.number("scale", scale, ends="()")
        self.separator = checks.choice("separator", separator, [None, *SEPARATORS])

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        matrix = vectors_of(self.column, values, rows, self.separator, self.width)
        return np.nan_to_num((matrix - self.mean) / self.scale, copy=False)

    def summary(self) -> str:
        return f"vector ({self.width} numbers)"

    def get_config(self) -> Config:
        return {"mean": self.mean.tolist(), "scale": self.scale, "separator": self.separator}


def vectors_of(name: str, values: pa.Array, rows: np.ndarray, separator: str | None, width: int) -> np.ndarray:
    """`(values, width)` numbers, with NaN for missing."""
    refuse = functools.partial(cells.refuse, values=values, rows=rows)
    if cells.is_list(values.type) and pa.types.is_floating(values.type.value_type):
        # Unlike tokens, these hardly repeat, so looking for the distinct ones would only take time.
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        numbers = values.flatten().to_numpy(zero_copy_only=False).astype(np.float64)
        bad = np.isinf(numbers)
    else:
        items = Items(name, values, separator)
        numbers, other = cells.as_numbers(name, items.values)
        lengths, numbers, bad = items.lengths, numbers[items.codes], other[items.codes]
    bad_cells = np.bincount(np.repeat(np.arange(len(values)), lengths), bad | (np.abs(numbers) > 1e30), len(values))
    rule = f"Column {name!r} must hold vectors of {width} finite numbers, but holds"
    refuse((bad_cells > 0) | ((lengths != width) & (lengths > 0)), message=lambda cell: f"{rule} {str(cell)[:80]}")
    matrix = np.full((len(values), width), np.nan)
    matrix[lengths > 0] = numbers.reshape(-1, width)
    return matrix
