"""What a raw cell means as text or as a number, whatever type its column arrived in.

The rules here are part of the encoder's stored format, and `_layer.py` repeats them in TensorFlow ops.
"""

import re
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks, missing

T = TypeVar("T")
#: A column's distinct raw values, and each row's index among them. All later work is done once a value.
Column = tuple[pa.Array, np.ndarray]

TEXT = pa.large_string()
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"
LARGEST = 1e307  # Stands for infinity, with room to add to it.
MIXERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

#: Patterns and replacements that bring the ways of writing one time to one.
TIME_RULES = (
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2})T([0-9]{2}:[0-9]{2})", r"\1 \2"),
    (r"^(([0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]*[1-9])0+(Z|[-+][0-9:]+)?$", r"\1\3"),
    (r"^(([0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2})\.0+(Z|[-+][0-9:]+)?$", r"\1\3"),
    (r"^([0-9-]{10} [0-9:.]+[-+][0-9]{2}):([0-9]{2})$", r"\1\2"),
    (r"^([0-9-]{10}( [0-9:.]+)?)\+0000$", r"\1Z"),
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00(:00)?(Z|[-+][0-9]{4})?$", r"\1\3"),
)
_DIGITS = r"(\p{Nd}+(,\p{Nd}{3})*([.\x{FF0E}]\p{Nd}+)?|\p{Nd}+([.'\p{Zs}]\p{Nd}{3})*(,\p{Nd}+)?)([eE][-+]?[0-9]+)?"
#: A number as a spreadsheet displays it: with a decimal comma, thousands marks, brackets, a currency or a unit.
DISPLAYED = (
    rf"^\p{{Zs}}*[(']?[-+\x{{2212}}\x{{2013}}\x{{FF0D}}]?(\p{{Sc}} ?)?-?({_DIGITS}|[0-9]+\.[0-9]+\pL{{1,8}})"
    r"([)-]|\p{Zs}?[%\p{Sc}\p{So}]\pL?|\p{Zs}[\pL/]{1,8})?\p{Zs}*$"
)

_TIME = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}:[0-9]{2}:[0-9]{2})"
_ROWS_WORTH_THREADS = 20_000
_NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"


class BadCell(ValueError):
    """A fault in one cell, whose place the caller words: only it knows the file, and the rows before this batch."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message, row)
        self.message, self.row = message, row


def each_column(function: Callable[..., T], *arguments: Iterable[object], rows: int) -> list[T]:
    """`map`, in threads if the columns are long: pyarrow and NumPy release the interpreter's lock."""
    if rows < _ROWS_WORTH_THREADS:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        return list(pool.map(function, *arguments))


def all_distinct(names: Iterable[str], columns: Sequence[pd.Series | pa.ChunkedArray]) -> list[Column]:
    return each_column(distinct, names, columns, rows=len(columns[0]))


def distinct(name: str, column: pd.Series | pa.ChunkedArray) -> Column:
    """Reads a pandas or pyarrow column. In a column of lists, each row counts as a value of its own."""
    if isinstance(column, pd.Series):
        if isinstance(column.dtype, pd.CategoricalDtype):
            values, codes = distinct(name, pd.Series(column.cat.categories))
            return pa.concat_arrays([values, pa.nulls(1, values.type)]), np.append(codes, len(values))[column.cat.codes]
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Python objects of several types, or very long integers.
            column = pa.array([_cell_text(name, cell) for cell in column], TEXT)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType) and not is_list(column.type.storage_type):
        # Intervals, periods and UUIDs, as a CSV file would have them.
        codes, objects = pd.factorize(column.to_pandas(), use_na_sentinel=False)
        write = uuid.UUID if column.type.extension_name == "arrow.uuid" else None
        words = [write(bytes=each) if write and isinstance(each, bytes) else each for each in objects]
        return pa.array([_cell_text(name, word) for word in words], TEXT), codes
    if is_list(storage := getattr(column.type, "storage_type", column.type)):
        lists = column.cast(storage).cast(pa.large_list(storage.value_type))
        return lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists, np.arange(len(lists))
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} must hold one number or text in each cell. Received: {column.type}")
    if pa.types.is_duration(column.type):  # Its numbers would depend on the unit that happens to store it.
        raise ValueError(f"Column {name!r} holds durations. Turn them into numbers, as with `.dt.total_seconds()`.")
    if pa.types.is_null(column.type):
        column = column.cast(TEXT)
    elif pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    encoded = column.dictionary_encode(null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    values = encoded.dictionary
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(TEXT).cast(pa.float64())  # Through its digits, so that a float32 1.1 is 1.1.
    return values, encoded.indices.to_numpy()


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
    return column


def without(values: pa.Array, na_values: Sequence[str]) -> pa.Array:
    """The values, with null for those that equal one of `na_values` as text or as a number."""
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    if not na_values or not (is_text or is_numeric(values) or pa.types.is_decimal(values.type)):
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
    is_listed = is_listed | np.isin(numbers, np.clip(codes.astype(np.float64), -LARGEST, LARGEST))
    return pc.if_else(is_listed, pa.scalar(None, values.type), values)


def is_among(text: pa.Array, words: Iterable[str]) -> np.ndarray:
    """Marks the text that is one of these lower-case words, in any letter case."""
    return pc.is_in(pc.ascii_lower(text), pa.array(list(words), text.type)).to_numpy(zero_copy_only=False)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def refuse_lists(name: str, values: pa.Array) -> None:
    if is_list(values.type):
        raise ValueError(
            f"Column {name!r} must hold one number or text in each cell, but holds lists. To use them, fit an encoder "
            f'with kinds="auto", or with kinds={{{name!r}: "tokens"}}.'
        )


def is_numeric(values: pa.Array) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_floating(values.type)


def as_text(name: str, values: pa.Array) -> pa.Array:
    """The values without surrounding spaces, with 7.0 written as 7, and with "" for a missing one."""
    refuse_lists(name, values)
    if pa.types.is_floating(values.type):
        return pa.array([_float_text(x) for x in values.to_numpy(zero_copy_only=False).tolist()], TEXT)
    try:
        text = pc.ascii_trim_whitespace(values.cast(TEXT).fill_null(""))
    except pa.ArrowException as error:
        raise ValueError(f"Column {name!r} must hold numbers or UTF-8 text. Received: {values.type}") from error
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):  # Whatever the unit that stores it.
        return pc.replace_substring_regex(text, r"( 00:00:00(\.0+)?|\.0+)(Z|[-+][0-9]{4})?$", r"\3")
    if (characters(text)[0] == ord(".")).any():
        text = pc.replace_substring_regex(text, WHOLE_WITH_POINT, r"\1")
    return text


