"""Writes SavedModels that need nothing but TensorFlow on a CPU."""

import os
from collections.abc import Iterable

import keras

from keras_seq._core.files import folder_written_aside
from keras_seq._core.types import Endpoint, PathLike


def write(
    model: keras.Model, path: PathLike, endpoints: dict[str, Endpoint], verbose: bool | None, helpers: Iterable[object]
) -> None:
    """`helpers` are layers besides `model` that the endpoints call."""
    archive = keras.export.ExportArchive()
    for resource in (model, *(helper for helper in helpers if helper is not None)):
        archive.track(resource)
    for name, (function, signature) in endpoints.items():
        archive.add_endpoint(name, function, signature)
    with folder_written_aside(path) as folder:
        archive.write_out(os.fspath(folder), verbose=False)
    if verbose is not False:
        print(f"Saved {path}, with the endpoints {', '.join(endpoints)}.")
