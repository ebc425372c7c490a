"""Replays the saved reads, so that the iterator reaches the saved batch."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from keras_seq._backend import epochs, pipelines
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Config, Data, Nest
from keras_seq.callbacks._content import sample_digest
from keras_seq.callbacks._data_kinds import Reading
from keras_seq.callbacks.checkpoint import _generators as generators

#: An entry of the log that `_data.py` describes.
Event = list[Any]


class Replay:
    """Does to the data what a log says, and reads no more of it than its state depends on."""

    def __init__(
        self, data: Data, reading: Reading, tap: epochs.Tap, used: dict[str, object], log: list[Event], is_open: bool
    ) -> None:
        self._data, self._reading, self._tap, self._generators, self._log = data, reading, tap, used, log
        events = [event[0] for event in log]
        self._last_read = max((i for i, event in enumerate(events) if event == "read"), default=0)
        #: Where the iterator of the last read was made, and whether training goes on with that one.
        self._last_new = max((i for i, event in enumerate(events[: self._last_read]) if event == "new"), default=0)
        self._goes_on = is_open or (tap.carries_on and "new" not in events[self._last_read :])
        #: Whether the last epoch's first batch is as it was, if that is known.
        self.matches: bool | None = None
        #: The generators that a thread is drawing from as it reads ahead. They are already where they should be.
        self.moved: set[str] = set()

    def run(self) -> Iterator[Nest] | None:
        """Returns the iterator that `fit` held at the end of the log."""
        if not self._log:
            return None
        return self._seek() if self._reading.seeks else self._repeat()

    def _pull(self, iterator: Iterator[Nest], count: int, digest: int | None = None) -> None:
        batches = itertools.islice(iterator, count)
        if digest is not None:
            first = next(batches, None)
            self.matches = first is not None and sample_digest(first) == digest
        collections.deque(batches, maxlen=0)

    def _seek(self) -> Iterator[Nest]:
        tap, reads = self._tap, [i for i, event in enumerate(self._log) if event[0] == "read" and i > self._last_new]
        ((_, position),) = pipelines.loaders_in(self._data)
        for event in self._log[: reads[0]]:
            if event[0] in ("begin", "end"):
                generators.set_states(self._generators, event[1])
        start, (*earlier, last) = position.next_pass, (self._log[i][1] * tap.steps_per_execution for i in reads)
        position.seek(start, sum(earlier))
        self._pull(tap.open(), 1, self._log[self._last_read][2])
        if not self._goes_on:
            return tap.open()
        # An iterator claims its pass when it is first read, so this one starts a step early.
        position.seek(start, sum(earlier) + last - tap.steps_per_execution)
        self._pull(iterator := tap.open(), tap.reads_per_step())
        if "RepeatDataset" in pipelines.kinds(self._data):
            self.moved = set(self._generators)
        return iterator

    def _repeat(self) -> Iterator[Nest] | None:
        reading, tap = self._reading, self._tap
        states: Config = {}
        at_first_read: Config = {}
        iterator, iterators, is_fresh, is_needed = None, 0, True, False
        for i, (event, *details) in enumerate(self._log):
            if event == "new":
                iterator, iterators, is_fresh = None, iterators + 1, True
                is_needed = reading.reads_all or i >= self._last_new or (reading.reads_first_pass and iterators == 1)
                # Only TensorFlow's backend makes the dataset's own iterator before the first read.
                if is_needed or (reading.counts_iterators and is_backend()):
                    iterator = tap.open()
            elif event == "read":
                if is_fresh:
                    at_first_read, is_fresh = dict(states), False
                    if iterator is None and reading.counts_iterators:
                        iter(self._data)
                if is_needed and iterator is not None:
                    iterator = self._read(iterator, i, *details)
            else:
                states |= details[0]
                if not (reading.reads_ahead and tap.carries_on and not is_fresh and is_needed and iterator is not None):
                    generators.set_states(self._generators, states)
                tap.call_hook(event)
        if reading.reads_ahead and self._goes_on:
            self.moved = set(generators.changes(at_first_read, generators.get_states(self._generators))) & set(
                at_first_read
            )
        return iterator

    def _read(self, iterator: Iterator[Nest], i: int, executions: int, digest: int | None) -> Iterator[Nest] | None:
        """Returns the iterator, unless it was left half way and must not read on."""
        if i != self._last_read:
            # Where the order cannot be the same anyway, reading earlier epochs would gain nothing.
            self._pull(iterator, 0 if self._reading.doubt else executions * self._tap.reads_per_step())
        elif self._goes_on or self._reading.reads_all or self._reading.reads_first_pass:
            self._pull(iterator, executions * self._tap.reads_per_step(), digest)
        else:
            self._pull(iterator, 1, digest)
            return None
        return iterator
