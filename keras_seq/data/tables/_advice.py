"""Works out every argument that a text file needs, so that one error can name them all."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables import _layout
from keras_seq.data.tables._decimal_comma import first_decimal_comma, with_decimal_points
from keras_seq.data.tables._dialect import Dialect, Record
from keras_seq.data.tables._layout import Layout
from keras_seq.data.tables._options import ReadOptions

_HEADER_SEARCH_ROWS = 60


def advice(lines: list[str], dialect: Dialect, options: ReadOptions, wanted: Sequence[str]) -> str:
    """Sentences, each led by a space. `lines` are the file's first, and `wanted` are names that it should have."""
    sentences = []
    first_line = options.skip_rows + 1
    top = lines[: 2 * _HEADER_SEARCH_ROWS]
    likeliest = _layout.find_dialect(top, dataclasses.replace(options, sep=None))
    if likeliest.sep != dialect.sep and _width(likeliest, top) > _width(dialect, top):
        sentences.append(f"The separator seems to be {likeliest.sep!r}: pass sep={likeliest.sep!r}.")
        dialect = likeliest

    records = dialect.records(lines, first_line)
    layout = _layout.find_layout(dialect, records, options)
    start = _start(layout, records, wanted)
    if start:
        line = records[start].line
        sentences.append(f"The table seems to start at line {line}, below a title: pass skip_rows={line - 1}.")
        layout = _layout.find_layout(dialect, records[start:], options)

    width = _layout.usual_width(records)
    is_unknown = bool(wanted) and not any(_has_names(layout.names, [name]) for name in wanted)
    if options.names is None and lacks_header(layout):
        sentences.append(f"The file seems to have no header: pass `names`, one for each of its {width} columns.")
    elif options.names is None and is_unknown:
        sentences.append("If the file has no header, pass `names`.")
    sentences += _about_numbers(layout, width, options)
    return "".join(f" {sentence}" for sentence in sentences)


def lacks_header(layout: Layout) -> bool:
    """Whether the names include numbers, other than a count such as pandas gives to columns."""
    numbers = [name for name in layout.names if _layout.is_number(name)]
    counts = [[str(first + place) for place in range(len(numbers))] for first in (0, 1)]
    is_count = len(numbers) > 1 and numbers in counts
    return bool(numbers) and not is_count


def _width(dialect: Dialect, lines: list[str]) -> int:
    return _layout.usual_width(dialect.records(lines, 1))


def _has_names(row: list[str], wanted: Sequence[str]) -> bool:
    return set(map(cells.folded, wanted)) <= set(map(cells.folded, row))


def _start(layout: Layout, records: list[Record], wanted: Sequence[str]) -> int:
    """The number of records above the table, or 0 if `layout` has found it."""
    top = records[:_HEADER_SEARCH_ROWS]
    if wanted and not _has_names(layout.names, wanted):
        for place, record in enumerate(top):
            if _has_names(layout.dialect.cells_of(record), wanted):
                return place
    width = _layout.usual_width(records)
    if layout.has_header and len(layout.names) == width:
        return 0
    start = next((place for place, record in enumerate(top) if record.width == width), 0)
    # One line of nearly the right width is a faulty header rather than a title.
    is_header = start == 1 and 2 * top[0].width > width
    return 0 if is_header else start


def _about_numbers(layout: Layout, width: int, options: ReadOptions) -> list[str]:
    sentences = []
    columns = layout.dialect.columns_of(layout.data, width)
    commas = [column[row].as_py() for column in columns if (row := first_decimal_comma(column)) is not None]
    if commas and options.decimal == ".":
        sentences.append(f"If the comma in {commas[0]!r} is a decimal mark, pass decimal=','.")
    if options.na_values is None:
        suspects = [missing.suspected_code(_numbers(column)) for column in columns]
        codes = ", ".join(f"{code:.15g}" for code in dict.fromkeys(suspects) if code is not None)
        if codes:
            sentences.append(
                f"The file often holds {codes}, far from all other values: pass na_values=[{codes}] if that stands "
                "for a missing value, and otherwise na_values=[]."
            )
    return sentences


def _numbers(column: pa.Array) -> np.ndarray:
    if first_decimal_comma(column) is not None:
        column = with_decimal_points("", column)
    numbers, is_other = cells.as_numbers("", column)
    if is_other.any():
        return np.empty(0)
    return numbers
