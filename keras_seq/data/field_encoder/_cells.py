"""What raw cells mean as text or as numbers, whatever type their column arrived in.

These rules are part of the encoder's stored format.
"""

import math
import re
import unicodedata
import uuid
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks, missing

TEXT = pa.large_string()
NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
#: Stands for infinity, with room to add to it.
LARGEST = 1e307
#: float64 holds every whole number up to here.
LARGEST_EXACT = 2**53

_DIGITS = r"(\p{Nd}+(,\p{Nd}{3})*([.\x{FF0E}]\p{Nd}+)?|\p{Nd}+([.'\p{Zs}]\p{Nd}{3})*(,\p{Nd}+)?)([eE][-+]?[0-9]+)?"
#: A number as a spreadsheet displays it: with a decimal comma, thousands marks, brackets, a currency or a unit.
DISPLAYED = (
    rf"^\p{{Zs}}*[(']?[-+\x{{2212}}\x{{2013}}\x{{FF0D}}]?((\p{{Sc}}|USD|EUR|GBP|CHF|JPY|Rs\.?) ?)?-?"
    rf"({_DIGITS}|[0-9]+\.[0-9]+\pL{{1,8}})"
    r"([)-]|\p{Zs}?[%\p{Sc}\p{So}]\pL?|\p{Zs}[\pL/]{1,8})?\p{Zs}*$"
)


class BadCell(ValueError):
    """A bad cell in row `row` of a batch. The caller catches it to add the place, which only it knows."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message, row)
        self.message = message
        self.row = row


def distinct(name: str, column: pd.Series | pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct values, and each row's index among them. Each list counts as a value of its own."""
    if isinstance(column, pd.Series):
        if isinstance(column.dtype, pd.CategoricalDtype):
            return _distinct_categories(name, column)
        column = _as_arrow(name, column)
    column = plain(column)
    storage = getattr(column.type, "storage_type", column.type)
    if is_list(storage):
        lists = _joined(column.cast(storage).cast(pa.large_list(storage.value_type)))
        return lists, np.arange(len(lists))
    if isinstance(column.type, pa.BaseExtensionType):
        return _distinct_objects(name, column)
    return _distinct_scalars(name, column)


