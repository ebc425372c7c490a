"""A feature as the dataset yields it."""

import dataclasses
import math

import numpy as np

from keras_seq._core.types import ArrayLike, Shape
from keras_seq.data.tfrecords._stats import FeatureStats


@dataclasses.dataclass
class Feature:
    """A feature's dtype and shape in one example, with what the records hold of it."""

    name: str
    dtype: str
    shape: Shape
    stats: FeatureStats
    #: Whether every record fills the shape, so that nothing is padded.
    is_full: bool = False
    #: What short and absent values are padded with.
    fill: ArrayLike = None

    @property
    def is_raw(self) -> bool:
        """Whether it is numbers that are stored as a string of their bytes."""
        return self.stats.stored_dtype == "string" and self.dtype != "string"

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def has_varying_length(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def length(self) -> int:
        """The size of the first axis: 1 for a scalar, and 0 if it varies."""
        if not self.shape:
            return 1
        return self.shape[0] or 0

    @property
    def values_per_step(self) -> int | None:
        """The number of values in one step of the first axis. None if it varies, as it may in a sequence."""
        if None in self.shape[1:]:
            return None
        return math.prod(size for size in self.shape[1:] if size is not None)

    @property
    def num_values(self) -> int:
        """The number of values in one example, or 0 if it varies."""
        return self.length * (self.values_per_step or 0)
