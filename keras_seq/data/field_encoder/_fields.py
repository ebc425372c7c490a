"""The fitted fields of single numbers and words. Each encodes a column's distinct values, and is stored as JSON."""

import functools
import hashlib
import json
import math
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks, fields
from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq._core.types import ArrayLike, Config
from keras_seq.data.field_encoder import _cells as cells

MAX_BUCKETS = 2**31 - 1 - FIRST

# Past this many categories, values that differ only in letter case are taken for ids.
MAX_KEYWORDS = 1000

# For so few values, a dict is quicker than pyarrow, which hashes the whole vocabulary at each call.
_FEW_VALUES = 128

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class Field:
    """A name, a number of ids, and the rule that gives them."""

    kind: str
    name: str
    size: int
    #: The kind and the width that a model sees.
    role, width = "category", 1
    #: The column, for a field that is named otherwise, and the field whose vocabulary it uses.
    source: str | None = None
    shares: str | None = None
    #: The digests that it had before it grew.
    earlier: tuple[str, ...] = ()

    @property
    def column(self) -> str:
        return self.name if self.source is None else self.source

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        """The code of each of a column's distinct `values`. `rows` only serves to say where a fault is."""
        raise NotImplementedError

    def encode_cell(self, cell: object) -> float | Sequence[float] | np.ndarray | None:
        """A short cut to the code of one plain cell. None leaves it to `encode`."""
        return None

    def get_config(self) -> Config:
        raise NotImplementedError

    @functools.cached_property
    def digest(self) -> str:
        """Changes with the meaning of any id."""
        return hashlib.sha256(self.kind.encode() + self._content()).hexdigest()[:16]

    def _content(self) -> bytes:
        return json.dumps(self.get_config(), sort_keys=True).encode()

    def summary(self) -> str:
        """What it is, for people."""
        return "number" if isinstance(self, Bins | Knots) else f"category ({self._count()})"

    def _count(self) -> str:
        return f"{self.size - FIRST:,} {'hashed ids' if isinstance(self, Hashed) else 'values'}"

    def describe(self) -> fields.Field:
        return fields.Field(self.size, self.role, self.width, self.shares, (*self.earlier, self.digest))


class Numeric(Field):
    """Cuts the number line at `edges`, and gives each piece one of `ids`."""

    edges: np.ndarray
    ids: np.ndarray

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        numbers = numbers_of(self.column, values, rows)
        return np.where(np.isnan(numbers), MISSING, self.ids[np.searchsorted(self.edges, numbers, side="right")])


class Bins(Numeric):
    kind = "bins"

    def __init__(self, name: str, edges: Iterable[float]) -> None:
        self.name, self.edges = name, _rising(edges)
        self.size = FIRST + len(self.edges) + 1
        self.ids = np.arange(FIRST, self.size, dtype=np.int32)

    def get_config(self) -> Config:
        return {"edges": self.edges.tolist()}


class Numbers(Numeric):
    kind = "numbers"

    added = np.zeros(0)

    def __init__(self, name: str, values: Iterable[float], added: Iterable[float] = ()) -> None:
        self.name, self.values, self.added = name, _rising(values), np.asarray(added, np.float64)
        known = np.append(self.values, self.added)
        self.size = FIRST + len(_rising(np.sort(known)))
        # Of equal points `unique` keeps the first, so a twin never takes the place of a value.
        points, places = np.unique(np.append(known, _float32_twins(known)), return_index=True)
        # Parsers disagree about a float's last bits. The floor is for TensorFlow, which reads a subnormal as 0.
        slack = np.maximum(4 * np.spacing(np.abs(points)), 1e-300)
        self.edges = np.maximum.accumulate(np.stack([points - slack, points + slack], 1).ravel())
        self.ids = np.full(len(self.edges) + 1, RARE, np.int32)
        self.ids[1::2] = FIRST + places % max(1, len(known))

    def get_config(self) -> Config:
        return {"values": self.values.tolist(), **({"added": self.added.tolist()} if len(self.added) else {})}


