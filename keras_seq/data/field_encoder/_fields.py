"""The four kinds of fitted field. Each maps a column's distinct values to ids, and is stored as a JSON object."""

import functools
import unicodedata
import warnings
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config
from keras_seq.data.field_encoder import _cells as cells

RARE, MISSING, FIRST = 0, 1, 2
MAX_BUCKETS = 2**31 - 1 - FIRST

# Past this many categories, values that differ only in letter case are taken for ids.
MAX_KEYWORDS = 1000

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class Field:
    """A column's name, how many ids it has, and the rule that gives them."""

    kind: str
    name: str
    size: int

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        """The id of each of a column's distinct `values`. `rows` only serves to say where a fault is."""
        raise NotImplementedError

    def get_config(self) -> Config:
        raise NotImplementedError


class Numeric(Field):
    """Cuts the number line at `edges`, and gives each piece one of `ids`."""

    edges: np.ndarray
    ids: np.ndarray

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        numbers, other = cells.as_numbers(self.name, values)
        fitted = f"Column {self.name!r} was fitted on numbers"
        cells.refuse(other, values, rows, lambda value: f"{fitted}, but holds {value!r}. Write it as a plain number")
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

    def __init__(self, name: str, values: Iterable[float]) -> None:
        self.name, self.values = name, _rising(values)
        self.size = FIRST + len(self.values)
        # Of equal points `unique` keeps the first, so a twin never takes the place of a value.
        points, places = np.unique(np.append(self.values, _float32_twins(self.values)), return_index=True)
        # Parsers disagree about a float's last bits. The floor is for TensorFlow, which reads a subnormal as 0.
        slack = np.maximum(4 * np.spacing(np.abs(points)), 1e-300)
        self.edges = np.maximum.accumulate(np.stack([points - slack, points + slack], 1).ravel())
        self.ids = np.full(len(self.edges) + 1, RARE, np.int32)
        self.ids[1::2] = FIRST + places % max(1, len(self.values))

    def get_config(self) -> Config:
        return {"values": self.values.tolist()}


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

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        cells.check_exact(self.name, values, rows)
        text, (keys, key_ids) = cells.as_text(self.name, values), self.table
        ids = np.append(key_ids, np.int32(RARE))[pc.index_in(text, keys).fill_null(-1).to_numpy()]
        if cells.is_numeric(values) and (ids == RARE).any():
            padded = self.values.filter(cells.matches(self.values, r"^-?(0[0-9]+|[0-9]+\.[0-9]+0)$"))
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


class Hashed(Field):
    kind = "hashed"

    def __init__(self, name: str, buckets: int) -> None:
        self.name, self.buckets = name, check_buckets(buckets)
        self.size = FIRST + self.buckets

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        cells.check_exact(self.name, values, rows)
        text = cells.as_text(self.name, values)
        buckets = (cells.hashes(text) % np.uint64(self.buckets)).astype(np.int32)
        return np.where(cells.is_empty(text), MISSING, FIRST + buckets)

    def get_config(self) -> Config:
        return {"buckets": self.buckets}


def to_config(field: Field) -> Config:
    return {"name": field.name, "kind": field.kind, **field.get_config()}


def from_config(config: Config) -> Field:
    kinds: dict[str, Callable[..., Field]] = {kind.kind: kind for kind in (Bins, Numbers, Categories, Hashed)}
    options = dict(config)
    if not isinstance(options["name"], str):
        raise ValueError(f"expected a field's name to be text, found {options['name']!r}")
    return kinds[checks.choice("kind", options.pop("kind"), kinds)](**options)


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
