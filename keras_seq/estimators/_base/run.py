"""One `fit`'s seeds, clock, progress bar and folder, and each member's share of them."""

import contextlib
import dataclasses
import math
import random
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_seq.callbacks.eta._display import Display

# The share of `max_minutes` that is kept for joining the members, and for one that runs over.
_RESERVE = 0.05


@dataclasses.dataclass(frozen=True)
class Turn:
    """What one member is given.

    Attributes:
        seed: Depends only on the run's seed and the member's name. Python's generator, from which Keras seeds its
            initializers and dropout, has been set to it.
        start, deadline: By `time.monotonic`. The deadline may be infinite.
        folder: For the member's checkpoints, or None.
        callbacks: The user's, for a member that calls `model.fit`.
        report: Takes the share of the member's work that is done.
    """

    name: str
    seed: int
    start: float
    deadline: float
    folder: Path | None
    callbacks: Sequence[keras.callbacks.Callback]
    report: Callable[[float], None]

    def time_used(self) -> float:
        """The share of the member's time that has passed: 0 with no limit, and 1 or more once it is over."""
        return (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-9)


class Run:
    def __init__(
        self,
        seed: int,
        max_minutes: float | None,
        folder: Path | None,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: bool,
    ) -> None:
        self.seed, self.folder, self._callbacks = seed, folder, callbacks
        self._start = self._shown = time.monotonic()
        self._deadline = self._start + (math.inf if max_minutes is None else 60 * max_minutes * (1 - _RESERVE))
        self._display = Display() if verbose else None

    def turns(self, costs: dict[str, float]) -> Iterator[tuple[str, Turn]]:
        """Shares out the time that is left by `costs`. Once there is none, only the first member still gets a turn."""
        total = left = sum(costs.values())
        for number, (name, cost) in enumerate(costs.items()):
            now = time.monotonic()
            if number and now >= self._deadline:
                return

            def report(share: float, name: str = name, cost: float = cost, before: float = total - left) -> None:
                self._show((before + cost * min(share, 1)) / total, name)

            seed = zlib.crc32(f"{self.seed} {name}".encode()) >> 1
            random.seed(seed)
            deadline = now + (self._deadline - now) * cost / left
            yield name, Turn(name, seed, now, deadline, self.folder and self.folder / name, self._callbacks, report)
            left -= cost

    def finish(self, summary: str) -> None:
        if self._display:
            self._display.show(1, [summary, f"{time.monotonic() - self._start:.0f} s"], final=True)

    def _show(self, share: float, name: str) -> None:
        if self._display and (now := time.monotonic()) - self._shown >= self._display.interval:
            self._shown = now
            self._display.show(share, [name, f"{now - self._start:.0f} s"])


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Puts the global generators of Python, NumPy and PyTorch back as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    # Keras reads data for PyTorch through a `DataLoader`, which draws a seed for each pass.
    on_torch = keras.backend.backend() == "torch"
    try:
        with sys.modules["torch"].random.fork_rng(devices=[]) if on_torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
