"""Makes a model that was trained on centred values take and give raw ones."""

import keras
import numpy as np

from keras_seq.estimators.schema import Schema, offsets_of


def of_schema(schema: Schema) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the offsets of the inputs, for a model that has them on its last axis, and those of the targets."""
    return [offsets_of(schema.columns)], offsets_of(schema.targets)


def for_raw_values(model: keras.Model, inputs: list[np.ndarray], targets: np.ndarray) -> keras.Model:
    """Wraps a model so that it subtracts the inputs' offsets and adds the targets'. Without any, returns `model`."""
    if not any(offsets.any() for offsets in (*inputs, targets)):
        return model
    raw = [keras.Input(each.shape[1:], dtype=each.dtype, name=each.name) for each in model.inputs]
    shifted = [_shifted(tensor, -offsets) for tensor, offsets in zip(raw, inputs, strict=True)]
    if len(raw) == 1:
        raw = raw[0]
        shifted = shifted[0]
    outputs = _shifted(model(shifted), targets)
    return keras.Model(raw, outputs, name="uncentred")


def centred_part(model: keras.Model) -> keras.Model:
    """Returns the model that `for_raw_values` has wrapped."""
    return next(layer for layer in model.layers if isinstance(layer, keras.Model))


def _shifted(tensor: keras.KerasTensor, offsets: np.ndarray) -> keras.KerasTensor:
    if not offsets.any():
        return tensor
    return keras.layers.Rescaling(1.0, offsets.tolist(), dtype=keras.config.floatx())(tensor)
