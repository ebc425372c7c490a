"""Reads delimited text with pyarrow's parser, and finds the line of a fault once there is one."""

import codecs
import collections
import contextlib
import dataclasses
import functools
import gzip
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables import _advice, _layout
from keras_seq.data.tables._decimal_comma import with_decimal_points
from keras_seq.data.tables._dialect import MAX_ROW_BYTES, Dialect, RaggedRowHandler, lines_of, without_spaced_quotes
from keras_seq.data.tables._options import ReadOptions
from keras_seq.data.tables._table import RowBatch, Table

_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_LAYOUT_LINES = 200
_GZIP_SIGNATURE = b"\x1f\x8b"
# Enough for the longest row that is allowed, and for the start of the next.
_HEAD_CHARACTERS = 2 * MAX_ROW_BYTES


class TextTable(Table):
    """One CSV or TSV file, plain or gzip. Every cell is read as text, so no type is guessed from the first rows."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with path.open("rb") as file:
            self._is_gzip = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
        head = self._head()
        top = head[:_LAYOUT_LINES]
        dialect = _layout.find_dialect(top, options)
        if dialect.sep == "\t" and not self._uses_quotes(dialect):
            dialect = dataclasses.replace(dialect, is_quoted=False)
        self._dialect = dialect
        self._layout = _layout.find_layout(dialect, dialect.records(top, options.skip_rows + 1), options)
        self._has_spaced_quotes = dialect.is_quoted and any(f'{dialect.sep} "' in line for line in head)
        self.names = self._layout.names
        self._check_width()

    def batches(self, places: list[int]) -> Iterator[RowBatch]:
        first_row = 0
        for batch, progress in self._parsed():
            if self._dialect.is_quoted and any(map(_has_line_breaks, batch.columns)):
                self._check_quotes()
            try:
                columns = [self._tidied(batch.column(place), place) for place in places]
            except cells.BadCell as error:
                raise ValueError(f"{self.place(first_row + error.row)}: {error.message}.") from None
            first_row += len(batch)
            chosen = pa.record_batch(columns, names=[str(place) for place in places])
            yield RowBatch(chosen, _blank_rows(batch), progress)

    def place(self, row: int) -> str:
        for line, _ in itertools.islice(self._raw_rows(), row, None):
            return f"{self.path}, line {line}"
        return f"{self.path}, row {row + 1}"

    def advice(self, wanted: Sequence[str] = ()) -> str:
        return _advice.advice(self._head(), self._dialect, self.options, wanted)

    def check_header(self) -> None:
        if self.options.names is None and _advice.lacks_header(self._layout):
            raise ValueError(f"The first row of {self.path} holds numbers: {self.names[:8]}.{self.advice()}")

    def _head(self) -> list[str]:
        """The whole lines among the first characters below `skip_rows`."""
        with self._opened(self.options.skip_rows) as file:
            text = file.read(_HEAD_CHARACTERS)
        if not text.strip():
            below = " below `skip_rows`" if self.options.skip_rows else ""
            raise ValueError(f"{self.path} is empty. Expected a table{below}.")
        lines = lines_of(text)
        if "\0" in lines[0]:
            raise self._not_text()
        last_line_may_be_cut = len(text) == _HEAD_CHARACTERS
        if last_line_may_be_cut and len(lines) > 1:
            lines = lines[:-1]
        if not "".join(lines[:_LAYOUT_LINES]).strip():
            raise ValueError(f"{self.path} starts with {_LAYOUT_LINES} empty lines or more. Pass `skip_rows`.")
        return lines

    def _check_width(self) -> None:
        """Raises if the number of names does not fit the first rows. A few ragged rows are left to the parser."""
        data = self._layout.data
        if not data or len(self.names) in (data[0].width, data[-1].width):
            return
        width = _layout.usual_width(data)
        if self._layout.has_header and width == len(self.names):
            return
        row = next(record for record in data if record.width == width)
        owner = "the header" if self.options.names is None else "`names`"
        advice = self.advice() or " Give each column a name, in the header or with `names` and `skip_rows`."
        raise ValueError(
            f"{self.path}, line {row.line}: {owner} has {len(self.names)} names, but this row has {row.width} cells "
            f"when split at {self._dialect.sep!r}: {row.text[:80]!r}.{_quote_hint(row.text)}{advice}"
        )

    def _parsed(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Yields batches of all columns, each with the share of the file read so far."""
        if not self._layout.data:
            return
        ragged: list[pyarrow.csv.InvalidRow] = []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(_layout.DEBRIS):
                return "skip"
            ragged.append(row)
            return "error"

        skipped = self._layout.data[0].line - 1
        parse = self._parsed_by_lines if self._dialect.is_aligned else self._parsed_as_stream
        try:
            yield from parse(skipped, on_ragged_row)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if ragged:
                raise self._ragged_row_error(ragged[0]) from None
            self._check_decodes()
            raise ValueError(
                f"{self.path} cannot be read as a table: {error}. A row may take up to {MAX_ROW_BYTES} bytes, which "
                "it exceeds if a quote is left open."
            ) from error

    def _check_decodes(self) -> None:
        """Reads the whole file, so that `_opened` words any fault in its encoding or its compression."""
        with self._opened(0) as file:
            _exhaust(file)

    def _parsed_as_stream(
        self, skipped: int, on_ragged_row: RaggedRowHandler
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        """The fast way, in which pyarrow reads the file itself."""
        size = self.path.stat().st_size
        # Not closed here: pyarrow's threads may still be reading ahead when an error ends the loop.
        raw = pa.OSFile(str(self.path))
        stream = pa.CompressedInputStream(raw, "gzip") if self._is_gzip else raw
        names = [str(place) for place in range(len(self.names))]
        read_options = pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=skipped, block_size=MAX_ROW_BYTES, encoding=self.options.encoding
        )
        parse_options = self._dialect.parse_options(on_ragged_row)
        convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, cells.TEXT))
        for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
            yield batch, raw.tell() / size

    def _parsed_by_lines(self, skipped: int, on_ragged_row: RaggedRowHandler) -> Iterator[tuple[pa.RecordBatch, float]]:
        """The way for aligned columns, whose lines must be prepared before pyarrow sees them."""
        size = self.path.stat().st_size
        done = 0
        with self._opened(skipped) as file:
            while lines := file.readlines(MAX_ROW_BYTES):
                done += sum(map(len, lines))
                text = "".join(map(self._dialect.prepared, lines))
                for batch in self._dialect.parse(text, len(self.names), on_ragged_row).to_batches():
                    yield batch, min(1.0, done / size)

    def _data_lines(self) -> Iterator[tuple[int, str]]:
        """Yields each prepared line below the header, with its number."""
        first = self._layout.data[0].line
        with self._opened(first - 1) as file:
            yield from enumerate(map(self._dialect.prepared, file), first)

    def _raw_rows(self) -> Iterator[tuple[int, str]]:
        """Yields each row's first line number and its text. A row has a further line for each break in a cell."""
        lines = self._data_lines()
        for batch, _ in self._parsed():
            breaks = sum(pc.count_substring_regex(column, r"\r\n|\r|\n").to_numpy() for column in batch.columns)
            for count in np.asarray(breaks).tolist():
                number, text = next(line for line in lines if not self._is_skipped(line[1]))
                yield number, text + "".join(line for _, line in itertools.islice(lines, count))

    def _is_skipped(self, line: str) -> bool:
        """Whether the parser passes over it: it is empty, or it is bare separators and not as many as a row has."""
        content = line.rstrip("\r\n")
        is_ragged = content.count(self._dialect.sep) != len(self.names) - 1
        return not content or (is_ragged and not content.strip(_layout.DEBRIS))

    def _ragged_row_error(self, row: pyarrow.csv.InvalidRow) -> ValueError:
        start = lines_of(row.text)[0].rstrip("\r\n")
        place = str(self.path)
        for number, line in self._data_lines():
            if line.rstrip("\r\n") == start:
                place += f", line {number}"
                break
        return ValueError(
            f"{place}: expected {len(self.names)} cells separated by {self._dialect.sep!r}, found "
            f"{row.actual_columns}: {row.text[:80]!r}.{_quote_hint(row.text)}{self.advice()}"
        )

    def _check_quotes(self) -> None:
        line = self._line_of_open_quote
        if line is not None:
            raise ValueError(
                f"{self.path}, line {line}: a quote is not closed, so its cell would swallow the rows "
                "below. Close it, or remove it."
            )

    @functools.cached_property
    def _line_of_open_quote(self) -> int | None:
        """The line of a stray quote, which pyarrow accepts if the rows that it joins add up to the right width."""
        for line, text in self._raw_rows():
            if '"' in text and len(lines_of(text)) > 1 and not self._dialect.has_valid_quotes(text):
                return line
        return None

    def _uses_quotes(self, dialect: Dialect) -> bool:
        """Whether quotes enclose cells in a TSV file. The standard has none, but pandas and spreadsheets do quote.

        They do not if the file has no quote, or if each line is a whole row and one is not valid with quoting.
        """
        if not self._may_have_quotes():
            return False
        tab_counts = set()
        has_invalid_line = False
        with self._opened(self.options.skip_rows) as file:
            lines = filter(str.strip, file)
            below_title = itertools.dropwhile(lambda line: "\t" not in line, lines)
            for line in below_title:
                tab_counts.add(line.count("\t"))
                if len(tab_counts) > 1:
                    return True
                if not has_invalid_line and '"' in line:
                    has_invalid_line = not dialect.has_valid_quotes(line)
        return not has_invalid_line

    def _may_have_quotes(self) -> bool:
        """Searches the raw bytes, which is fast. A damaged gzip file passes, and is refused when it is read as text."""
        opener = gzip.open if self._is_gzip else open
        with opener(self.path, "rb") as raw:
            try:
                return any(b'"' in block for block in iter(lambda: raw.read(MAX_ROW_BYTES), b""))
            except _GZIP_ERRORS:
                return True

    def _tidied(self, column: pa.Array, place: int) -> pa.Array:
        """Removes end marks, stray quotes and separators from a column's cells, and rewrites decimal commas."""
        if self._layout.end_mark and place == len(self.names) - 1:
            column = pc.replace_substring_regex(column, rf"{re.escape(self._layout.end_mark)}\s*$", "")
        if self._has_spaced_quotes:
            column = without_spaced_quotes(column)
        if not self.names[place]:
            column = pc.utf8_trim(column, _layout.DEBRIS)
        if self.options.decimal == ",":
            column = with_decimal_points(self.names[place], column)
        return column

    @contextlib.contextmanager
    def _opened(self, skipped_lines: int) -> Iterator[IO[str]]:
        """Opens the file as text, below so many lines. Bad encoding or compression becomes a `ValueError`."""
        encoding = self.options.encoding
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"
        opener = gzip.open if self._is_gzip else open
        try:
            with opener(self.path, "rt", encoding=encoding, newline="") as file:
                _exhaust(itertools.islice(file, skipped_lines))
                yield file
        except UnicodeError as error:
            raise self._not_text() from error
        except _GZIP_ERRORS as error:
            raise ValueError(f"{self.path} is a damaged or unfinished gzip file: {error}") from error

    def _not_text(self) -> ValueError:
        return ValueError(
            f"{self.path} is not {self.options.encoding} text. Pass its `encoding`, such as 'cp1252' or 'utf-16'. Save "
            "a spreadsheet as CSV first, and unpack any archive other than gzip."
        )


def _exhaust(lines: Iterable[str]) -> None:
    """Reads the lines at C speed, and keeps none."""
    collections.deque(lines, maxlen=0)


def _has_line_breaks(column: pa.Array) -> bool:
    data = cells.characters(column)[0].tobytes()
    return b"\n" in data or b"\r" in data


def _quote_hint(row: str) -> str:
    return " A quote may be left open." if '"' in row else ""


def _blank_rows(batch: pa.RecordBatch) -> np.ndarray:
    """Marks the rows of bare separators. Only rows that are blank so far are looked at in the next column."""
    rows = np.arange(len(batch))
    for column in batch.columns:
        if len(rows) < len(batch):
            column = column.take(rows)
        rows = rows[cells.is_empty(pc.ascii_trim(column, _layout.DEBRIS))]
        if not len(rows):
            break
    is_blank = np.zeros(len(batch), bool)
    is_blank[rows] = True
    return is_blank
