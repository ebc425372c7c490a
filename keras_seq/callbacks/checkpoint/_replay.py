"""Replays the saved reads, so that the iterator reaches the saved batch."""

import itertools
from collections.abc import Iterator

from keras_seq._backend import pipelines
from keras_seq._backend.epochs import EpochTap
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.types import Config, Data, Nest
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint._data_kinds import DataKind
from keras_seq.callbacks.checkpoint._data_log import DataEvent, EpochRead, HookCall, NewIterator, reads_in
from keras_seq.callbacks.checkpoint._digests import sample_digest


class Replay:
    """Brings data to the state in which a log leaves it, and reads no more than that takes.

    Args:
        data, kind, tap: The data, what its state depends on, and the tap on the iterator of `fit` that reads it.
        data_generators: The random generators that the data may draw from.
        log: What the saved run did to the data.
        is_epoch_open: Whether the log ends in mid-epoch.

    Attributes:
        iterator: After `run`, the iterator that `fit` held at the end of the log.
        first_batch_matches: After `run`, whether the last epoch's first batch is as it was. None if that is not known.
        generators_in_use: After `run`, the names of the generators that a thread is drawing from as it reads ahead.
            They are already where they should be, and must not be set.
    """

    def __init__(
        self,
        data: Data,
        kind: DataKind,
        tap: EpochTap,
        data_generators: generators.GeneratorsByName,
        log: list[DataEvent],
        is_epoch_open: bool,
    ) -> None:
        self._data = data
        self._kind = kind
        self._tap = tap
        self._generators = data_generators
        self._log = log
        self._last_read_place = _last_place_of(EpochRead, log)
        #: Where in the log the iterator of the last read was made.
        self._last_iterator_place = _last_place_of(NewIterator, log[: self._last_read_place])
        was_replaced = any(isinstance(event, NewIterator) for event in log[self._last_read_place :])
        #: Whether training goes on with that iterator.
        self._continues_last_iterator = is_epoch_open or (tap.epochs_share_iterator and not was_replaced)

        self.iterator: Iterator[Nest] | None = None
        self.first_batch_matches: bool | None = None
        self.generators_in_use: set[str] = set()

    def run(self) -> None:
        """Moves the data, and fills in the attributes."""
        raise NotImplementedError

    def _skip(self, iterator: Iterator[Nest], count: int, first_digest: int | None = None) -> None:
        """Reads `count` items and drops them. If `first_digest` is given, the first is compared with it."""
        batches = itertools.islice(iterator, count)
        if first_digest is not None:
            first = next(batches, None)
            self.first_batch_matches = first is not None and sample_digest(first) == first_digest
        for _ in batches:
            pass


class SeekingReplay(Replay):
    """For data that comes batch for batch from one of our loaders, which can start anywhere."""

    def run(self) -> None:
        if not self._log:
            return
        tap = self._tap
        (loader,) = pipelines.loaders_in(self._data)
        self._set_generators_as_before_last_iterator()
        first_pass = loader.position.next_pass
        *earlier_reads, last_read = reads_in(self._log[self._last_iterator_place :])
        epoch_start = sum(read.executions for read in earlier_reads) * tap.steps_per_execution

        loader.position.seek(first_pass, epoch_start)
        self._skip(tap.new_iterator(), 1, last_read.first_digest)
        if not self._continues_last_iterator:
            self.iterator = tap.new_iterator()
            return

        # An iterator claims its pass when it is first read, so this one starts an execution early and reads that.
        last_execution_start = epoch_start + (last_read.executions - 1) * tap.steps_per_execution
        loader.position.seek(first_pass, last_execution_start)
        self.iterator = tap.new_iterator()
        self._skip(self.iterator, tap.reads_per_execution())
        if pipelines.has_repeat(self._data):
            self.generators_in_use = set(self._generators)

    def _set_generators_as_before_last_iterator(self) -> None:
        """Sets the generators, and with them the loader's pass, as they were when that iterator was first read."""
        for place, event in enumerate(self._log):
            if isinstance(event, EpochRead) and place > self._last_iterator_place:
                return
            if isinstance(event, HookCall):
                generators.set_states(self._generators, event.random_states)