def has_times(text: pa.Array) -> bool:
    data = characters(text)[0]
    return bool(((data == ord(":")) | (data == ord("-"))).any() and matches(text, _TIME).any())


def usual_times(text: pa.Array) -> pa.Array:
    for pattern, replacement in TIME_RULES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def as_numbers(name: str, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The values as finite float64 or NaN, and a mask of those that are neither a number nor a word for missing."""
    if is_numeric(values):
        numbers, other = values.cast(pa.float64(), safe=False), np.zeros(len(values), bool)
    else:
        text = as_text(name, values)
        valid = matches(text, _NUMBER)
        numbers = pc.if_else(valid, text, None).cast(pa.float64())
        other = ~(valid | is_among(text, missing.WORDS_AMONG_NUMBERS))
    return np.clip(numbers.to_numpy(zero_copy_only=False), -LARGEST, LARGEST) + 0.0, other


def check_exact(name: str, values: pa.Array, rows: np.ndarray) -> None:
    """Refuses categories that are floats too large to tell neighbouring ids apart."""
    if pa.types.is_floating(values.type):
        size = np.abs(values.to_numpy(zero_copy_only=False))
        problem = "holds the float {!r}, which has lost its last digits. Read the column as text"
        too_large = (size > 2**53) & np.isfinite(size)
        refuse(too_large, values, rows, lambda value: f"Column {name!r} is categorical, but {problem.format(value)}")


def refuse(bad: np.ndarray, values: pa.Array, rows: np.ndarray, message: Callable[[object], str]) -> None:
    """Raises for the first row, if any, whose value is marked in `bad`."""
    if bad.any() and (bad_rows := bad[rows]).any():
        row = int(bad_rows.argmax())
        raise BadCell(message(values[int(rows[row])].as_py()), row)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def is_empty(text: pa.Array) -> np.ndarray:
    return pc.binary_length(text).to_numpy() == 0


def characters(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the strings end to end, and the offset of each string followed by the total."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def hashes(text: pa.Array) -> np.ndarray:
    """`mix(sum((byte[i] + 1) * mix(i + 1)))` modulo 2**64: a sum, so that NumPy and TensorFlow need no loop."""
    data, starts = characters(text)
    lengths = np.diff(starts)
    weights = _mix(np.arange(1, lengths.max(initial=0) + 1, dtype=np.uint64))
    terms = weights[np.arange(len(data)) - np.repeat(starts[:-1], lengths)] * (data + np.uint16(1))
    return _mix(np.diff(np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])[starts]))


def _mix(x: np.ndarray) -> np.ndarray:
    """Output number `x` of the SplitMix64 generator (Steele, Lea and Flood 2014)."""
    x = x * np.uint64(MIXERS[0])
    x = (x ^ (x >> np.uint64(30))) * np.uint64(MIXERS[1])
    x = (x ^ (x >> np.uint64(27))) * np.uint64(MIXERS[2])
    return x ^ (x >> np.uint64(31))


def folded(word: str) -> str:
    """What is left of a name or a category when letter case, spacing and a full stop are set aside."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", word).casefold()).strip().removesuffix(".")


def find_columns(wanted: Iterable[object], present: list[str], owner: str) -> list[int]:
    """The position in `present` of each wanted name: exactly, or else the only one that is spelled alike."""
    wanted = [str(name) for name in wanted]
    places = {name: i for i, name in enumerate(present)}
    spare = list(places.keys() - set(wanted))
    found = []
    for name in wanted:
        alike = [name] if name in places else [other for other in spare if folded(other) == folded(name)]
        if len(alike) != 1:
            raise ValueError(
                f"{owner} has no column {name!r}.{checks.suggestion(name, sorted(spare))} "
                f"Its columns are {[other[:40] for other in present[:60]]}."
            )
        if present.count(alike[0]) > 1:
            raise ValueError(f"{owner} has more than one column named {alike[0]!r}.")
        spare = [other for other in spare if other != alike[0]]
        found.append(places[alike[0]])
    return found


def _cell_text(name: str, cell: object) -> str:
    if not (pd.api.types.is_scalar(cell) or isinstance(cell, uuid.UUID)):
        raise ValueError(f"Column {name!r} must hold one number or text in each cell. Received: {cell!r}")
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        return _float_text(float(str(cell)))
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _float_text(x: float) -> str:
    return "" if x != x else str(int(x)) if x.is_integer() and abs(x) <= 2**53 else repr(x)
