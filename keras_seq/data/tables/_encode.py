"""Streams raw tables of any size into one HDF5 file of ids."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import h5py

from keras_seq._core.files import local_path, written_aside
from keras_seq._core.missing import NaValues
from keras_seq._core.types import PathLike, Paths
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.tables import _format
from keras_seq.data.tables._files import open_tables
from keras_seq.data.tables._options import column_names
from keras_seq.data.tables._stream import encoded_chunks
from keras_seq.data.tables._targets import Amounts, Labels


def encode_table(
    paths: Paths,
    output: PathLike,
    label: str | None,
    encoder: FieldEncoder | None = None,
    positive: object = None,
    names: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    sep: str | None = None,
    *,
    skip_rows: int = 0,
    decimal: str = ".",
    encoding: str = "utf-8",
    na_values: NaValues = None,
    weight: str | None = None,
    soft_labels: bool = False,
    verbose: bool = True,
) -> FieldEncoder:
    """Encodes CSV or TSV files (also gzip) or Parquet files, row for row, into a table for `hdf5_dataset`.

    The files are read once, and memory grows only with the vocabulary. Fitting takes temporary space beside `output`,
    which appears when it is complete: an error or an interruption leaves what was there before.

    Args:
        paths: A file, a folder, a glob or a list of them. Columns are matched by name. The keys of a partitioned
            Parquet folder are columns too.
        output: The HDF5 file to write or replace.
        label: The name of the label column, or None to write no labels.
        encoder: A fitted `FieldEncoder` is used as it is, and other columns than its own are ignored. An unfitted one,
            or a default one if None, is fitted on every column but `label` and `drop`.
        positive: The label that counts as 1. One other value may occur, and counts as 0. If None, labels must be 0
            and 1, or false and true.
        names: The column names of files that have no header.
        drop: Names of columns to leave out.
        sep: The separator. `" "` also stands for runs of spaces. If None, it is the one of comma, tab, `;`, `|` and
            spaces that splits the first rows evenly.
        skip_rows: Lines to skip at the top of each text file. A title of one cell, and a row of units under the header,
            are passed over anyway.
        decimal: `"."`, or `","` for text files with a decimal comma.
        encoding: The encoding of text files.
        na_values: Numbers or words that stand for a missing feature, such as `[-999]`. An encoder that is fitted here
            remembers them. If None, fitting refuses a frequent number that lies far from all others in its column,
            unless it fills most of that column. `[]` says that all numbers are real.
        weight: The name of a column that says how much each row counts.
        soft_labels: Whether the labels are rates, from 0 to 1.
        verbose: Whether to show a progress bar.

    Returns:
        The fitted encoder. Pass it as `encoder` for validation files.

    Example:

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> log = Path(folder.name, "log.csv")
    >>> _ = log.write_text("site,bought\\n" + "news,no\\nshop,yes\\n" * 5)
    >>> encode_table(log, log.with_suffix(".h5"), "bought", positive="yes", verbose=False).field_sizes_
    {'site': 4}
    >>> folder.cleanup()
    """
    if encoder is None:
        encoder = FieldEncoder()
    if not isinstance(encoder, FieldEncoder):
        raise TypeError(
            f"`encoder` must be a FieldEncoder; `FieldEncoder.load` reads a saved one. Received: {encoder!r}"
        )
    targets = _targets(label, positive, weight, soft_labels)
    drop = column_names("drop", drop)
    tables = open_tables(paths, names, sep, skip_rows, decimal, encoding, na_values)
    output = _checked_output(output, [table.path for table in tables])

    is_training_table = not encoder.__sklearn_is_fitted__()
    dtypes = {key: target.stored_dtype for key, target in targets.items()}
    with (
        encoded_chunks(tables, encoder, targets, drop=drop, scratch=output.parent, verbose=verbose) as (fitted, chunks),
        written_aside(output) as partial,
        h5py.File(partial, "w") as file,
    ):
        _format.create(file, {field.name: field.describe() for field in fitted.fields}, dtypes)
        for chunk, rows in chunks:
            _format.append(file, {"ids": rows, **chunk.targets})
        lacks_positive = positive is not None and not _has_found_positive(targets["labels"])
        if lacks_positive and is_training_table:
            raise ValueError(
                f"No row of {tables[0].path} has the label positive={positive!r}, so nothing can be learned."
            )
        _format.finish(file)
    if lacks_positive:
        warnings.warn(f"No row of {output} has the label positive={positive!r}.", stacklevel=2)
    return encoder


def _targets(label: str | None, positive: object, weight: str | None, soft_labels: bool) -> dict[str, Labels | Amounts]:
    """Checks the arguments, and returns the readers of the labels and the weights, by their names in the file."""
    if label is None:
        for name, value in {"positive": positive, "weight": weight, "soft_labels": soft_labels or None}.items():
            if value is not None:
                raise ValueError(f"`{name}` needs a `label`. Received: label=None, {name}={value!r}")
        return {}
    if soft_labels and positive is not None:
        raise ValueError(f"Labels that are rates have no `positive`. Received: soft_labels=True, positive={positive!r}")
    targets: dict[str, Labels | Amounts] = {}
    if soft_labels:
        targets["labels"] = Amounts("label", str(label), most=1)
    elif positive is None:
        advice = ". For other labels, pass the one that counts as 1 as `positive`; for rates, pass soft_labels=True"
        targets["labels"] = Labels(str(label), negative=0, positive=1, advice=advice)
    else:
        targets["labels"] = Labels(str(label), positive=positive)
    if weight is not None:
        targets["weights"] = Amounts("weight", str(weight))
    return targets


def _has_found_positive(labels: Labels | Amounts) -> bool:
    return isinstance(labels, Labels) and 1 in labels.found


def _checked_output(output: PathLike, files: list[Path]) -> Path:
    output = local_path("output", output)
    if output.is_dir():
        raise IsADirectoryError(f"`output` must be a file, but {output} is a folder.")
    if output.exists() and any(output.samefile(path) for path in files):
        raise ValueError(f"`output` must not be one of the files in `paths`. Received: output={output}")
    return output
