"""Writes SavedModels that need nothing but TensorFlow on a CPU."""

import os
from collections.abc import Iterable

import keras

from keras_seq._core.files import folder_written_aside
from keras_seq._core.types import Endpoint, PathLike


def write(
    model: keras.Model, path: PathLike, endpoints: dict[str, Endpoint], verbose: bool | None, helpers: Iterable[object]
) -> None:
    """Writes a SavedModel to the folder `path`, which never holds half of one.

    Args:
        model: The model whose weights are saved.
        path: The folder.
        endpoints: Each function with its input signature, by name.
        verbose: False prints nothing.
        helpers: Layers besides `model` that the endpoints call. A None among them is skipped.
    """
    archive = keras.export.ExportArchive()
    archive.track(model)
    for helper in helpers:
        if helper is not None:
            archive.track(helper)
    for name, (function, signature) in endpoints.items():
        archive.add_endpoint(name, function, signature)
    with folder_written_aside(path) as folder:
        archive.write_out(os.fspath(folder), verbose=False)
    if verbose is not False:
        print(f"Saved {path}, with the endpoints {', '.join(endpoints)}.")