class Knots(Field):
    """Gives a number its position among the ids of the `knots`. Beyond the outer ones it stays at theirs."""

    kind, role = "knots", "number"

    def __init__(self, name: str, knots: Iterable[float]) -> None:
        self.name, self.knots = name, _rising(knots)
        self.size = FIRST + checks.integer("the number of knots", len(self.knots))
        self._ids = np.arange(FIRST, self.size, dtype=np.float64)

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        numbers = numbers_of(self.column, values, rows)
        return np.where(np.isnan(numbers), MISSING, np.interp(numbers, self.knots, self._ids))

    def encode_cell(self, cell: object) -> float | None:
        if not (type(cell) is float or (type(cell) is int and abs(cell) < 2**53)):
            return None
        return MISSING if math.isnan(cell) else float(np.interp(cell, self.knots, self._ids))

    def get_config(self) -> Config:
        return {"knots": self.knots.tolist()}


class Categories(Field):
    kind = "categories"

    def __init__(self, name: str, values: list[str] | pa.Array) -> None:
        if not isinstance(values, list | pa.Array):
            raise ValueError(f"expected a list of categories, found {values!r}")
        self.name, self.values = name, pa.array(values, cells.TEXT)
        self.size = FIRST + len(self.values)
        if self.values.null_count or cells.is_empty(self.values).any() or len(self.values.unique()) < len(values):
            raise ValueError("expected distinct categories, none of them empty")

    @functools.cached_property
    def table(self) -> tuple[pa.Array, np.ndarray]:
        """Every known spelling and its id. TensorFlow cannot normalise Unicode, so both forms of accents are listed."""
        places = np.flatnonzero(_has_other_spellings(self.values))
        known = dict(zip(self.values.take(places).to_pylist(), (places + FIRST).tolist(), strict=True))
        others = {unicodedata.normalize("NFD", word): i for word, i in known.items()}
        others |= {other: known[word] for other, word in _BOOLEANS.items() if word in known}
        others = {"": MISSING} | {word: i for word, i in others.items() if word not in known}
        keys = pa.concat_arrays([self.values, pa.array(list(others), cells.TEXT)])
        return keys, np.concatenate([np.arange(FIRST, self.size), list(others.values())]).astype(np.int32)

    @functools.cached_property
    def times(self) -> tuple[pa.Array, np.ndarray] | None:
        """If it holds times: the values in their usual spelling, and their ids."""
        if not cells.has_times(self.values):
            return None
        usual = cells.usual_times(self.values)
        firsts = pc.index_in(usual.unique(), usual).to_numpy()
        return usual.take(firsts), (FIRST + firsts).astype(np.int32)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.table[0].to_pylist(), self.table[1].tolist(), strict=True))

    @functools.cached_property
    def _padded(self) -> pa.Array:
        return self.values.filter(cells.matches(self.values, r"^-?(0[0-9]+|[0-9]+\.[0-9]+0)$"))

    def encode_cell(self, cell: object) -> int | None:
        if cell is None or (type(cell) is float and math.isnan(cell)):
            return MISSING
        if type(cell) is float and cell.is_integer() and abs(cell) <= 2**53:
            cell = int(cell)
        return self._ids.get(str(cell)) if type(cell) in (str, int, bool) else None

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        cells.check_exact(self.column, values, rows)
        text = cells.as_text(self.column, values)
        if len(text) <= _FEW_VALUES and "_ids" in vars(self):
            ids = np.array([self._ids.get(word, RARE) for word in text.to_pylist()], np.int32)
        else:
            ids = _looked_up(text, *self.table)
        if self.times and (unknown := ids == RARE).any():
            ids[unknown] = _looked_up(cells.usual_times(text.filter(unknown)), *self.times)
        if cells.is_numeric(values) and (ids == RARE).any() and len(padded := self._padded):
            cells.refuse(
                (ids == RARE) & np.isin(cells.as_numbers(self.name, values)[0], padded.cast(pa.float64())),
                values,
                rows,
                lambda value: (
                    f"Column {self.name!r} was fitted on text such as {padded[0].as_py()!r}, but holds the number "
                    f"{value!r}, which has lost its zeros. Read the column as text"
                ),
            )
        return ids

    def warn_of_near_misses(self, values: pa.Array, ids: np.ndarray) -> None:
        """Warns if a value that got no id of its own is a category in another spelling."""
        if len(self.values) <= MAX_KEYWORDS and 0 < (ids == RARE).sum() <= MAX_KEYWORDS:
            warn_of_lookalikes(self.name, self.values, cells.as_text(self.name, values.filter(ids == RARE)))

    def get_config(self) -> Config:
        return {"values": self.values.to_pylist()}

    def _content(self) -> bytes:
        data, starts = cells.characters(self.values)
        return starts.astype("<i8").tobytes() + data.tobytes()


