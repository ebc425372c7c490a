"""Turns a source of examples into a batched `tf.data.Dataset` that can start at any batch of any pass."""

import collections
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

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


class _Readers:
    """Serves blocks by position, keeping a few of the source's generators open for whoever asks for the next block.

    `Dataset.from_generator` would do, but it costs more per element and logs errors for unfinished iterators at exit.
    """

    def __init__(self, source: Source, shuffle: bool, step: int, stop: int) -> None:
        self.source, self.shuffle, self.step, self.stop = source, shuffle, step, stop
        self.open: collections.OrderedDict[tuple[int, int, int], Iterator[list[np.ndarray]]] = collections.OrderedDict()
        self.lock = threading.Lock()

    def block(self, position: np.ndarray) -> list[np.ndarray]:
        seed, pass_number, start = position.tolist()
        with self.lock:
            reader = self.open.pop((seed, pass_number, start), None)
        if reader is None:
            reader = self.source.read(pass_generator(seed, pass_number) if self.shuffle else None, start, self.step)
        block = next(reader)
        if start + self.step < self.stop:
            with self.lock:
                self.open[seed, pass_number, start + self.step] = reader
                if len(self.open) > _MAX_OPEN_READERS:
                    self.open.popitem(last=False)
        return [column[: self.stop - start] for column in block]


def make_dataset(
    source: Source, batch_size: int, shuffle: bool, seed: int | None, drop_remainder: bool, repeat: bool
) -> Dataset:
    """The dataset over `source`, with the arguments that every loader shares. Without TensorFlow, a `PyDataset`."""
    batch_size = checks.integer("batch_size", batch_size)
    for name, flag in {"shuffle": shuffle, "drop_remainder": drop_remainder, "repeat": repeat}.items():
        checks.choice(name, flag, [True, False])
    stop = source.size - source.size % batch_size if drop_remainder else source.size
    if stop == 0:
        raise ValueError(
            f"There is no batch to yield. Received: {source.size} examples, batch_size={batch_size}, "
            f"drop_remainder={drop_remainder}"
        )
    batches = math.ceil(stop / batch_size)
    position = Position(choose_seed(seed), batches)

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
        seed=position.seed if shuffle and seed is not None else None,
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
    batch_size = description.batch_size
    stop = min(source.size, description.batches * batch_size)
    step = batch_size * _batches_per_block(source, batch_size)
    readers = _Readers(source, description.shuffle, step, stop)
    dtypes = [tf.as_dtype(dtype) for dtype, _ in source.columns]
    rows = batch_size if drop_remainder and step == batch_size else None

    def read_block(place: Tensor) -> Nest:
        block = tf.numpy_function(readers.block, [place], dtypes)
        return tuple(tf.ensure_shape(x, (rows, *shape)) for x, (_, shape) in zip(block, source.columns, strict=True))

    def one_pass(seed: Tensor, pass_number: Tensor, batch: Tensor) -> Dataset:
        starts = tf.data.Dataset.range(batch * batch_size, stop, step)
        blocks = _apply(starts.map, lambda start: read_block(tf.stack([seed, pass_number, start])))
        return blocks if step == batch_size else blocks.rebatch(batch_size, drop_remainder=bool(drop_remainder))

    def passes(_: Tensor) -> Dataset:
        claimed = tf.numpy_function(lambda: np.array(position.claim(), np.int64), [], tf.int64)
        seed, first, batch = tf.unstack(claimed, 3)
        numbers = tf.data.Dataset.range(first, 2**32 if repeat else first + 1)
        return _apply(numbers.flat_map, lambda n: one_pass(seed, n, tf.where(n == first, batch, 0)))

    once = tf.data.Dataset.range(1)
    # A resumed pass is shorter than the length that we declare, which `assert_cardinality` would refuse. Repeating
    # nothing counts as infinite but ends at once, and `take` of something infinite has a known length.
    nothing = _apply(_apply(once.filter, lambda n: n < 0).flat_map, passes).repeat()
    dataset = _apply(once.flat_map, passes).concatenate(nothing)
    if not repeat:
        dataset = dataset.take(description.batches)

    options = tf.data.Options()
    options.experimental_warm_start = False  # It would claim a pass for an iterator that is never read.
    # Closing an iterator often waits for the autotuner's thread to wake, which can take as long as the epoch did.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    dataset = _apply(dataset.map, source.decode, num_parallel_calls=2, deterministic=True)
    return dataset.prefetch(2).with_options(options)


def _apply(transformation: Callable[..., Any], function: Callable[..., Any], **options: object) -> Dataset:
    """Traces `function` as it is: AutoGraph is slow, and warns about lambdas."""
    return transformation(tf.autograph.experimental.do_not_convert(function), **options)


def _batches_per_block(source: Source, batch_size: int) -> int:
    if any(None in shape for _, shape in source.columns):
        return 1  # Each batch is padded to its own longest example.
    example_bytes = source.example_bytes or sum(
        math.prod(n or 1 for n in shape) * (64 if dtype == "string" else np.dtype(dtype).itemsize)
        for dtype, shape in source.columns
    )
    return max(1, min(_MAX_BLOCK_BATCHES, _BLOCK_BYTES // max(1, example_bytes * batch_size)))
