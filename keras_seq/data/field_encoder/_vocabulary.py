"""What an encoder has learned. `FieldEncoder` feeds it DataFrames, and `encode_table` the chunks of files."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder import _fields
from keras_seq.data.field_encoder._tally import Tally, count

_ROWS_TO_JUDGE_BY = 100


class Settings(NamedTuple):
    """An encoder's parameters, checked."""

    min_count: int
    num_bins: int
    categorical: list[str]
    hash_buckets: int | None


class Vocabulary:
    """The counts of each column's values, and the fields that follow from them. A loaded one has no counts."""

    def __init__(self, settings: Settings, tallies: list[Tally] | None, fields: list[_fields.Field] | None) -> None:
        self.settings, self.tallies, self._fields = settings, tallies or [], fields

    @classmethod
    def empty(cls, settings: Settings, names: list[str], owner: str) -> Self:
        """One that is ready to count these columns of `owner`."""
        if not names:
            raise ValueError(f"{owner} has no column to encode.")
        try:
            chosen = cells.find_columns(settings.categorical, names, owner)
        except ValueError as error:
            raise ValueError(f"`categorical` must name columns that are encoded. {error}") from None
        return cls(settings, [Tally(name, i in chosen, settings.hash_buckets) for i, name in enumerate(names)], None)

    def add(self, columns: list[cells.Column]) -> None:
        count(self.tallies, columns)
        self._fields = None

    def recount(self, batches: Iterable[list[cells.Column]]) -> None:
        """Given all that was added once more, counts the text of columns that looked numeric for too long."""
        lost = [i for i, tally in enumerate(self.tallies) if tally.lost_text]
        for i in lost:
            self.tallies[i] = self.tallies[i].restarted()
        for columns in batches if lost else ():
            count([self.tallies[i] for i in lost], [columns[i] for i in lost])

    def fields(self) -> list[_fields.Field]:
        """Decided on first use: sorting every vocabulary after each `add` would take quadratic time."""
        if self._fields is None:
            self._fields = [tally.field(self.settings.min_count, self.settings.num_bins) for tally in self.tallies]
        return self._fields

    def encode(self, columns: list[cells.Column], near_misses: bool) -> np.ndarray:
        """The ids, `(rows, fields)`. With `near_misses` it warns of an unknown value that looks like a known one."""
        ids = np.empty((len(columns), len(columns[0][1])), np.int32)
        exact = {cells.folded(name) for name in self.settings.categorical}

        def encode(field: _fields.Field, column: cells.Column, out: np.ndarray) -> None:
            values, rows = column
            value_ids = field.encode(values, rows)
            if near_misses and isinstance(field, _fields.Categories) and cells.folded(field.name) not in exact:
                field.warn_of_near_misses(values, value_ids)
            out[:] = value_ids.take(rows)

        if ids.size:
            cells.each_column(encode, self.fields(), columns, ids, rows=ids.shape[1])
        return np.ascontiguousarray(ids.T)

    def warn_if_all_unseen(self, counts: np.ndarray, owner: object) -> None:
        """Takes the sum of `unseen_counts` over all the ids of `owner`."""
        for field, rare, total in zip(self.fields(), *counts, strict=True):
            if field.size > _fields.FIRST and rare == total >= _ROWS_TO_JUDGE_BY:
                warnings.warn(
                    f"The encoder knows none of the values of column {field.name!r} in {owner}, so all get the id 0. "
                    "Are they spelled as in the training data, dates included?",
                    stacklevel=4,
                )


def unseen_counts(ids: np.ndarray) -> np.ndarray:
    """Each field's number of rows with the id 0, and its number with a value."""
    return np.stack([(ids == _fields.RARE).sum(axis=0), (ids != _fields.MISSING).sum(axis=0)])