class Hashed(Field):
    kind = "hashed"

    def __init__(self, name: str, buckets: int) -> None:
        self.name, self.buckets = name, check_buckets(buckets)
        self.size = FIRST + self.buckets

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        cells.check_exact(self.name, values, rows)
        text = cells.as_text(self.name, values)
        buckets = (cells.hashes(text) % np.uint64(self.buckets)).astype(np.int32)
        ids = np.where(cells.is_empty(text), MISSING, FIRST + buckets)
        if self.source is not None and cells.is_numeric(values):  # Beside a number, only whole ones are codes.
            ids[cells.as_numbers(self.column, values)[0] % 1 > 0] = RARE
        return ids

    def get_config(self) -> Config:
        return {"buckets": self.buckets}


def numbers_of(name: str, values: pa.Array, rows: np.ndarray) -> np.ndarray:
    """The values of a column that must be numeric, with NaN for missing."""
    numbers, other = cells.as_numbers(name, values)
    rule = f"Column {name!r} was fitted on numbers"
    cells.refuse(other, values, rows, lambda value: f"{rule}, but holds {value!r}. Write it as a plain number")
    return numbers


def _looked_up(text: pa.Array, keys: pa.Array, ids: np.ndarray) -> np.ndarray:
    return np.append(ids, np.int32(RARE))[pc.index_in(text, keys).fill_null(-1).to_numpy()]


def check_buckets(buckets: int) -> int:
    if checks.integer("hash_buckets", buckets) > MAX_BUCKETS:
        raise ValueError(f"`hash_buckets` must be at most {MAX_BUCKETS}. Received: hash_buckets={buckets}")
    return int(buckets)


def usual_spelling(text: pa.Array) -> pa.Array:
    """The text with accents composed and booleans in lower case. `Categories.table` lists the way back."""
    odd = _has_other_spellings(text)
    if not odd.any():
        return text
    words = [_BOOLEANS.get(word) or unicodedata.normalize("NFC", word) for word in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, pa.array(odd), pa.array(words, cells.TEXT))


def warn_of_lookalikes(name: str, known: pa.Array, others: pa.Array) -> None:
    by_fold = {cells.folded(word): word for word in known.to_pylist()}
    for word in others.to_pylist():
        # One or two letters in either case are more often codes than slips.
        if len(word) > 2 and (alike := by_fold.get(cells.folded(word), word)) != word:
            warnings.warn(
                f"Column {name!r} has both {alike!r} and {word!r}, which differ only in letter case, spacing or a full "
                "stop, and count as different values. Spell them alike, or name the column in `categorical` if they "
                "do differ.",
                stacklevel=2,
            )
            return


def _has_other_spellings(text: pa.Array) -> np.ndarray:
    boolean = pc.is_in(text, pa.array([*_BOOLEANS, "true", "false"], cells.TEXT))
    return pc.or_(boolean, pc.invert(pc.string_is_ascii(text))).to_numpy(zero_copy_only=False)


def _float32_twins(values: np.ndarray) -> np.ndarray:
    """For 0.1, what a float32 0.1 becomes as a float64, and the reverse. Other values stand for themselves."""
    fractions = values != np.round(values)
    narrow = np.where(fractions, values, 0).astype(np.float32)
    widened, digits = narrow.astype(np.float64), narrow.astype(str).astype(np.float64)
    return np.select([~fractions, values == digits, values == widened], [values, widened, digits], values)


def _rising(numbers: ArrayLike) -> np.ndarray:
    array = np.asarray(numbers, np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or (np.diff(array) <= 0).any():
        raise ValueError("expected a list of finite numbers in rising order")
    return array
