"""Makes a model that was trained on centred values take and give raw ones."""

import keras
import numpy as np

from keras_seq.estimators.schema import Schema, offsets_of


def of_schema(schema: Schema) -> tuple[list[np.ndarray], np.ndarray]:
    """The offsets of the inputs, for a model that has them on its last axis, and those of the targets."""
    return [offsets_of(schema.columns)], offsets_of(schema.targets)


def for_raw_values(model: keras.Model, inputs: list[np.ndarray], targets: np.ndarray) -> keras.Model:
    """Subtracts the inputs' offsets and adds the targets', as well as float32 can. With none, it is `model`."""
    if not any(offsets.any() for offsets in (*inputs, targets)):
        return model
    raw = [keras.Input(each.shape[1:], dtype=each.dtype, name=each.name) for each in model.inputs]
    shifted = [_shifted(tensor, -offsets) for tensor, offsets in zip(raw, inputs, strict=True)]
    outputs = _shifted(model(shifted if len(raw) > 1 else shifted[0]), targets)
    return keras.Model(raw if len(raw) > 1 else raw[0], outputs, name="uncentred")


def centred_part(model: keras.Model) -> keras.Model:
    """What `for_raw_values` was given."""
    return next(layer for layer in model.layers if isinstance(layer, keras.Model))


def _shifted(tensor: keras.KerasTensor, offsets: np.ndarray) -> keras.KerasTensor:
    if not offsets.any():
        return tensor
    return keras.layers.Rescaling(1.0, offsets.tolist(), dtype=keras.config.floatx())(tensor)
