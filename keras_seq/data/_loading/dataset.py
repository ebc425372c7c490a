"""Turns a source of examples into a batched `tf.data.Dataset` that can start at any batch of any pass."""

import functools
import math
import threading
from collections.abc import Callable, Iterator

import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.tensorflow import is_installed, tf
from keras_seq._core import checks
from keras_seq._core.loader import Description, Loader, Position, choose_seed, pass_generator
from keras_seq._core.types import Dataset, Nest, Tensor
from keras_seq.data._loading.py_dataset import SourceBatches
from keras_seq.data._loading.source import Source

# Each call from TensorFlow into Python costs about 0.3 ms, so one call reads several batches.
_BLOCK_BYTES = 1 << 21
_MAX_BLOCK_BATCHES = 256
_MAX_OPEN_READERS = 3
# A guess at the size of a string.
_STRING_BYTES = 64
# `pass_generator` takes 32 bits of a pass's number.
_MAX_PASSES = 2**32


class _Readers:
    """Serves blocks by position, keeping a few of the source's generators open for whoever asks for the next block.

    `Dataset.from_generator` would do, but it costs more per element and logs errors for unfinished iterators at exit.

    Args:
        source: The examples.
        shuffle: Whether each pass has a random order.
        step: The number of examples in a block.
        stop: The number of examples to use of each pass.
    """

    def __init__(self, source: Source, shuffle: bool, step: int, stop: int) -> None:
        self._source = source
        self._shuffle = shuffle
        self._step = step
        self._stop = stop
        #: The open generators by the position of their next block, the oldest first.
        self._open: dict[tuple[int, int, int], Iterator[list[np.ndarray]]] = {}
        self._lock = threading.Lock()

    def block(self, position: np.ndarray) -> list[np.ndarray]:
        """The block at a position: a seed, the number of a pass, and the number of the block's first example."""
        seed, pass_number, start = position.tolist()
        with self._lock:
            reader = self._open.pop((seed, pass_number, start), None)
        if reader is None:
            rng = pass_generator(seed, pass_number) if self._shuffle else None
            reader = self._source.read(rng, start, self._step)
        block = next(reader)
        next_start = start + self._step
        if next_start < self._stop:
            self._keep_open((seed, pass_number, next_start), reader)
        return [column[: self._stop - start] for column in block]

    def _keep_open(self, position: tuple[int, int, int], reader: Iterator[list[np.ndarray]]) -> None:
        with self._lock:
            self._open[position] = reader
            if len(self._open) > _MAX_OPEN_READERS:
                oldest = next(iter(self._open))
                del self._open[oldest]


def make_dataset(
    source: Source, batch_size: int, shuffle: bool, seed: int | None, drop_remainder: bool, repeat: bool
) -> Dataset:
    """The dataset over `source`, with the arguments that every loader shares. Without TensorFlow, a `PyDataset`."""
    batch_size = checks.integer("batch_size", batch_size)
    for name, flag in {"shuffle": shuffle, "drop_remainder": drop_remainder, "repeat": repeat}.items():
        checks.choice(name, flag, [True, False])
    batches, remainder = divmod(source.size, batch_size)
    if remainder and not drop_remainder:
        batches += 1
    if batches == 0:
        raise ValueError(
            f"There is no batch to yield. Received: {source.size} examples, batch_size={batch_size}, "
            f"drop_remainder={drop_remainder}"
        )
    position = Position(choose_seed(seed), batches)
    has_chosen_order = shuffle and seed is not None

    @functools.cache
    def variant(shuffled: bool, lookahead: int) -> Dataset | None:
        laid_out = source.laid_out_for(lookahead)
        if laid_out is source and shuffled == shuffle:
            return None
        return make_dataset(laid_out, batch_size, shuffled, seed, drop_remainder, repeat)

    description = Description(
        size=source.size,
        batch_size=batch_size,
        batches=batches,
        shuffle=bool(shuffle),
        seed=position.seed if has_chosen_order else None,
        digest=source.digest,
        check_labels=source.check_labels,
        field_sizes=source.field_sizes,
        variant=variant,
        looking_ahead=source.looking_ahead,
    )
    if is_installed():
        dataset = _pipeline(source, description, position, drop_remainder, repeat)
    else:
        dataset = SourceBatches(source, description, position, repeat)
    pipelines.attach(Loader(description, position), dataset)
    return dataset


