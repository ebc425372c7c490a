"""What a kind of column implements, and the registry of kinds. docs/contributing.md has an example."""

import abc
import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.fields import Field
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder._column import ColumnValues

#: A `tf.TensorSpec`.
TensorSpec: TypeAlias = Any
#: TensorFlow's hash tables from text to ids, by the names that `Kind.lookups` gave them.
LookupTables: TypeAlias = Mapping[str, Any]

# With `min_count="auto"`, the values that occur once keep their ids in a column with at least so many that recur,
_MIN_RECURRING_IDS = 64
# with no more values than this in all,
_MAX_IDS_KEPT_WHOLE = 20_000
# and in which they are no more than this share of the rows.
_MAX_SINGLE_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class ColumnSettings:
    """The encoder's arguments, as they apply to one column.

    Attributes:
        is_named: Whether the user gave its kind.
        option: The second item of a kind such as `("tokens", "item")`.
        is_exact: Whether it is named in `categorical`.
    """

    min_count: int | str
    num_bins: int
    hash_buckets: int | None
    max_tokens: int
    is_named: bool = False
    option: str | None = None
    is_exact: bool = False

    def gets_id(self, counts: np.ndarray) -> np.ndarray:
        """Which of a column's values, with these counts, have an id of their own."""
        if isinstance(self.min_count, int):
            return counts >= self.min_count
        recurs = counts > 1
        holds_ids = recurs.sum() >= _MIN_RECURRING_IDS and len(counts) <= _MAX_IDS_KEPT_WHOLE
        mostly_recurs = np.count_nonzero(~recurs) <= _MAX_SINGLE_SHARE * counts.sum()
        return recurs | (holds_ids and mostly_recurs)


class Tally(abc.ABC):
    """Learns one column batch by batch. The result should not depend on how the rows were cut into batches."""

    def check(self, column: ColumnValues) -> None:  # noqa: B027
        """Raises if `add` must not be given this batch. No column is added to until all are checked."""

    @abc.abstractmethod
    def add(self, column: ColumnValues) -> None:
        """Counts a batch."""

    @abc.abstractmethod
    def fields(self) -> "list[Kind]":
        """The fields that follow from the batches so far."""

    def restarted(self) -> "Tally | None":
        """An empty tally to count the column again with, if this one dropped counts that it turned out to need."""
        return None

    def suspected_code(self) -> float | None:
        """A number that seems to stand for a missing value, unless it fills most of the column."""
        return None


