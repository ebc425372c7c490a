"""The binding of `interactions.h`: a weighted sum of inner products of field vectors."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_seq._native import arrays, library
from keras_seq._native.operation import Operation, Sizes


class InteractionRuns:
    """A fixed list of interactions of one order, sorted into runs that differ only in their last field."""

    def __init__(self, interactions: Sequence[tuple[int, ...]], num_fields: int) -> None:
        fields = np.array(interactions, np.int64)
        if fields.min() < 0 or fields.max() >= num_fields:
            raise ValueError(f"`interactions` must hold field numbers below {num_fields}.")
        shared_fields, run_sizes = np.unique(fields[:, :-1], axis=0, return_counts=True)
        self.num_fields = num_fields
        self.order = fields.shape[1]
        self.sorting = np.lexsort(fields.T[::-1])
        self.last_fields = np.ascontiguousarray(fields[self.sorting, -1])
        self.run_ends = np.cumsum(run_sizes, dtype=np.int64)
        self.shared_fields = np.ascontiguousarray(shared_fields)


@dataclasses.dataclass(frozen=True)
class WeightedSum(Operation):
    """From `(batch, fields, dim)` vectors and a weight for each interaction to `(batch, 1)`."""

    runs: InteractionRuns
    threads: int

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        batch = operand_shapes[0][0]
        return [(batch, 1)]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        x, weights = operands
        batch, _, dim = x.shape
        weights = arrays.checked("weights", weights, self.runs.sorting.shape)
        sums = arrays.empty((batch, 1))
        library.run(
            "interactions",
            batch=batch,
            fields=self.runs.num_fields,
            dim=dim,
            order=self.runs.order,
            runs=len(self.runs.run_ends),
            threads=library.threads_for(batch * dim * weights.size, self.threads),
            x=arrays.checked("x", x, (batch, self.runs.num_fields, dim)),
            weights=weights[self.runs.sorting],
            last_fields=self.runs.last_fields,
            run_ends=self.runs.run_ends,
            shared_fields=self.runs.shared_fields,
            sums=sums,
        )
        return [sums]