def _pipeline(
    source: Source, description: Description, position: Position, drop_remainder: bool, repeat: bool
) -> Dataset:
    """The `tf.data` pipeline: each iterator claims a pass from `position`, and reads and decodes its batches."""
    read_pass = _pass_reader(source, description, drop_remainder)

    def claim() -> np.ndarray:
        return np.array(position.claim(), np.int64)

    def claim_and_read(_: Tensor) -> Dataset:
        seed, first_pass, first_batch = tf.unstack(tf.numpy_function(claim, [], tf.int64), 3)

        def read_numbered_pass(number: Tensor) -> Dataset:
            return read_pass(seed, number, tf.where(number == first_pass, first_batch, 0))

        end = _MAX_PASSES if repeat else first_pass + 1
        return tf.data.Dataset.range(first_pass, end).flat_map(_without_autograph(read_numbered_pass))

    once = tf.data.Dataset.range(1)
    batches = once.flat_map(_without_autograph(claim_and_read))

    # A resumed pass is shorter than the length that we declare, which `assert_cardinality` would refuse. Repeating
    # nothing counts as infinite but ends at once, and `take` of something infinite has a known length.
    never = once.filter(_without_autograph(lambda n: n < 0))
    no_batches = never.flat_map(_without_autograph(claim_and_read))
    batches = batches.concatenate(no_batches.repeat())
    if not repeat:
        batches = batches.take(description.batches)

    decoded = batches.map(_without_autograph(source.decode), num_parallel_calls=2, deterministic=True)
    return decoded.prefetch(2).with_options(_pipeline_options())


def _pass_reader(
    source: Source, description: Description, drop_remainder: bool
) -> Callable[[Tensor, Tensor, Tensor], Dataset]:
    """Returns a function from a seed, a pass's number and a first batch to the rest of that pass, not yet decoded."""
    batch_size = description.batch_size
    block_size = batch_size * _batches_per_block(source, batch_size)
    stop = min(source.size, description.batches * batch_size)
    readers = _Readers(source, description.shuffle, block_size, stop)

    block_is_batch = block_size == batch_size
    static_size = batch_size if drop_remainder and block_is_batch else None
    dtypes = [tf.as_dtype(dtype) for dtype, _ in source.columns]
    shapes = [(static_size, *shape) for _, shape in source.columns]

    def read_pass(seed: Tensor, pass_number: Tensor, first_batch: Tensor) -> Dataset:
        def read_block(start: Tensor) -> Nest:
            columns = tf.numpy_function(readers.block, [tf.stack([seed, pass_number, start])], dtypes)
            return tuple(tf.ensure_shape(column, shape) for column, shape in zip(columns, shapes, strict=True))

        starts = tf.data.Dataset.range(first_batch * batch_size, stop, block_size)
        blocks = starts.map(_without_autograph(read_block))
        if block_is_batch:
            return blocks
        return blocks.rebatch(batch_size, drop_remainder=bool(drop_remainder))

    return read_pass


def _pipeline_options() -> object:
    options = tf.data.Options()
    options.experimental_warm_start = False  # It would claim a pass for an iterator that is never read.
    # Closing an iterator often waits for the autotuner's thread to wake, which can take as long as the epoch did.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return options


def _without_autograph(function: Callable[..., Nest]) -> Callable[..., Nest]:
    """Has `function` traced as it is: AutoGraph is slow, and warns about lambdas."""
    return tf.autograph.experimental.do_not_convert(function)


def _batches_per_block(source: Source, batch_size: int) -> int:
    if any(None in shape for _, shape in source.columns):
        return 1  # Each batch is padded to its own longest example.
    batch_bytes = max(1, _example_bytes(source) * batch_size)
    return max(1, min(_MAX_BLOCK_BATCHES, _BLOCK_BYTES // batch_bytes))


def _example_bytes(source: Source) -> int:
    """Roughly the size of one example."""
    if source.example_bytes:
        return source.example_bytes
    total = 0
    for dtype, shape in source.columns:
        item_bytes = _STRING_BYTES if dtype == "string" else np.dtype(dtype).itemsize
        total += item_bytes * math.prod(size or 1 for size in shape)
    return total
