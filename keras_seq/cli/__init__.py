"""The `keras-seq` command."""

from keras_seq.cli._main import main

__all__ = ["main"]
