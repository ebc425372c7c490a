"""Puts a text, such as an estimator's schema, into an exported model."""

import importlib
from pathlib import Path

import numpy as np

KEY = "keras_seq"


def in_onnx(content: bytes, notes: str) -> bytes:
    """The content of an ONNX file, with `notes` added to its metadata."""
    import onnx

    model = onnx.load_from_string(content)
    model.metadata_props.add(key=KEY, value=notes)
    return model.SerializeToString()


def in_litert(content: bytes, notes: str) -> bytes:
    """The content of a LiteRT file, with `notes` added to its metadata."""
    # TensorFlow ships the converter's own tools for its files, but does not list them under `tf.lite`.
    tools = importlib.import_module("tensorflow.lite.tools.flatbuffer_utils")
    model = tools.convert_bytearray_to_object(bytearray(content))
    buffer = tools.schema_fb.BufferT()
    buffer.data = np.frombuffer(notes.encode(), np.uint8)
    entry = tools.schema_fb.MetadataT()
    entry.name = KEY
    entry.buffer = len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    return bytes(tools.convert_object_to_bytearray(model))


def in_saved_model(folder: Path, notes: str) -> None:
    """Writes `notes` to `assets.extra`, where a SavedModel keeps files that its graph does not read."""
    extra = folder / "assets.extra"
    extra.mkdir(exist_ok=True)
    (extra / f"{KEY}.json").write_text(notes, "utf-8")