class Kind(abc.ABC):
    """A kind of column. The class guesses and counts such columns, and an instance is one fitted field.

    The constructor takes the field's `name` and whatever `get_config` returns, and sets `size`.
    """

    #: The word for it in `kinds`.
    word: ClassVar[str]
    #: Kinds are asked to `guess` in rising order of this.
    rank: ClassVar[int] = 0
    #: Whether `kinds` may hold `(word, option)`.
    takes_option: ClassVar[bool] = False
    #: Its name in saved encoders. A change to what its ids mean needs a new one.
    tag: str

    #: What a model sees: the `kind`, `width`, `size` and `shares` of a `Field`.
    role = "category"
    width = 1
    size: int
    shares: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        #: The column that it reads.
        self.column = name
        #: The digests that it had before it grew.
        self.earlier: tuple[str, ...] = ()

    @classmethod
    def guess(cls, column: ColumnValues) -> bool:
        """Whether a column seems to be of this kind, judged by the first batch that has values in it."""
        return False

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        """An empty tally for the column whose first batch this is. The default is for a kind that learns nothing."""
        return _Unlearned(cls(column.name))

    @abc.abstractmethod
    def encode(self, column: ColumnValues) -> np.ndarray:
        """The code of each of `column.values`, of shape `(values,)` or `(values, width)`."""

    def encode_cell(self, cell: object) -> float | Sequence[float] | None:
        """A short cut to the code of one plain Python value. None leaves it to `encode`."""
        return None

    def complaint(self, column: ColumnValues, codes: np.ndarray) -> str | None:
        """Says how an encoded batch is unlike the training data, if it is."""
        return None

    def input_spec(self) -> TensorSpec:
        """How a SavedModel takes the column."""
        return tf.TensorSpec((None,), tf.string)

    def lookups(self) -> dict[str, tuple[pa.Array, np.ndarray]]:
        """The keys and ids of the tables that `encode_tensor` needs. Fields share tables of the same name."""
        return {}

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        """`encode` in TensorFlow ops, for each row of a raw column."""
        raise ValueError(f"Column {self.column!r} is of the kind {self.word!r}, which has no TensorFlow form.")

    def check_export(self) -> None:  # noqa: B027
        """Raises if `encode_tensor` would not give the codes of `encode`."""

    def unknown(self, column: ColumnValues) -> tuple[pa.Array, np.ndarray] | None:
        """For a kind that can grow: the text of the values that have no id, and how often each occurs."""
        return None

    def extended(self, values: pa.Array) -> "Kind":
        """A copy that has ids at the end for values that `unknown` returned."""
        return self

    @classmethod
    def settle(cls, fields: "list[Kind]", settings: Mapping[str, ColumnSettings]) -> "list[Kind]":
        """Revises all the fields once every column is fitted. `settings` are by column."""
        return fields

    def linked(self, fields: "Mapping[str, Kind]") -> "Kind":
        """For a field that `shares`: a copy that uses the one of that name among `fields`."""
        return self

    def get_config(self) -> Config:
        return {}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**config)

    def summary(self) -> str:
        """A few words on the field, for reports."""
        return self.word

    @functools.cached_property
    def digest(self) -> str:
        """A short hash that changes with the meaning of any id, by which a model knows its encoder."""
        return hashlib.sha256(self.tag.encode() + self.digested()).hexdigest()[:16]

    def digested(self) -> bytes:
        """The bytes that `digest` hashes, after the tag."""
        return json.dumps(self.get_config(), sort_keys=True).encode()

    def describe(self) -> Field:
        """The field as a model sees it."""
        return Field(self.size, self.role, self.width, self.shares, (*self.earlier, self.digest))

    def as_part(self, part: str) -> Self:
        """Names it as one of several fields of its column."""
        self.name = f"{self.column}.{part}"
        return self

    def replacing(self, old: "Kind") -> Self:
        """Gives it the name, the column and the history of the field whose place it takes."""
        self.name = old.name
        self.column = old.column
        self.earlier = old.earlier
        return self


class _Unlearned(Tally):
    """The tally of a kind that learns nothing from the data."""

    def __init__(self, field: Kind) -> None:
        self._field = field

    def add(self, column: ColumnValues) -> None:
        pass

    def fields(self) -> list[Kind]:
        return [self._field]


#: The kinds that `kinds` can name, by their words.
KINDS: dict[str, type[Kind]] = {}
#: The classes of saved fields, by their tags.
STORED: dict[str, type[Kind]] = {}

K = TypeVar("K", bound=type[Kind])


def register(kind: K) -> K:
    """A class decorator that lets a kind be guessed, named and loaded. Its `tag` defaults to its `word`."""
    if "tag" not in vars(kind):
        kind.tag = kind.word
    if "word" in vars(kind):
        KINDS[kind.word] = kind
    STORED[kind.tag] = kind
    return kind


def to_saved(field: Kind) -> Config:
    """A field as docs/formats.md describes it."""
    saved = {"name": field.name, "kind": field.tag, **field.get_config()}
    if field.column != field.name:
        saved["column"] = field.column
    if field.earlier:
        saved["earlier"] = list(field.earlier)
    return saved


def from_saved(saved: Config) -> Kind:
    """Rebuilds a field from what `to_saved` gave."""
    config = dict(saved)
    column = config.pop("column", config["name"])
    earlier = tuple(config.pop("earlier", ()))
    if not isinstance(config["name"], str) or not isinstance(column, str):
        raise ValueError(f"expected a field's name to be text, found {config['name']!r}")
    tag = checks.choice("kind", config.pop("kind"), STORED)
    field = STORED[tag].from_config(config)
    field.column = column
    field.earlier = earlier
    return field


def linked(fields: list[Kind]) -> list[Kind]:
    """The fields, in which each one that shares another's ids uses that field as it is now."""
    by_name = {field.name: field for field in fields}
    return [field.linked(by_name) for field in fields]
