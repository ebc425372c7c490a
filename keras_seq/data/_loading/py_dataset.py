"""A loader for JAX and PyTorch where TensorFlow is not installed."""

import itertools
from collections.abc import Iterator

import keras

from keras_seq._core.loader import Description, Position, pass_generator
from keras_seq._core.types import Nest
from keras_seq.data._loading.source import Source


class SourceBatches(keras.utils.PyDataset):
    """The batches of the `tf.data` loader, in NumPy and in the same order.

    As there, each reading from the start claims a pass, and `fit(shuffle=True)` leaves the order to the loader.
    """

    def __init__(self, source: Source, description: Description, position: Position, repeat: bool) -> None:
        super().__init__()
        self._source = source
        self._description = description
        self._position = position
        self._repeat = repeat
        #: The seed, pass and batch that index 0 stands for.
        self._start: tuple[int, int, int] | None = None
        self._reader: Iterator[Nest] = iter(())
        #: The index of the batch that `_reader` yields next.
        self._next_index = 0
        self._is_in_epoch = False
        self._is_first_of_epoch = False
        self._was_asked_in_order = False

    @property
    def num_batches(self) -> int | None:
        return None if self._repeat else self._description.batches

    def __len__(self) -> int:
        if self._repeat:
            raise TypeError("A loader that repeats has no length.")
        return self._description.batches

    def __iter__(self) -> Iterator[Nest]:
        seed, pass_number, batch = self._position.claim()
        count = None if self._repeat else len(self) - batch
        yield from itertools.islice(self._read(seed, pass_number, batch), count)

    def as_numpy_iterator(self) -> Iterator[Nest]:
        return iter(self)

    def on_epoch_begin(self) -> None:
        self._is_in_epoch = True
        self._is_first_of_epoch = True

    def on_epoch_end(self) -> None:
        self._is_in_epoch = False

    def __getitem__(self, index: int) -> Nest:
        if not self._repeat and not 0 <= index < len(self):
            raise IndexError(f"`index` must be from 0 to {len(self) - 1}. Received: index={index}")
        # Within an epoch, Keras may ask for a finite dataset's batches in any order.
        may_be_shuffled = self._is_in_epoch and not self._repeat
        if may_be_shuffled:
            index = self._next_in_epoch(index)
        self._is_first_of_epoch = False
        if index == 0 or self._start is None:
            self._start = self._position.claim()
            must_seek = True
        else:
            must_seek = index != self._next_index
        if must_seek:
            seed, pass_number, batch = self._start
            self._reader = self._read(seed, pass_number, batch + index)
        self._next_index = index + 1
        return next(self._reader)

    def _next_in_epoch(self, asked: int) -> int:
        """The index to serve in place of the one that Keras `asked` for, so that the batches keep the loader's order.

        An epoch starts again from 0, unless Keras goes on in order from the last epoch, as with `steps_per_epoch`.
        """
        continues_in_order = self._was_asked_in_order and asked == self._next_index
        if self._is_first_of_epoch and not continues_in_order:
            self._was_asked_in_order = asked == 0
            return 0
        self._was_asked_in_order = continues_in_order
        return self._next_index

    def _read(self, seed: int, pass_number: int, batch: int) -> Iterator[Nest]:
        """Yields batches without end, beginning `batch` batches after the start of a pass."""
        description = self._description
        passes, batch = divmod(batch, description.batches)
        for number in itertools.count(pass_number + passes):
            rng = pass_generator(seed, number) if description.shuffle else None
            blocks = self._source.read(rng, batch * description.batch_size, description.batch_size)
            for block in itertools.islice(blocks, description.batches - batch):
                yield self._source.decode(*block)
            batch = 0
