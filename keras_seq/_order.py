"""Where a loader is in its sequence of passes. Free of TensorFlow, so that callbacks can steer it."""

import dataclasses
import json
import os
import random
import threading
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_seq import _checks
from keras_seq._keras_private import upstream

_ATTRIBUTE = "_keras_seq_order"


@dataclasses.dataclass(eq=False)
class Order:
    """The mutable part of a loader. Each iterator claims a pass when it is first read, not when it is made.

    Keras makes iterators that it never reads, so counting those would make the order depend on its internals.
    """

    size: int
    batch_size: int
    batches: int
    shuffle: bool
    seed: int
    # Raises, naming the place, unless every label is a whole number below its argument.
    check_labels: Callable[[int], None]
    # For an encoded table, the number of ids of each field, by name.
    field_sizes: dict[str, int] | None = None
    next_pass: int = 0
    _next_batch: int = 0
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def seek(self, pass_number: int, batch: int = 0) -> None:
        """Makes the next iterator start `batch` batches after the start of a pass."""
        with self._lock:
            self.next_pass = pass_number + batch // self.batches
            self._next_batch = batch % self.batches

    def claim(self) -> tuple[int, int, int]:
        """Returns the seed, pass and batch at which a new iterator starts."""
        with self._lock:
            claimed = self.seed, self.next_pass, self._next_batch
            self.next_pass, self._next_batch = self.next_pass + 1, 0
            return claimed

    def attach(self, dataset: Any) -> None:
        setattr(dataset, _ATTRIBUTE, self)


def order_of(dataset: Any) -> Order | None:
    """The order of one of our loaders, or None for anything else."""
    return getattr(dataset, _ATTRIBUTE, None)


def orders_in(data: Any) -> list[Order]:
    """The orders of those of our loaders that `data` is, or is made from."""
    if order := order_of(data):
        return [order]
    return [order for source in upstream(data) for order in orders_in(source)] if hasattr(data, "element_spec") else []


def choose_seed(seed: int | None) -> int:
    """Checks a seed, or draws one in a way that `keras.utils.set_random_seed` governs."""
    if seed is not None:
        if _checks.integer("seed", seed, 0) >= 2**63:
            raise ValueError(f"`seed` must be below 2**63. Received: seed={seed}")
        return int(seed)
    if cluster := os.environ.get("TF_CONFIG"):
        # Workers cut their shares from the same batches, so they must agree without talking to each other.
        return zlib.crc32(json.dumps(json.loads(cluster).get("cluster"), sort_keys=True).encode())
    return random.getrandbits(32)


def pass_generator(seed: int, pass_number: int) -> np.random.RandomState:
    """The randomness of one pass. Unlike `default_rng`, `RandomState` is the same in every NumPy release."""
    return np.random.RandomState([seed & 0xFFFFFFFF, seed >> 32, pass_number])
