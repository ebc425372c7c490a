"""What an encoder has learned. `FieldEncoder` feeds it DataFrames, and `encode_table` the chunks of files."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields, _growth
from keras_seq.data.field_encoder._kinds.tallies import KindTally
from keras_seq.data.field_encoder._tally import Tally

_ROWS_TO_JUDGE_BY = 100
# float32 holds every whole number up to here.
_MAX_FLOAT_IDS = 1 << 24


class Settings(NamedTuple):
    """An encoder's parameters, checked."""

    min_count: int
    num_bins: int
    categorical: list[str]
    hash_buckets: int | None
    #: By column, a kind or `["tokens", owner]`. Empty for "auto".
    kinds: dict[str, str | list[str]] | None = None
    max_tokens: int = 64


class Vocabulary:
    """The counts of each column's values, and the fields that follow from them. A loaded one has no counts."""

    #: Whether ids have been handed out, so that something may have been trained on them.
    is_in_use = False

    def __init__(
        self, settings: Settings, tallies: Sequence[Tally | KindTally] | None, fields: list[_fields.Field] | None
    ) -> None:
        self.settings, self.tallies, self._fields = settings, list(tallies or []), fields

    @classmethod
    def empty(cls, settings: Settings, names: list[str], owner: str) -> Self:
        """One that is ready to count these columns of `owner`."""
        if not names:
            raise ValueError(f"{owner} has no column to encode.")
        codes, buckets = _columns_in("categorical", settings.categorical, names, owner), settings.hash_buckets
        if settings.kinds is None:
            return cls(settings, [Tally(name, name in codes, buckets) for name in names], None)
        given, owners = _named_kinds(settings.kinds, names, owner)
        kinds = dict.fromkeys([*codes, *owners.values()], "category") | given
        if wrong := [name for name in owners.values() if kinds[name] != "category"]:
            raise ValueError(f'Tokens can only share a column of the kind "category", which {wrong[0]!r} is not.')
        tallies = [KindTally(name, kinds.get(name, "auto"), buckets, settings.max_tokens) for name in names]
        return cls(settings, tallies, None)

    def add(self, columns: list[cells.Column]) -> None:
        _count(self.tallies, columns)
        self._fields = None

    def recount(self, batches: Iterable[list[cells.Column]]) -> None:
        """Given all that was added once more, counts the text of columns that looked numeric for too long."""
        lost = [i for i, tally in enumerate(self.tallies) if tally.lost_text]
        for i in lost:
            self.tallies[i] = self.tallies[i].restarted()
        for columns in batches if lost else ():
            _count([self.tallies[i] for i in lost], [columns[i] for i in lost])

    def grown(self, columns: list[cells.Column]) -> Self:
        by_name = dict(zip(self.columns(), columns, strict=True))
        return type(self)(self.settings, None, _checked(_growth.grown(self.fields(), by_name, self.settings.min_count)))

    def fields(self) -> list[_fields.Field]:
        """Decided on first use: sorting every vocabulary after each `add` would take quadratic time."""
        if self._fields is None:
            settings, names = self.settings, [tally.name for tally in self.tallies]
            fields = [each for tally in self.tallies for each in tally.fields(settings.min_count, settings.num_bins)]
            if settings.kinds is not None:
                given, owners = _named_kinds(settings.kinds, names, "The data")
                fields = _growth.shared(_checked(fields), owners, set(names) - set(given))
            self._fields = _checked(fields)
        return self._fields

    def columns(self) -> list[str]:
        """The names of the raw columns, in the order in which `encode` takes them."""
        return list(dict.fromkeys(field.column for field in self.fields()))

    def dtype(self) -> type[np.number]:
        return np.int32 if all(field.role == "category" for field in self.fields()) else np.float32

    def _places(self) -> list[slice]:
        edges = itertools.accumulate((field.width for field in self.fields()), initial=0)
        return [slice(start, end) for start, end in itertools.pairwise(edges)]

    def encode(self, columns: list[cells.Column], near_misses: bool) -> np.ndarray:
        """The encoded rows. With `near_misses` it warns of an unknown value that looks like a known one."""
        self.is_in_use, places, by_name = True, self._places(), dict(zip(self.columns(), columns, strict=True))
        codes = np.empty((places[-1].stop, len(columns[0][1])), self.dtype())

        def encode(field: _fields.Field, place: slice) -> None:
            codes[place] = self._encoded(field, by_name[field.column], near_misses).T

        if codes.size:
            cells.each_column(encode, self.fields(), places, rows=codes.shape[1])
        return np.ascontiguousarray(codes.T)

    def encode_row(self, row: Sequence[object], read: Callable[[int], cells.Column]) -> np.ndarray:
        """`encode` for one row of Python objects. `read` is called for a column whose cell is not a plain one."""
        self.is_in_use, places, numbers = True, self._places(), {name: i for i, name in enumerate(self.columns())}
        codes = np.empty((1, places[-1].stop), self.dtype())
        for field, place in zip(self.fields(), places, strict=True):
            code = field.encode_cell(row[numbers[field.column]])
            codes[0, place] = self._encoded(field, read(numbers[field.column]), True)[0] if code is None else code
        return codes

    def _encoded(self, field: _fields.Field, column: cells.Column, near_misses: bool) -> np.ndarray:
        values, rows = column
        codes = field.encode(values, rows)
        is_exact = cells.folded(field.name) in map(cells.folded, self.settings.categorical)
        if near_misses and isinstance(field, _fields.Categories) and not is_exact:
            field.warn_of_near_misses(values, codes)
        return codes.take(rows, axis=0)

    def unseen_counts(self, codes: np.ndarray) -> np.ndarray:
        """Each field's number of rows that start with the id 0, and its number with a value."""
        firsts = codes[:, [place.start for place in self._places()]] if codes.shape[1] > len(self.fields()) else codes
        return np.stack([(firsts == RARE).sum(axis=0), (firsts != MISSING).sum(axis=0)])

    def warn_if_all_unseen(self, counts: np.ndarray, owner: object) -> None:
        """Takes the sum of `unseen_counts` over all the rows of `owner`."""
        for field, rare, total in zip(self.fields(), *counts, strict=True):
            is_own = field.role != "vector" and field.source is None
            if is_own and field.size > FIRST and rare == total >= _ROWS_TO_JUDGE_BY:
                warnings.warn(
                    f"The encoder knows none of the values of column {field.name!r} in {owner}, so all get the id 0. "
                    "Are they spelled as in the training data, dates included?",
                    stacklevel=4,
                )


