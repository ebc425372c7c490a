"""Counts the columns of an encoder that has `kinds`. A column may give several fields."""

import copy

import numpy as np

from keras_seq._core.fields import FIRST
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields
from keras_seq.data.field_encoder._kinds import dates, lists
from keras_seq.data.field_encoder._kinds.guess import guess
from keras_seq.data.field_encoder._tally import Tally

KINDS = ("auto", "category", "number", "tokens", "vector", "date")

# So few values have a knot each, which leaves little for a code to add.
_FEW = 5
# Past this share of distinct values among its rows, a column of whole numbers is no code.
_MOSTLY_DISTINCT = 0.9
# Cells of tokens also count as wholes if each occurs this often on average.
_RECURRING = 10


class _Scalars(Tally):
    """Numbers, categories, or whole numbers that may be either."""

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        if self.numbers is None or not self._numeric():
            return super().fields(min_count, num_bins)
        number = _fields.Knots(self.name, _knots(self.numbers.values, self.numbers.counts, num_bins))
        if (
            self.rows["fraction"]
            or len(self.numbers.values) <= min(num_bins, _FEW)
            or (self.text is None and not self.hashed)
        ):
            return [number]
        code = self.categories(min_count)
        if code.size == FIRST or (self.text and len(self.text.values) > _MOSTLY_DISTINCT * self.rows["number"]):
            return [number]
        return [number, _named(code, "code")]

    def _question(self, num_bins: int) -> None:
        """Among codes with leading zeros, such as postal ones, a few with letters are no surprise."""
        if self.rows["fraction"] or not self.rows["code"]:
            super()._question(num_bins)

    def _may_forget_text(self, size: int) -> bool:
        return bool(self.rows["fraction"]) and super()._may_forget_text(size)


class _Numbers(Tally):
    def check(self, column: cells.Column) -> None:
        rule = f'Column {self.name!r} has the kind "number"'
        other = cells.as_numbers(self.name, column[0])[1]
        cells.refuse(other, *column, lambda value: f"{rule}, but holds {value!r}. Write it as a plain number")

    def add(self, column: cells.Column) -> None:
        numbers, counts = cells.as_numbers(self.name, column[0])[0], np.bincount(column[1], minlength=len(column[0]))
        known = ~np.isnan(numbers) & (counts > 0)
        if self.numbers is not None:
            self.numbers.add(numbers[known], counts[known])

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        known = self.numbers is not None and len(self.numbers.values)
        knots = _knots(self.numbers.values, self.numbers.counts, num_bins) if self.numbers and known else [0]
        return [_fields.Knots(self.name, knots)]


def _knots(values: np.ndarray, counts: np.ndarray, most: int) -> np.ndarray:
    """Quantiles from the least value to the greatest, in which no value weighs more than the space between two."""
    if len(values) <= most:
        return values
    capped = counts.astype(np.float64)
    for _ in range(20):
        capped = np.minimum(counts, capped.sum() / most)
    middles = np.cumsum(capped) - capped / 2
    places = np.interp(np.linspace(middles[0], middles[-1], most), middles, np.arange(len(values)))
    return values[np.unique(places.round().astype(int))]


class _Dates:
    def __init__(self, name: str) -> None:
        self.name, self.first, self.last, self.has_hours, self.unix = name, np.inf, -np.inf, False, False

    def check(self, column: cells.Column) -> None:
        dates.seconds_of(self.name, *column)

    def add(self, column: cells.Column) -> None:
        seconds = dates.seconds_of(self.name, *column)[column[1]]
        seconds = seconds[~np.isnan(seconds)]
        self.first, self.last = seconds.min(initial=self.first), seconds.max(initial=self.last)
        self.has_hours |= bool((seconds % dates.DAY).any())
        self.unix |= bool(len(seconds)) and cells.is_numeric(column[0])

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        days = max(0, self.last - self.first) / dates.DAY
        parts = [part for part, (_, span) in dates.PARTS.items() if days >= span]
        return [
            _named(dates.DatePart(self.name, part, self.unix), part)
            for part in parts
            if part != "hour" or self.has_hours
        ]


