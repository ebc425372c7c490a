"""What a loader holds, and where it is in its passes. Free of TensorFlow, so that callbacks can steer it."""

import dataclasses
import json
import os
import random
import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Config, Dataset


@dataclasses.dataclass(frozen=True)
class Description:
    """The facts about a loader that do not change as it is read."""

    #: The number of examples.
    size: int
    batch_size: int
    #: The number of batches in a pass.
    batches: int
    shuffle: bool
    #: The seed that was asked for, if any.
    seed: int | None
    #: Reads all the examples, and returns a number that changes with them.
    digest: Callable[[], int]
    #: Raises, naming the place, unless every label is a whole number below its argument.
    check_labels: Callable[[int], None]
    #: For an encoded table, the number of ids of each field, by name.
    field_sizes: Mapping[str, int] | None
    #: Returns a loader of the same data, with this `shuffle` and with windows laid for this much look-ahead. The same
    #: arguments give the same loader, so that its passes go on from one `fit` to the next. None if it is this one.
    variant: Callable[[bool, int], Dataset | None]
    #: A context in which a frame weighs nothing unless its window holds so many later frames, or all there are.
    looking_ahead: Callable[[int], AbstractContextManager[None]]


class Position:
    """Where the next iterator starts. Each claims a pass when it is first read, not when it is made.

    Keras makes iterators that it never reads, so counting those would make the order depend on its internals.
    """

    def __init__(self, seed: int, batches: int) -> None:
        self.seed = seed
        self.next_pass = 0
        self.next_batch = 0
        self._batches = batches
        self._lock = threading.Lock()

    def seek(self, pass_number: int, batch: int = 0) -> None:
        """Makes the next iterator start `batch` batches after the start of a pass."""
        whole_passes, batch = divmod(batch, self._batches)
        with self._lock:
            self.next_pass = pass_number + whole_passes
            self.next_batch = batch

    def get_state(self) -> Config:
        return {"seed": self.seed, "next_pass": self.next_pass}

    def set_state(self, state: Config) -> None:
        self.seed = state["seed"]
        self.seek(state["next_pass"])

    def claim(self) -> tuple[int, int, int]:
        """Returns the seed, pass and batch at which a new iterator starts."""
        with self._lock:
            claimed = (self.seed, self.next_pass, self.next_batch)
            self.next_pass += 1
            self.next_batch = 0
            return claimed


class Loader(NamedTuple):
    """What `make_dataset` attaches to a dataset, for models and callbacks to find."""

    description: Description
    position: Position


def choose_seed(seed: int | None) -> int:
    """Checks a seed, or draws one in a way that `keras.utils.set_random_seed` governs."""
    if seed is not None:
        if checks.integer("seed", seed, 0) >= 2**63:
            raise ValueError(f"`seed` must be below 2**63. Received: seed={seed}")
        return int(seed)
    tf_config = os.environ.get("TF_CONFIG")
    if tf_config:
        # Workers cut their shares from the same batches, so they must agree without talking to each other.
        cluster = json.loads(tf_config).get("cluster")
        return zlib.crc32(json.dumps(cluster, sort_keys=True).encode())
    return random.getrandbits(32)


def pass_generator(seed: int, pass_number: int) -> np.random.RandomState:
    """The randomness of one pass. Unlike `default_rng`, `RandomState` is the same in every NumPy release."""
    return np.random.RandomState([seed & 0xFFFFFFFF, seed >> 32, pass_number])