class RereadingReplay(Replay):
    """For any other data. It calls every hook again, and reads the iterators that the data's state depends on."""

    def run(self) -> None:
        #: The latest logged state of each generator.
        self._logged_states: Config = {}
        #: Those states when the current iterator was first read.
        self._states_at_first_read: Config = {}
        self._iterators_logged = 0
        self._is_iterator_unread = True
        self._must_read_iterator = False

        for place, event in enumerate(self._log):
            if isinstance(event, NewIterator):
                self._make_iterator(place)
            elif isinstance(event, EpochRead):
                self._read_epoch(place, event)
            else:
                self._call_hook(event)

        if self._kind.reads_ahead and self._continues_last_iterator:
            states = generators.get_states(self._generators)
            changed = generators.changed_states(self._states_at_first_read, states)
            self.generators_in_use = changed.keys() & self._states_at_first_read.keys()

    def _make_iterator(self, place: int) -> None:
        """Makes the iterator that the log has at this place, if it will be read or making it draws an order."""
        self.iterator = None
        self._iterators_logged += 1
        self._is_iterator_unread = True
        is_last = place >= self._last_iterator_place
        fills_cache = self._kind.needs_first_pass and self._iterators_logged == 1
        self._must_read_iterator = self._kind.needs_all_reads or is_last or fills_cache
        # Only TensorFlow's backend makes the dataset's own iterator before the first read.
        draws_order_now = self._kind.shuffles_per_iterator and is_backend()
        if self._must_read_iterator or draws_order_now:
            self.iterator = self._tap.new_iterator()

    def _read_epoch(self, place: int, read: EpochRead) -> None:
        """Reads as many of one epoch's batches as the data's state depends on."""
        if self._is_iterator_unread:
            self._begin_reading()
        if self.iterator is None or not self._must_read_iterator:
            return

        num_batches = read.executions * self._tap.reads_per_execution()
        is_last_epoch = place == self._last_read_place
        if is_last_epoch:
            self._read_last_epoch(self.iterator, num_batches, read.first_digest)
            return
        # Where the order cannot be the same anyway, reading earlier epochs would gain nothing.
        is_repeatable = not self._kind.why_unrepeatable
        if is_repeatable:
            self._skip(self.iterator, num_batches)

    def _begin_reading(self) -> None:
        """Does what the first read of an iterator did, also if this replay has not made that iterator."""
        self._is_iterator_unread = False
        self._states_at_first_read = dict(self._logged_states)
        if self.iterator is None and self._kind.shuffles_per_iterator:
            iter(self._data)  # Draws the order that this epoch had.

    def _read_last_epoch(self, iterator: Iterator[Nest], num_batches: int, first_digest: int | None) -> None:
        """Compares the first batch with the saved run's, and reads the others only if something depends on them."""
        needs_every_batch = self._continues_last_iterator or self._kind.needs_all_reads or self._kind.needs_first_pass
        if needs_every_batch:
            self._skip(iterator, num_batches, first_digest)
            return
        self._skip(iterator, 1, first_digest)
        self.iterator = None  # It is left half way, so training must not read on from it.

    def _call_hook(self, call: HookCall) -> None:
        """Begins or ends an epoch of the data, with the generators as they were then."""
        self._logged_states |= call.random_states
        if not self._is_thread_reading_ahead():
            generators.set_states(self._generators, self._logged_states)
        if call.hook == "begin":
            self._tap.begin_epoch()
        else:
            self._tap.end_epoch()

    def _is_thread_reading_ahead(self) -> bool:
        """Whether an iterator that outlives its epoch may be drawing from the generators at this moment."""
        is_being_read = self.iterator is not None and self._must_read_iterator and not self._is_iterator_unread
        return is_being_read and self._kind.reads_ahead and self._tap.epochs_share_iterator


def _last_place_of(kind: type[DataEvent], log: list[DataEvent]) -> int:
    """The index of the last event of this kind, or 0 if there is none."""
    places = [place for place, event in enumerate(log) if isinstance(event, kind)]
    return max(places, default=0)
