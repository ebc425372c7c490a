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
from typing import Self

import keras
import numpy as np

from keras_seq.callbacks.eta._display import Display

# The share of `max_minutes` that is kept for joining the members.
_RESERVE = 0.05
# Compiling a network's validation and its scoring takes about this share of the time that its training step took.
_FINISHING = 0.4
# A network is worth starting if it can then train for this share of the time that it takes to compile.
_LEAST_TRAINING = 0.5
# A member that takes this many times its share could not have been quicker.
_OVERRUN = 1.25


class Clock:
    """The deadline of one `fit`, and what the members so far have shown of the time that no limit can shorten.

    Attributes:
        limit_seconds: What `max_minutes` allows, or infinity. A choice that depends on this alone is the same in a
            resumed run.
        deadline: For the members, by `time.monotonic`.
    """

    def __init__(self, limit_seconds: float) -> None:
        self.limit_seconds = limit_seconds
        self.deadline = time.monotonic() + limit_seconds * (1 - _RESERVE)
        self._least_seconds = 0.0

    def note_least(self, seconds: float) -> None:
        """Records that a member needed this long, however little time it was given."""
        self._least_seconds = max(self._least_seconds, seconds)

    def has_time_for_another(self) -> bool:
        return time.monotonic() + self._least_seconds < self.deadline


@dataclasses.dataclass(frozen=True)
class Turn:
    """What one member is given.

    Attributes:
        seed: Depends only on the run's seed and the member's name. The generators from which Keras draws its
            initial weights and its dropout have been set to it.
        start, deadline: Of the member's share of the time, by `time.monotonic`. The deadline may be infinite.
        clock: That of the whole `fit`.
        folder: For the member's checkpoints, or None.
        callbacks: The user's, for a member that calls `model.fit`.
        report: Takes the share of the member's work that is done.
    """

    name: str
    seed: int
    start: float
    deadline: float
    clock: Clock
    folder: Path | None
    callbacks: Sequence[keras.callbacks.Callback]
    report: Callable[[float], None]

    @property
    def has_deadline(self) -> bool:
        return self.deadline < math.inf

    def time_used(self) -> float:
        """The share of the member's time that has passed: 0 with no limit, and 1 or more once it is over."""
        return (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-9)

    def plan_training(self, compiling_seconds: float) -> float:
        """Returns when a network must stop, once its first step has shown how long it takes to compile.

        It leaves time for validating and scoring. A share that is too short to learn in borrows from later members.
        """
        finishing = _FINISHING * compiling_seconds
        least_training = _LEAST_TRAINING * compiling_seconds
        self.clock.note_least(compiling_seconds + least_training + finishing)
        wanted_end = max(self.deadline - finishing, time.monotonic() + least_training)
        return min(wanted_end, self.clock.deadline - finishing)

    def stage(self, name: str, begin: float, end: float) -> Self:
        """Starts a part of the member's work, which takes the shares from `begin` to `end` of its time."""
        return dataclasses.replace(
            self,
            seed=_start_generators(self.seed, name),
            start=time.monotonic(),
            deadline=self.start + end * (self.deadline - self.start),
            folder=self.folder and self.folder / name,
            report=lambda share: self.report(begin + share * (end - begin)),
        )


class Run:
    """Deals out the turns of one `fit`."""

    def __init__(
        self,
        seed: int,
        max_minutes: float | None,
        folder: Path | None,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: bool,
    ) -> None:
        self.seed = seed
        self.folder = folder
        self._callbacks = callbacks
        self._start = time.monotonic()
        self._shown = self._start
        self.clock = Clock(math.inf if max_minutes is None else 60 * max_minutes)
        self._display = Display() if verbose else None

    def turns(self, costs: dict[str, float]) -> Iterator[Turn]:
        """Shares out the time that is left by `costs`. If there is too little, only the first member gets a turn."""
        total = sum(costs.values())
        done = 0.0
        for name, cost in costs.items():
            if done and not self.clock.has_time_for_another():
                return

            def report(share: float, name: str = name, cost: float = cost, before: float = done) -> None:
                self._show((before + cost * min(share, 1)) / total, name)

            seed = _start_generators(self.seed, name)
            start = time.monotonic()
            deadline = start + (self.clock.deadline - start) * cost / (total - done)
            folder = self.folder and self.folder / name
            turn = Turn(name, seed, start, deadline, self.clock, folder, self._callbacks, report)
            yield turn
            if turn.time_used() > _OVERRUN:
                self.clock.note_least(time.monotonic() - start)
            done += cost

    def finish(self, summary: str) -> None:
        if self._display:
            self._display.show(1, [summary, f"{time.monotonic() - self._start:.0f} s"], final=True)

    def _show(self, share: float, name: str) -> None:
        now = time.monotonic()
        if self._display and now - self._shown >= self._display.interval:
            self._shown = now
            self._display.show(share, [name, f"{now - self._start:.0f} s"])


def _start_generators(seed: int, name: str) -> int:
    """Seeds what Keras draws from, by `seed` and `name` alone, and returns the seed that it used."""
    own_seed = zlib.crc32(f"{seed} {name}".encode()) >> 1
    random.seed(own_seed)
    if keras.backend.backend() == "torch":  # There, Keras leaves dropout and some initializers to PyTorch's generator.
        sys.modules["torch"].manual_seed(own_seed)
    return own_seed


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Puts the global generators of Python, NumPy and PyTorch back as they were."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if keras.backend.backend() == "torch":
            torch = sys.modules["torch"]
            stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        yield
