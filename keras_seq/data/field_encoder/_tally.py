"""Counts one column's values batch by batch, and decides what kind of field it is.

The result depends on the rows alone: neither on their order nor on how they were cut into batches.
"""

import collections
import warnings
from typing import Self

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields
from keras_seq.data.field_encoder._kinds.guess import looks_like_ids

# How many distinct values of a numeric column are remembered.
MAX_NUMBERS = 1 << 15

# Digits that arithmetic would change: zeros in front, or more than a float holds.
_CODE = r"^-?(0[0-9]+|[0-9]{16,})$"
_HEX = r"(?i)^(0x)?[0-9a-f]+(-[0-9a-f]+)*$"
_SERIAL = r"^[A-Za-z_:-]*[0-9][A-Za-z0-9_:-]*$"
_MOSTLY = 0.9

# A hash table is several times the size of its text, so a large vocabulary is merged a part at a time.
_VALUES_PER_PART = 1 << 18
_MAX_PARTS = 16


class Tally:
    """What is known of a column so far. While it may be numeric, it is counted both as numbers and as text."""

    def __init__(self, name: str, categorical: bool, hash_buckets: int | None) -> None:
        self.name, self.categorical, self.hash_buckets = name, categorical, hash_buckets
        self.numbers = None if categorical else _NumberCounts()
        self.text: _TextCounts | None = _TextCounts()
        self.hashed = False
        self.keep_text = categorical
        self.rows: collections.Counter[str] = collections.Counter()
        self.examples: dict[str, str] = {}

    def check(self, column: cells.Column) -> None:
        """Raises if `add` must not be given this."""
        cells.refuse_lists(self.name, column[0])
        if self.categorical:
            cells.check_exact(self.name, *column)

    def add(self, column: cells.Column) -> None:
        self.add_counts(column[0], np.bincount(column[1], minlength=len(column[0])))

    def add_counts(self, values: pa.Array, counts: np.ndarray) -> None:
        if not counts.all():
            values, counts = values.filter(counts > 0), counts[counts > 0]
        if not self.categorical and not self._plainly_text():
            self._classify(values, counts)
        if self.text is not None and self._may_forget_text(max(len(values), len(self.text.values))):
            self.text = None
        if self.text is not None:
            text = cells.as_text(self.name, values)
            present = ~cells.is_empty(text)
            self.text.add(_fields.usual_spelling(text.filter(present)), counts[present])
            self._limit_text(len(self.text.values))

    @property
    def lost_text(self) -> bool:
        """Whether the column proved to be categorical after its text had been let go."""
        return self.text is None and not self.hashed and not self._numeric()

    def restarted(self) -> Self:
        """An empty tally of this column, which counts its text whatever the size."""
        tally = type(self)(self.name, self.categorical, self.hash_buckets)
        tally.keep_text = True
        return tally

    def fields(self, min_count: int, num_bins: int) -> list[_fields.Field]:
        if self.numbers is None or not self._numeric():
            self._question(num_bins)
            return [self.categories(min_count)]
        values, counts = self.numbers.values, self.numbers.counts
        if len(values) <= num_bins and not self.numbers.dropped_bits:
            return [_fields.Numbers(self.name, values[counts >= min_count])]
        if not self.rows["fraction"] and looks_like_ids(self.name, values, counts):
            warnings.warn(
                f"Column {self.name!r} looks like ids or codes, but is cut into {num_bins} bins like a quantity. Name "
                'it in `categorical`, or pass kinds="auto", which takes whole numbers both ways.',
                stacklevel=2,
            )
        return [_fields.Bins(self.name, _quantile_edges(values, counts, num_bins, min_count))]

    def categories(self, min_count: int) -> _fields.Categories | _fields.Hashed:
        if self.text is not None:
            self.text.merge()
            self._limit_text(len(self.text.values))
        if self.hashed and self.hash_buckets:
            return _fields.Hashed(self.name, self.hash_buckets)
        if self.text is None:
            raise ValueError(
                f"Column {self.name!r} began as numbers, but later holds {next(iter(self.examples.values()))!r}. "
                "Name it in `categorical`, and fit again."
            )
        values, counts = _with_each_time_once(self.text.values, self.text.counts)
        kept = values.filter(counts >= min_count).sort()
        if not self.categorical and len(self.text.values) <= _fields.MAX_KEYWORDS:
            _fields.warn_of_lookalikes(self.name, kept, self.text.values)
        return _fields.Categories(self.name, kept)

    def _classify(self, values: pa.Array, counts: np.ndarray) -> None:
        numbers, other = cells.as_numbers(self.name, values)
        valid = ~np.isnan(numbers)
        self.rows["number"] += int(counts[valid].sum())
        self.rows["fraction"] += int(counts[valid & (numbers != np.floor(numbers))].sum())
        self.rows["other"] += int(counts[other].sum())
        if not pa.types.is_floating(values.type):
            text = cells.as_text(self.name, values)
            self._note("code", text, counts, cells.matches(text, _CODE))
            text, left = text.filter(other), counts[other]
            for kind, pattern in {"hex": _HEX, "displayed": cells.DISPLAYED, "serial": _SERIAL, "word": ""}.items():
                found = cells.matches(text, pattern)
                self._note(kind, text, left, found)
                text, left = text.filter(~found), left[~found]
        if self.rows["other"]:
            self.numbers = None
        elif self.numbers is not None:
            self.numbers.add(numbers[valid], counts[valid])

    def _note(self, kind: str, text: pa.Array, counts: np.ndarray, found: np.ndarray) -> None:
        if found.any():
            self.rows[kind] += int(counts[found].sum())
            self.examples.setdefault(kind, text[int(found.argmax())].as_py())

    def _numeric(self) -> bool:
        ids = self.rows["code"] and not self.rows["fraction"]
        return bool(self.rows["number"]) and not self.rows["other"] and not ids

    def _plainly_text(self) -> bool:
        unlike_numbers = self.rows["other"] - self.rows["displayed"]
        return unlike_numbers > max(1000, self.rows["number"] + self.rows["displayed"])

    def _may_forget_text(self, size: int) -> bool:
        """Measurements can all differ, so counting their text would take memory in proportion to the rows."""
        return size > MAX_NUMBERS and not self.keep_text and self._numeric()

    def _limit_text(self, size: int) -> None:
        if self.hash_buckets is not None and size > self.hash_buckets:
            self.text, self.hashed = None, True

    def _question(self, num_bins: int) -> None:
        """Objects to a column of numbers that a few stray cells, or the way they are written, would make text."""
        if self.rows["number"] + self.rows["displayed"] < _MOSTLY * (self.rows["number"] + self.rows["other"]):
            return
        if self.text is not None:
            self.text.merge()
        few_values = self.text is not None and len(self.text.values) <= num_bins
        kinds = ["displayed", "word", "serial", "hex"] if self.rows["fraction"] else ["displayed", "word", "serial"]
        for kind in filter(self.examples.__contains__, kinds):
            message = (
                f"Column {self.name!r} looks numeric, but {self.examples[kind]!r} is not a plain number. Write numbers "
                "like -1234.5, with no unit, thousands mark or decimal comma, and leave missing ones empty; or name "
                "the column in `categorical`."
            )
            # With few values, categories carry as much as numbers would. Ids may well gain a letter late in a log.
            if not (few_values or (kind == "serial" and not self.rows["fraction"])):
                raise NotANumber(message, self.name, self.examples[kind])
            warnings.warn(f"{message} It is treated as categorical.", stacklevel=2)
            return


