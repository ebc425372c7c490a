"""TensorFlow, imported on first use, so that the package imports without it."""

import importlib.util
import sys
from typing import Any

import keras


class _LazyTensorFlow:
    """Stands in for the module, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tensorflow"), name)


tf = _LazyTensorFlow()


def is_backend() -> bool:
    """Whether Keras runs on TensorFlow."""
    return keras.backend.backend() == "tensorflow"


def is_installed() -> bool:
    """Whether TensorFlow can be imported, found without importing it."""
    return importlib.util.find_spec("tensorflow") is not None


def is_dataset(data: object) -> bool:
    """Whether `data` is a `tf.data.Dataset`, found without importing TensorFlow."""
    return sys.modules.get("tensorflow") is not None and isinstance(data, tf.data.Dataset)
