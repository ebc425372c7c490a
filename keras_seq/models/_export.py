"""Writes SavedModels that need nothing but TensorFlow on a CPU."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import keras


def write(
    model: keras.Model,
    path: Any,
    endpoints: dict[str, tuple[Callable[..., Any], Any]],
    verbose: bool | None,
    helpers: Iterable[Any],
) -> None:
    """`helpers` are layers besides `model` that the endpoints call."""
    archive = keras.export.ExportArchive()
    for resource in (model, *(helper for helper in helpers if helper is not None)):
        archive.track(resource)
    for name, (function, signature) in endpoints.items():
        archive.add_endpoint(name, function, signature)
    archive.write_out(os.fspath(path), verbose=verbose is not False)