class NotANumber(ValueError):
    """A cell that spoils a numeric column. `encode_table` looks up its row."""

    def __init__(self, message: str, column: str = "", value: str = "") -> None:
        super().__init__(message)
        self.column, self.value = column, value


class _TextCounts:
    """Batches wait until they outweigh what is merged, so that the work stays linear in the rows."""

    def __init__(self) -> None:
        self.values, self.counts = pa.array([], cells.TEXT), np.zeros(0, np.int64)
        self.waiting: list[tuple[pa.Array, np.ndarray]] = []

    def add(self, values: pa.Array, counts: np.ndarray) -> None:
        self.waiting.append((values, counts))
        if sum(len(counts) for _, counts in self.waiting) > len(self.values):
            self.merge()

    def merge(self) -> None:
        if not self.waiting:
            return
        batches = [(self.values, self.counts), *self.waiting]
        parts = min(_MAX_PARTS, 1 + sum(len(counts) for _, counts in batches) // _VALUES_PER_PART)
        keys = [_byte_sums(values) % parts for values, _ in batches]
        merged = []
        for part in range(parts):
            chosen = [key == part for key in keys]
            merged.append(_totals([(v.filter(here), c[here]) for (v, c), here in zip(batches, chosen, strict=True)]))
        del batches
        self.values, self.counts, self.waiting = *_joined(merged), []


def _with_each_time_once(values: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Of several spellings of one time, the first in sorted order stands for all."""
    if not cells.has_times(values):
        return values, counts
    table = pa.table({"usual": cells.usual_times(values), "value": values, "count": counts})
    totals = table.group_by("usual", use_threads=False).aggregate([("value", "min"), ("count", "sum")])
    return totals["value_min"].combine_chunks(), totals["count_sum"].to_numpy()


def _joined(batches: list[tuple[pa.Array, np.ndarray]]) -> tuple[pa.Array, np.ndarray]:
    values, counts = zip(*batches, strict=True)
    return pa.concat_arrays(values), np.concatenate(counts)


def _totals(batches: list[tuple[pa.Array, np.ndarray]]) -> tuple[pa.Array, np.ndarray]:
    values, counts = _joined(batches)
    encoded = values.dictionary_encode()
    return encoded.dictionary, np.bincount(encoded.indices.to_numpy(), counts).astype(np.int64)


def _byte_sums(text: pa.Array) -> np.ndarray:
    """A cheap hash of strings that are not empty."""
    data, starts = cells.characters(text)
    return np.add.reduceat(data, starts[:-1], dtype=np.uint8)


class _NumberCounts:
    """Exact counts, after clearing as few of the floats' last bits as leave at most `MAX_NUMBERS` values."""

    def __init__(self) -> None:
        self.values, self.counts = np.zeros(0), np.zeros(0, np.int64)
        self.dropped_bits = 0

    def add(self, values: np.ndarray, counts: np.ndarray) -> None:
        values, counts = np.concatenate([self.values, values]), np.concatenate([self.counts, counts])
        if not len(values):
            return
        order = np.argsort(values)
        values, counts = values[order], counts[order]
        while True:
            rounded = (values.view(np.int64) & np.int64(-1 << self.dropped_bits)).view(np.float64)
            first = np.append(True, rounded[1:] != rounded[:-1])
            if first.sum() <= MAX_NUMBERS:
                break
            self.dropped_bits += 1
        self.values, self.counts = rounded[first] + 0.0, np.add.reduceat(counts, np.flatnonzero(first))


def _quantile_edges(values: np.ndarray, counts: np.ndarray, num_bins: int, min_count: int) -> np.ndarray:
    """Edges for bins of equal weight, in which a value that would fill several bins weighs as much as one.

    Plain quantiles would spend nearly every bin on the zeros of a column such as capital gains.
    """
    most = min(num_bins, len(values))
    largest = np.sort(counts)[::-1][:most]
    rest = counts.sum() - np.cumsum(largest) + largest
    for bins in range(most, 0, -1):
        weight = (rest[:bins] / np.arange(bins, 0, -1)).min()
        if weight >= min_count:
            break
    capped = np.minimum(counts, weight)
    cuts = np.flatnonzero(np.diff((np.cumsum(capped) - capped / 2) // weight))
    # Halfway between values, so that rounding cannot move a common value into the next bin.
    return np.unique(np.maximum(values[cuts] / 2 + values[cuts + 1] / 2, np.nextafter(values[cuts], np.inf)))
