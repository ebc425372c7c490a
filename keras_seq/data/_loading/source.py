"""The interface that a file format implements to become a loader."""

import contextlib
from collections.abc import Iterator

import numpy as np

from keras_seq._core import digests
from keras_seq._core.types import Nest, Shape, Tensor

# Checkpoints hold digests that depend on this.
_DIGEST_EXAMPLES = 2048


class Source:
    """A fixed number of examples. A file format subclasses this and hands an instance to `make_dataset`."""

    #: Examples in one pass.
    size: int
    #: The dtype and the shape of one example, for each array that `read` yields. Bytes have the dtype "string".
    columns: list[tuple[np.dtype | str, Shape]]
    #: Roughly the size of one example, where `columns` does not tell.
    example_bytes: int | None = None
    #: For encoded ids, how many each field has, by name.
    field_sizes: dict[str, int] | None = None

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        """Yields one pass from its example number `start`, `step` examples at a time, and then what remains.

        The order must depend on `rng` alone, which is None when unshuffled.
        """
        raise NotImplementedError

    def decode(self, *columns: Tensor) -> Nest:
        """Makes the dataset's element from one batch of the columns, with TensorFlow ops."""
        if len(columns) == 1:
            return columns[0]
        return columns

    def digest(self) -> int:
        """A number that changes with any value of any example."""
        blocks = self.read(None, 0, _DIGEST_EXAMPLES)
        return digests.of_arrays(column for block in blocks for column in block)

    def laid_out_for(self, lookahead: int) -> "Source":
        """The source to use for a model that looks so many frames ahead.

        A source of windows returns one whose windows overlap enough to score every frame. Others return themselves.
        """
        return self

    @contextlib.contextmanager
    def looking_ahead(self, frames: int) -> Iterator[None]:
        """A context for a model that looks so many frames ahead.

        In it, a source of windows gives no weight to a frame whose look-ahead lies outside its window.
        """
        yield

    def check_labels(self, num_classes: int) -> None:
        """Raises if a label is not a class number. Sources that cannot tell cheaply do nothing."""


def index_blocks(size: int, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[np.ndarray]:
    """Yields the example numbers of each block of `Source.read`, fully shuffled or in order."""
    if rng is None:
        for first in range(start, size, step):
            yield np.arange(first, min(first + step, size))
        return
    order = rng.permutation(size)
    for first in range(start, size, step):
        yield order[first : first + step]


def locate(firsts: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items that are numbered across several files or sequences: the one that holds each, and its number there.

    Args:
        firsts: The number of the first item of each file or sequence.
        numbers: The items to find.
    """
    holders = np.searchsorted(firsts, numbers, side="right") - 1
    return holders, numbers - firsts[holders]