def _distinct_categories(name: str, column: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """The categories, followed by a null. pandas's code for a missing value is -1, which picks that null."""
    values, indices = distinct(name, pd.Series(column.cat.categories))
    with_null = pa.concat_arrays([values, pa.nulls(1, values.type)])
    indices = np.append(indices, len(values))
    return with_null, indices[column.cat.codes]


def _distinct_scalars(name: str, column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} must hold one number or text in each cell. Received: {column.type}")
    if pa.types.is_duration(column.type):  # Its numbers would depend on the unit that happens to store it.
        raise ValueError(f"Column {name!r} holds durations. Turn them into numbers, as with `.dt.total_seconds()`.")
    encoded = _joined(column.dictionary_encode(null_encoding="encode"))
    values = encoded.dictionary
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(TEXT).cast(pa.float64())  # Through its digits, so that a float32 1.1 is 1.1.
    return values, encoded.indices.to_numpy()


def _as_arrow(name: str, column: pd.Series) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Python objects of several types, or very long integers.
        return pa.array([_cell_text(name, cell) for cell in column], TEXT)


def _joined(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    return column


def _distinct_objects(name: str, column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """`distinct` for intervals, periods and UUIDs, which become the text that a CSV file would have."""
    codes, objects = pd.factorize(column.to_pandas(), use_na_sentinel=False)
    if column.type.extension_name == "arrow.uuid":
        objects = [uuid.UUID(bytes=each) if isinstance(each, bytes) else each for each in objects]
    return pa.array([_cell_text(name, each) for each in objects], TEXT), codes


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The same values in one of the Arrow types that all of pyarrow's functions take."""
    if pa.types.is_dictionary(column.type):
        if pa.types.is_string_view(column.type.value_type):
            column = column.cast(pa.dictionary(column.type.index_type, TEXT))
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return column.cast(TEXT)
    if pa.types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return column.cast(pa.decimal128(kind.precision, kind.scale))
    if is_list(kind) and pa.types.is_string_view(kind.value_type):
        return column.cast(pa.large_list(TEXT))
    return column


def without(values: pa.Array, na_values: Sequence[str]) -> pa.Array:
    """The values, with null for those that equal one of `na_values` as text or as a number."""
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    is_comparable = is_text or is_numeric(values) or pa.types.is_decimal(values.type)
    if not na_values or not is_comparable:
        return values
    codes = np.array(missing.listed_numbers(na_values))
    if is_text:
        text = pc.ascii_trim_whitespace(values.cast(TEXT))
        numbers, _ = as_numbers("", pc.replace_substring(text, ",", "."))
        is_listed = pc.is_in(text, pa.array(na_values, TEXT)).to_numpy(zero_copy_only=False)
    else:
        numbers, _ = as_numbers("", values)
        is_listed = np.zeros(len(values), bool)
    if pa.types.is_float32(values.type):
        codes = codes.astype(np.float32)
    codes = np.clip(codes.astype(np.float64), -LARGEST, LARGEST)  # As `as_numbers` clips the values.
    is_listed = is_listed | np.isin(numbers, codes)
    return pc.if_else(is_listed, pa.scalar(None, values.type), values)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_numeric(values: pa.Array) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_floating(values.type)


def is_temporal(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def as_text(name: str, values: pa.Array) -> pa.Array:
    """The values without surrounding spaces, with 7.0 written as 7, and with "" for a missing one."""
    if is_list(values.type):
        raise ValueError(
            f"Column {name!r} must hold one number or text in each cell, but holds lists. To use them, fit an encoder "
            f'with kinds={{{name!r}: "tokens"}}.'
        )
    if pa.types.is_floating(values.type):
        return pa.array([_float_text(x) for x in values.to_numpy(zero_copy_only=False).tolist()], TEXT)
    try:
        text = pc.ascii_trim_whitespace(values.cast(TEXT).fill_null(""))
    except pa.ArrowException as error:
        raise ValueError(f"Column {name!r} must hold numbers or UTF-8 text. Received: {values.type}") from error
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):  # Whatever the unit that stores it.
        return pc.replace_substring_regex(text, r"( 00:00:00(\.0+)?|\.0+)(Z|[-+][0-9]{4})?$", r"\3")
    if has_character(text, "."):
        text = pc.replace_substring_regex(text, WHOLE_WITH_POINT, r"\1")
    return text


def as_numbers(name: str, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The values as finite float64 or NaN, and a mask of those that are neither a number nor a word for missing."""
    if is_numeric(values):
        numbers = values.cast(pa.float64(), safe=False)
        is_other = np.zeros(len(values), bool)
    else:
        text = as_text(name, values)
        is_number = matches(text, NUMBER)
        numbers = pc.if_else(is_number, text, None).cast(pa.float64())
        is_other = ~(is_number | is_among(text, missing.WORDS_AMONG_NUMBERS))
    # Adding zero turns -0.0 into 0.0.
    return np.clip(numbers.to_numpy(zero_copy_only=False), -LARGEST, LARGEST) + 0.0, is_other


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Marks the strings in which the pattern is found."""
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def is_empty(text: pa.Array) -> np.ndarray:
    return pc.binary_length(text).to_numpy() == 0


def is_among(text: pa.Array, words: Sequence[str]) -> np.ndarray:
    """Marks the text that is one of these lower-case words, in any letter case."""
    # Most text is too long to be one, which is far quicker to find out.
    found = pc.binary_length(text).to_numpy(zero_copy_only=False) <= max(map(len, words))
    short = pc.ascii_lower(text.filter(found))
    found[found] = pc.is_in(short, pa.array(words, text.type)).to_numpy(zero_copy_only=False)
    return found


def characters(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the strings end to end, and the offset of each string followed by the total."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def has_character(text: pa.Array, character: str) -> bool:
    """Whether any of the strings has this ASCII character. It is far quicker than a pattern."""
    data, _ = characters(text)
    return bool((data == ord(character)).any())


def folded(word: str) -> str:
    """A name or a label without its letter case, extra spaces, underscores and last full stop, for comparing."""
    word = unicodedata.normalize("NFKC", word).casefold()
    word = re.sub(r"[\s_]+", " ", word)
    return word.strip().removesuffix(".")


def find_columns(wanted: Iterable[object], present: list[str], owner: str) -> list[int]:
    """The position in `present` of each wanted name: exactly, or else the only one that is spelled alike."""
    names = [str(name) for name in wanted]
    places = {name: place for place, name in enumerate(present)}
    unclaimed = places.keys() - set(names)
    found = {}
    for name in dict.fromkeys(names):
        alike = [name]
        if name not in places:
            alike = [other for other in unclaimed if folded(other) == folded(name)]
        if len(alike) != 1:
            raise ValueError(
                f"{owner} has no column {name!r}.{checks.suggestion(name, sorted(unclaimed))} "
                f"Its columns are {[other[:40] for other in present[:60]]}."
            )
        if present.count(alike[0]) > 1:
            raise ValueError(f"{owner} has more than one column named {alike[0]!r}.")
        unclaimed.discard(alike[0])
        found[name] = places[alike[0]]
    return [found[name] for name in names]


def _cell_text(name: str, cell: object) -> str:
    """One Python value as `as_text` would write it."""
    if not (pd.api.types.is_scalar(cell) or isinstance(cell, uuid.UUID)):
        raise ValueError(f"Column {name!r} must hold one number or text in each cell. Received: {cell!r}")
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        return _float_text(float(str(cell)))
    if isinstance(cell, bytes):
        return cell.decode()
    return str(cell)


def _float_text(x: float) -> str:
    if math.isnan(x):
        return ""
    if x.is_integer() and abs(x) <= LARGEST_EXACT:
        return str(int(x))
    return repr(x)
