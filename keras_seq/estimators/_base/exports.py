"""Writes an estimator's model for another runtime, with its schema."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import keras

from keras_seq._core.files import folder_written_aside
from keras_seq._core.types import Config, PathLike
from keras_seq.estimators.schema import Column
from keras_seq.models._base import converters, metadata


def write(model: keras.Model, notes: str, path: PathLike, format: str, options: Config) -> None:
    """Exports the model with `notes` as its metadata. `options` are the arguments of the models' `export`."""
    if format in converters.FORMATS:
        converters.convert(model, path, format, notes=notes, **options)
    elif format == "tf_saved_model":
        quiet = {**options, "verbose": False}

        def fill(folder: Path) -> None:
            model.export(os.fspath(folder), **quiet)

        write_saved_model(fill, notes, path, options["verbose"])
    else:
        model.export(os.fspath(path), format=format, **options)


def write_saved_model(fill: Callable[[Path], object], notes: str, path: PathLike, verbose: bool) -> None:
    """`fill` writes the graph and the weights into a folder, which replaces `path` only once it is whole."""
    with folder_written_aside(path) as folder:
        fill(folder)
        metadata.in_saved_model(folder, notes)
    if verbose:
        print(f"Saved {path}.")


def refuse_offsets(columns: Sequence[Column]) -> None:
    """Takes the columns that need more digits than float32 has, and raises if there are any."""
    if not columns:
        return
    column = columns[0]
    title = "A column" if column.name is None else f"The column {column.name!r}"
    raise ValueError(
        f"{title} varies by {column.deviation:.3g} around {column.centre:.12g}, which an export's float32 "
        "cannot hold, so it would not give `predict`'s numbers. Subtract that level before `fit`."
    )