class _Vectors:
    """Sums are taken about the first vector, so that a large mean does not drown the variance."""

    def __init__(self, name: str, separator: str | None, first: cells.Column) -> None:
        lengths = lists.Items(name, first[0].drop_null()[:1000], separator).lengths
        self.name, self.separator, self.width = (
            name,
            separator,
            int(np.bincount(lengths[lengths > 0], None, 2).argmax()),
        )
        if not 0 < self.width <= lists.MAX_WIDTH:
            raise ValueError(f"Column {name!r} must hold vectors of 1 to {lists.MAX_WIDTH} numbers, not {self.width}.")
        self.origin, self.sums = None, np.zeros((3, self.width))

    def check(self, column: cells.Column) -> None:
        lists.vectors_of(self.name, *column, self.separator, self.width)

    def add(self, column: cells.Column) -> None:
        matrix = lists.vectors_of(self.name, *column, self.separator, self.width)
        known, counts = ~np.isnan(matrix), np.bincount(column[1], minlength=len(matrix))
        if self.origin is None:
            self.origin = np.nan_to_num(matrix[known.sum(axis=1).argmax()])
        away = np.nan_to_num(matrix - self.origin, copy=False)
        self.sums += [counts @ known, counts @ away, counts @ away**2]

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        """Scaled to a mean squared length of 1, which is that of a category's weights."""
        mean, square = self.sums[1:] / np.maximum(self.sums[0], 1)
        scale = float(np.sqrt(max(0, np.sum(square - mean**2)))) or 1.0
        # Rounded, so that the order of the sums does not show in the digest.
        centre = (mean + self.origin).astype(np.float32).tolist()
        return [lists.Vector(self.name, centre, float(np.float32(scale)), self.separator)]


class TokenTally:
    def __init__(self, name: str, separator: str | None, hash_buckets: int | None, max_tokens: int) -> None:
        self.name, self.separator, self.max_tokens = name, separator, max_tokens
        self.tokens, self.longest = Tally(name, True, hash_buckets), 0

    def check(self, column: cells.Column) -> None:
        items = lists.Items(self.name, column[0], self.separator)
        try:
            self.tokens.check((items.values, items.codes))
        except cells.BadCell as error:
            raise cells.BadCell(error.message, items.row_of(error.row, column[1])) from None

    def add(self, column: cells.Column) -> None:
        items = lists.Items(self.name, column[0], self.separator)
        cell_counts = np.bincount(column[1], minlength=len(column[0]))
        counts = np.bincount(items.codes, cell_counts[items.owners], len(items.values))
        self.tokens.add_counts(items.values, counts.astype(np.int64))
        self.longest = max(self.longest, int(items.lengths.max(initial=0)))

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        """It leaves room for lists half as long again as the longest."""
        width = min(self.max_tokens, self.longest + self.longest // 2 + 1)
        return [lists.Tokens(self.name, self.tokens.categories(min_count), width, self.separator)]


class KindTally:
    """Stands for a `Tally`. The first batch that has values in the column settles how they are counted."""

    def __init__(self, name: str, kind: str, hash_buckets: int | None, max_tokens: int) -> None:
        self.name, self.kind, self.hash_buckets, self.max_tokens = name, kind, hash_buckets, max_tokens
        self.parts: list[Tally | TokenTally | _Dates | _Vectors] = []

    def check(self, column: cells.Column) -> None:
        self._planned = self.parts or self._plan(column)
        for part in self._planned:
            part.check(column)

    def add(self, column: cells.Column) -> None:
        self.parts = self._planned
        for part in self.parts:
            part.add(column)

    def _plan(self, column: cells.Column) -> list[Tally | TokenTally | _Dates | _Vectors]:
        name, values = self.name, column[0]
        if self.kind in ("category", "number"):
            return [(_Numbers if self.kind == "number" else Tally)(name, self.kind == "category", self.hash_buckets)]
        found = guess(name, values, self.kind)
        if found is None:
            return []
        if found.kind == "tokens":
            recur = self.kind == "auto" and found.separator and len(column[1]) >= _RECURRING * len(values)
            whole = [Tally(name, True, self.hash_buckets)] if recur else []
            return [TokenTally(name, found.separator, self.hash_buckets, self.max_tokens), *whole]
        if found.kind == "vector":
            return [_Vectors(name, found.separator, column)]
        return [_Dates(name) if found.kind == "date" else _Scalars(name, False, self.hash_buckets)]

    @property
    def lost_text(self) -> bool:
        return any(isinstance(part, _Scalars) and part.lost_text for part in self.parts)

    def restarted(self) -> "KindTally":
        tally = copy.copy(self)
        tally.parts = [part.restarted() for part in self.parts if isinstance(part, _Scalars)]
        return tally

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        if not self.parts:
            nothing = _fields.Categories(self.name, [])
            return [lists.Tokens(self.name, nothing, self.max_tokens, None) if self.kind == "tokens" else nothing]
        first, *others = (part.fields(min_count, num_bins) for part in self.parts)
        return first + [_named(field, "whole") for (field,) in others]


def _named(field: _fields.Field, part: str) -> _fields.Field:
    field.source, field.name = field.name, f"{field.name}.{part}"
    return field
