"""Order statistics by NumPy's vectorised sort, which is many times as fast as a backend's `top_k` on a CPU."""

import dataclasses

import numpy as np

from keras_seq._native.operation import Operation, Sizes


@dataclasses.dataclass(frozen=True)
class OrderStatistics(Operation):
    """From finite `(rows, size)` values to each row's values at `ranks`, where rank 0 is the largest."""

    ranks: tuple[int, ...]

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        rows = operand_shapes[0][0]
        return [(rows, len(self.ranks))]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        (values,) = operands
        descending = np.sort(values, axis=1)[:, ::-1]
        return [descending.take(self.ranks, axis=1)]
