"""The cross layers of DCN V2 (Wang et al., WWW 2021)."""

from typing import Any

import keras
from keras import ops

from keras_seq._core.types import Shape, Tensor

# The paper finds that a low rank loses little, and it keeps the cost linear in the number of fields.
_MAX_RANK = 32


class Cross(keras.Layer):
    """A stack of `depth` low-rank cross layers, each of which adds one order of interaction with the input `x0`.

    Each computes `x = x0 * (x @ down @ up + bias) + x`.
    """

    def __init__(self, depth: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.depth = depth

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1] or 0
        rank = min(width, _MAX_RANK)
        self.down = [self.add_weight((width, rank), "glorot_uniform", name=f"down{i}") for i in range(self.depth)]
        self.up = [self.add_weight((rank, width), "glorot_uniform", name=f"up{i}") for i in range(self.depth)]
        self.biases = [self.add_weight((width,), "zeros", name=f"bias{i}") for i in range(self.depth)]

    def call(self, x0: Tensor) -> Tensor:
        x = x0
        for down, up, bias in zip(self.down, self.up, self.biases, strict=True):
            projected = ops.matmul(ops.matmul(x, down), up) + bias
            x = x0 * projected + x
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
