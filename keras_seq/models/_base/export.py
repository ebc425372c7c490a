"""Writes SavedModels that need nothing but TensorFlow on a CPU."""

import os
from collections.abc import Iterable

import keras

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
    archive.write_out(os.fspath(path), verbose=verbose is not False)