def _count(tallies: list[Tally | KindTally], columns: list[cells.Column]) -> None:
    """Adds a batch of rows. A refused batch leaves every tally as it was."""
    for tally, column in zip(tallies, columns, strict=True):
        tally.check(column)
    cells.each_column(lambda tally, column: tally.add(column), tallies, columns, rows=len(columns[0][1]))


def _columns_in(argument: str, wanted: Iterable[str], names: list[str], owner: str) -> list[str]:
    try:
        return [names[i] for i in cells.find_columns(wanted, names, owner)]
    except ValueError as error:
        raise ValueError(f"`{argument}` must name columns that are encoded. {error}") from None


def _named_kinds(
    kinds: dict[str, str | list[str]], names: list[str], owner: str
) -> tuple[dict[str, str], dict[str, str]]:
    """By the columns' own names: the kinds that were given, and the columns that lists of tokens share."""
    given, owners = {}, {}
    for name, kind in zip(_columns_in("kinds", kinds, names, owner), kinds.values(), strict=True):
        if isinstance(kind, list):
            (owners[name],) = _columns_in("kinds", kind[1:], names, owner)
        if kind != "auto":
            given[name] = kind[0] if isinstance(kind, list) else kind
    return given, owners


def _checked(fields: list[_fields.Field]) -> list[_fields.Field]:
    names = [field.name for field in fields]
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"Two fields would be named {name!r}. Rename the column of that name.")
    largest = max(fields, key=lambda field: field.size)
    if largest.size > _MAX_FLOAT_IDS and any(field.role != "category" for field in fields):
        raise ValueError(
            f"Column {largest.column!r} has {largest.size:,} ids, and with `kinds` the limit is {_MAX_FLOAT_IDS:,}. "
            "Pass a smaller `hash_buckets`, or a larger `min_count`."
        )
    return fields
