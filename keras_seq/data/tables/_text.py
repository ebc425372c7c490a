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
from collections.abc import Iterator, Sequence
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
from keras_seq.data.tables._table import Batch, Table

_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_LAYOUT_LINES = 200


class TextTable(Table):
    """One CSV or TSV file, plain or gzip. Every cell is read as text, so no type is guessed from the first rows."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with path.open("rb") as file:
            self._is_gzip = file.read(2) == b"\x1f\x8b"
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

    def batches(self, places: list[int]) -> Iterator[Batch]:
        first_row = 0
        for batch, progress in self._parsed():
            if self._dialect.is_quoted and any(map(_has_line_breaks, batch.columns)):
                self._check_quotes()
            try:
                columns = [self._tidied(batch.column(place), place) for place in places]
            except cells.BadCell as error:
                raise ValueError(f"{self.place(first_row + error.row)}: {error.message}.") from None
            first_row += len(batch)
            yield Batch(pa.record_batch(columns, list(map(str, places))), _blank_rows(batch), progress)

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
            text = file.read(2 * MAX_ROW_BYTES)
        if not text.strip():
            below = " below `skip_rows`" if self.options.skip_rows else ""
            raise ValueError(f"{self.path} is empty. Expected a table{below}.")
        lines = lines_of(text)
        if "\0" in lines[0]:
            raise self._not_text()
        if len(text) == 2 * MAX_ROW_BYTES:
            lines = lines[:-1] or lines
        if not "".join(lines[:_LAYOUT_LINES]).strip():
            raise ValueError(f"{self.path} starts with {_LAYOUT_LINES} empty lines or more. Pass `skip_rows`.")
        return lines

    def _check_width(self) -> None:
        data = self._layout.data
        if not data or any(record.width == len(self.names) for record in data[:1] + data[-1:]):
            return
        if self._layout.has_header and _layout.usual_width(data) == len(self.names):
            return
        row = next(record for record in data if record.width == _layout.usual_width(data))
        owner = "the header" if self.options.names is None else "`names`"
        raise ValueError(
            f"{self.path}, line {row.line}: {owner} has {len(self.names)} names, but this row has {row.width} cells "
            f"when split at {self._dialect.sep!r}: {row.text[:80]!r}.{_quote_hint(row.text)}"
            f"{self.advice() or ' Give each column a name, in the header or with `names` and `skip_rows`.'}"
        )

    def _parsed(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Every column of the rows of data, with the share of the file read so far."""
        if not self._layout.data:
            return
        ragged: list[pyarrow.csv.InvalidRow] = []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(_layout.DEBRIS):
                return "skip"
            ragged.append(row)
            return "error"

        skipped = self._layout.data[0].line - 1
        size = self.path.stat().st_size
        try:
            if self._dialect.is_aligned:
                yield from self._parsed_by_lines(skipped, on_ragged_row)
                return
            # Not closed here: pyarrow's threads may still be reading ahead when an error ends the loop.
            raw = pa.OSFile(str(self.path))
            names = [str(place) for place in range(len(self.names))]
            for batch in pyarrow.csv.open_csv(
                pa.CompressedInputStream(raw, "gzip") if self._is_gzip else raw,
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=skipped, block_size=MAX_ROW_BYTES, encoding=self.options.encoding
                ),
                self._dialect.parse_options(on_ragged_row),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, cells.TEXT)),
            ):
                yield batch, raw.tell() / size
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if ragged:
                raise self._ragged(ragged[0]) from None
            with self._opened(0) as file:  # Words a fault in the encoding or the compression, if that is what it is.
                collections.deque(file, maxlen=0)
            raise ValueError(
                f"{self.path} cannot be read as a table: {error}. A row may take up to {MAX_ROW_BYTES} bytes, which "
                "it exceeds if a quote is left open."
            ) from error

    def _parsed_by_lines(self, skipped: int, on_ragged_row: RaggedRowHandler) -> Iterator[tuple[pa.RecordBatch, float]]:
        size = self.path.stat().st_size
        done = 0
        with self._opened(skipped) as file:
            while lines := file.readlines(MAX_ROW_BYTES):
                done += sum(map(len, lines))
                text = "".join(map(self._dialect.prepared, lines))
                for batch in self._dialect.parse(text, len(self.names), on_ragged_row).to_batches():
                    yield batch, min(1.0, done / size)

    def _data_lines(self) -> Iterator[tuple[int, str]]:
        first = self._layout.data[0].line
        with self._opened(first - 1) as file:
            yield from enumerate(map(self._dialect.prepared, file), first)

    def _raw_rows(self) -> Iterator[tuple[int, str]]:
        """Each row's first line's number, and its text. The line breaks in its cells tell how many lines it takes."""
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

    def _ragged(self, row: pyarrow.csv.InvalidRow) -> ValueError:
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
        if self._open_quote is not None:
            raise ValueError(
                f"{self.path}, line {self._open_quote}: a quote is not closed, so its cell would swallow the rows "
                "below. Close it, or remove it."
            )

    @functools.cached_property
    def _open_quote(self) -> int | None:
        """The line of a stray quote, which pyarrow accepts if the rows that it joins add up to the right width."""
        for line, text in self._raw_rows():
            if '"' in text and len(lines_of(text)) > 1 and not self._dialect.has_valid_quotes(text):
                return line
        return None

    def _uses_quotes(self, dialect: Dialect) -> bool:
        """TSV as registered has no quoting, while pandas and spreadsheets do quote it.

        A file is of the first kind if it has no quotes, or if each line is a whole row and one of them is not valid
        with quoting.
        """
        opener = gzip.open if self._is_gzip else open
        with opener(self.path, "rb") as raw, contextlib.suppress(*_GZIP_ERRORS):
            if not any(b'"' in block for block in iter(lambda: raw.read(MAX_ROW_BYTES), b"")):
                return False
        tab_counts = set()
        is_invalid = False
        with self._opened(self.options.skip_rows) as file:
            for line in itertools.dropwhile(lambda line: "\t" not in line, filter(str.strip, file)):
                tab_counts.add(line.count("\t"))
                if len(tab_counts) > 1:
                    return True
                is_invalid = is_invalid or ('"' in line and not dialect.has_valid_quotes(line))
        return not is_invalid

    def _tidied(self, column: pa.Array, place: int) -> pa.Array:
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
        encoding = self.options.encoding
        if codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"
        opener = gzip.open if self._is_gzip else open
        try:
            with opener(self.path, "rt", encoding=encoding, newline="") as file:
                collections.deque(itertools.islice(file, skipped_lines), maxlen=0)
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


def _has_line_breaks(column: pa.Array) -> bool:
    data = cells.characters(column)[0].tobytes()
    return b"\n" in data or b"\r" in data


def _quote_hint(row: str) -> str:
    return " A quote may be left open." if '"' in row else ""


def _blank_rows(batch: pa.RecordBatch) -> np.ndarray:
    """Narrows the rows down column by column, so that the first one mostly settles it."""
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
