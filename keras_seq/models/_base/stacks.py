"""Makes and builds stacks of layers, in which each feeds the next."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Shape
from keras_seq.layers import FusedLSTM


def checked_units(units: int | Sequence[int], name: str = "units") -> list[int]:
    """The widths of a stack of layers, from one width or a list."""
    widths = list(units) if isinstance(units, Sequence | np.ndarray) else [units]
    if not widths:
        raise ValueError(f"`{name}` must be an integer or a non-empty list of them. Received: {name}={units!r}")
    return [checks.integer(name, width) for width in widths]


def lstm_stack(widths: list[int], last_sequences: bool, **options: object) -> list[FusedLSTM]:
    """An LSTM of each width. The last returns its whole sequence only with `last_sequences`."""
    layers = []
    for i, width in enumerate(widths):
        is_last = i == len(widths) - 1
        layer = FusedLSTM(width, return_sequences=last_sequences or not is_last, name=f"lstm{i}", **options)
        layer.supports_masking = True  # Keras 3.16's recurrent layers use a mask, but warn that they do not.
        layers.append(layer)
    return layers


def build_in_turn(layers: Iterable[keras.Layer], shape: Shape) -> None:
    """Builds the first layer for `shape`, and each of the others for the output shape of the one before."""
    for layer in layers:
        if not layer.built:
            layer.build(shape)
        output_shapes = layer.compute_output_shape(shape)
        returns_state_too = getattr(layer, "return_state", False)
        shape = output_shapes[0] if returns_state_too else output_shapes
