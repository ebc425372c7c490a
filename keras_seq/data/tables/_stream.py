"""Streams files through an encoder, which is fitted on the way if need be. Each file is read once."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from keras_seq._core import missing
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.field_encoder._census import Census
from keras_seq.data.field_encoder._encoder import adopt, put_to_use, settings_of
from keras_seq.data.field_encoder._encoding import Encoding, warn_of_complaints
from keras_seq.data.field_encoder._kinds.evidence import NotANumber
from keras_seq.data.tables._chunks import Chunk, Chunks, Target
from keras_seq.data.tables._spool import Spool
from keras_seq.data.tables._table import Table

#: Each chunk, with its encoded rows.
EncodedChunks = Iterator[tuple[Chunk, np.ndarray]]


@contextlib.contextmanager
def encoded_chunks(
    tables: list[Table],
    encoder: FieldEncoder,
    targets: Mapping[str, Target],
    *,
    drop: Sequence[str] = (),
    carried: Sequence[str] = (),
    scratch: Path | None = None,
    verbose: bool = False,
) -> Iterator[tuple[Encoding, EncodedChunks]]:
    """Yields the encoding, and an iterator over the encoded chunks of all files.

    An unfitted `encoder` is fitted on them first, but keeps the result only if the block ends without an error.

    Args:
        targets: Columns that are no features. "groups" is the only one that may be a feature too.
        drop: More columns that are no features.
        carried: Columns that are added at the end of each chunk's `columns`, whether or not they are features.
        scratch: The folder in which fitting keeps the parsed chunks.
    """
    left_out = [*(target.name for key, target in targets.items() if key != "groups"), *drop]
    if encoder.__sklearn_is_fitted__():
        encoding = put_to_use(encoder)
        _check_are_no_fields(left_out, encoding)
        sources = [Chunks(table, list(encoding.columns), targets, carried) for table in tables]
        complaints: dict[str, str] = {}
        chunks = _with_progress_bar(itertools.chain(*sources), tables, "Encoding", verbose)
        yield encoding, _encoded(chunks, encoding, complaints)
        warn_of_complaints(complaints.values(), _describe_files(tables))
        return

    census = Census(settings_of(encoder), _feature_names(tables, left_out), str(tables[0].path))
    sources = [Chunks(table, census.names, targets, carried) for table in tables]
    if scratch is not None:
        scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        spool = Spool(file)
        _count_and_spool(_with_progress_bar(itertools.chain(*sources), tables, "Fitting", verbose), census, spool)
        encoding = _finish_fit(census, spool, tables[0])
        del census  # Frees the counts before the rows are encoded.
        chunks = _with_progress_bar(spool, tables, "Encoding", verbose)
        yield encoding, _encoded(chunks, encoding, complaints=None)
    adopt(encoder, encoding)


def _check_are_no_fields(names: list[str], encoding: Encoding) -> None:
    for name in names:
        if name in encoding.columns:
            raise ValueError(
                f"The encoder was fitted with the column {name!r}, so it cannot be `label`, `weight` or dropped."
            )


def _describe_files(tables: list[Table]) -> str:
    if len(tables) == 1:
        return str(tables[0].path)
    return f"{tables[0].path} or a later file"


def _count_and_spool(chunks: Iterable[Chunk], census: Census, spool: Spool) -> None:
    for chunk in chunks:
        with chunk.located():
            census.add(chunk.columns[: len(census.names)])
        spool.add(chunk)


def _encoded(chunks: Iterable[Chunk], encoding: Encoding, complaints: dict[str, str] | None) -> EncodedChunks:
    for chunk in chunks:
        # A feature comes before a carried column of the same name.
        by_name = {column.name: column for column in reversed(chunk.columns)}
        with chunk.located():
            rows = encoding.encode([by_name[name] for name in encoding.columns], complaints)
        yield chunk, rows


def _feature_names(tables: list[Table], unwanted: list[str]) -> list[str]:
    """The columns of the first file that may be fields. It raises if a later file has one more."""
    # A folder that all the files lie in tells nothing about a row, and may not be a partition at all.
    partitions = [set(table.partition.items()) for table in tables]
    constant = {key for key, _ in set.intersection(*partitions)}
    features: list[str] = []
    for table in tables:
        left_out = table.find([name for name in unwanted if name])
        if not left_out:  # Otherwise a name that was found vouches for the header.
            table.check_header()
        places = [place for place, name in enumerate(table.names) if place not in left_out and name not in constant]
        named = [table.names[place] for place in places if table.names[place]]
        if not named:
            raise ValueError(f"{table.path} has no column to encode besides `label` and `drop`.")
        if features:
            tables[0].find(named)  # Raises at a name that the first file lacks.
        else:
            features = [table.titles[place] for place in places]
    return features


def _finish_fit(census: Census, spool: Spool, first: Table) -> Encoding:
    """Ends the fit, with two things that `partial_fit` cannot do: count a column again, and say where a cell is."""
    census.recount(chunk.columns for chunk in spool)
    na_values = first.options.na_values
    try:
        encoding = census.encoding(na_values or ())
    except NotANumber as error:
        raise _with_place(error, census.names.index(error.column), spool) from None
    except ValueError as error:
        raise ValueError(f"{first.path}: {error}") from None
    if na_values is None:
        _refuse_suspected_codes(census.suspected_codes(), first)
    return encoding


def _refuse_suspected_codes(codes: dict[str, float], table: Table) -> None:
    """Raises if there are any, and names each code once, with the first column that has it."""
    first_columns = {code: name for name, code in reversed(codes.items())}
    sentences = [missing.code_message(name, code) for code, name in first_columns.items()]
    if sentences:
        raise ValueError(f"{table.path}: {' '.join(sentences)}")


def _with_place(error: NotANumber, column_number: int, spool: Spool) -> ValueError:
    """The error, with the file and the line where its value first occurs."""
    for chunk in spool:
        column = chunk.columns[column_number]
        value_number = column.text.index(error.value).as_py()
        if value_number >= 0:
            row = column.first_row_of(value_number)
            return ValueError(f"{chunk.place(row)}: {error}{_advice_on_value(error.value, chunk.table)}")
    return error


def _advice_on_value(value: str, table: Table) -> str:
    """The arguments that may make a number of `value`, with the file's own advice."""
    advice = table.advice()
    has_comma_after_points = "," in value.rpartition(".")[2]
    if has_comma_after_points and "decimal=" not in advice and table.options.decimal == ".":
        advice = f" For a decimal comma, pass decimal=','.{advice}"
    if not any(map(str.isdigit, value)):
        advice = f" If it stands for a missing value, pass na_values=[{value!r}].{advice}"
    return advice


def _with_progress_bar(chunks: Iterable[Chunk], tables: list[Table], title: str, verbose: bool) -> Iterator[Chunk]:
    """Yields the chunks, and shows how many of the files' bytes they stand for. It raises if there are no rows."""
    sizes = {table: table.path.stat().st_size for table in tables}
    starts = dict(zip(tables, itertools.accumulate(sizes.values(), initial=0), strict=False))
    rows = 0
    with tqdm(desc=title, total=sum(sizes.values()), unit="B", unit_scale=True, disable=not verbose) as bar:
        for chunk in chunks:
            yield chunk
            rows += len(chunk.rows)
            bar.set_postfix_str(f"{rows:,} rows", refresh=False)
            bytes_done = starts[chunk.table] + int(sizes[chunk.table] * chunk.progress)
            bar.update(bytes_done - bar.n)
        bar.update(sum(sizes.values()) - bar.n)
    if not rows:
        raise ValueError(f"{tables[0].path} has no rows of data.")
