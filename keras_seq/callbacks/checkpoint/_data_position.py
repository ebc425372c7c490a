"""A run's position in its data. It is kept as a log of what `fit` did to the data, which a later run replays."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from keras_seq._backend import epochs, pipelines, tracing
from keras_seq._backend.tensorflow import is_backend
from keras_seq._backend.tracing import BatchShapes
from keras_seq._core.loader import Loader
from keras_seq._core.types import Config, Data, Nest
from keras_seq.callbacks.checkpoint import _data_log as data_log
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint._data_kinds import kind_of
from keras_seq.callbacks.checkpoint._data_log import DataEvent, EpochRead, HookCall, NewIterator
from keras_seq.callbacks.checkpoint._digests import sample_digest
from keras_seq.callbacks.checkpoint._replay import Replay, RereadingReplay, SeekingReplay

_BATCHES_DIFFER = (
    "its batches are not those of the saved run. Either the data has changed, or it was not made anew after "
    "keras.utils.set_random_seed"
)
_BATCHES_UNCHECKED = (
    "its batches cannot be compared with the saved run's. It is the same if keras.utils.set_random_seed came first"
)


def state_without_log() -> Config:
    """What stands in for `DataPosition.get_state` when nothing is known of the data.

    Checkpoints of version 1 fill in `starts`, the positions of the loaders, and `carried`, the batches that earlier
    epochs had taken from the current iterator.
    """
    return {"log": None, "starts": {}, "carried": 0, "shapes": []}


class DataPosition:
    """Logs what `fit` does to its training or validation data, and resumes from such a log.

    Args:
        data: What `fit` was given.
        epoch_iterator: The object through which `fit` reads it.
        loaders: Ours that `data` is made from, or may be reading.
        on_epoch_end: Called as the data ends an epoch.
        on_failed_read: Called when reading the data raises.

    Attributes:
        kind: What the data's state depends on.
        tap: The tap on `epoch_iterator`. None if this Keras reads its data in a way that we do not know.
        own_generators: The random generators and loader positions that belong to this data.
        is_epoch_open: Whether the data has begun an epoch that `fit` has not yet left.
        has_other_batch: Whether `resume` has found another batch than the saved run had in that place.
    """

    def __init__(
        self,
        data: Data,
        epoch_iterator: object,
        loaders: list[Loader],
        on_epoch_end: Callable[[], None],
        on_failed_read: Callable[[], None],
    ) -> None:
        self._data = data
        self._on_epoch_end = on_epoch_end
        self._on_failed_read = on_failed_read
        self.kind = kind_of(data)
        self.own_generators = generators.held_by(data) | generators.positions_of(loaders)
        #: All that the data may draw from.
        self._generators = dict(self.own_generators)
        if self.kind.runs_python:
            self._generators |= generators.global_generators()
        self.tap = epochs.EpochTap(epoch_iterator, self) if epochs.can_tap(epoch_iterator) else None
        self.is_epoch_open = False
        self.has_other_batch = False

        self._log: list[DataEvent] = []
        self._logged_states: Config = {}
        #: The entry of the log for the current epoch's reads.
        self._current_read: EpochRead | None = None
        #: On TensorFlow, the shapes of each batch that made it trace the step again.
        self._traced_shapes: list[BatchShapes] = []
        #: The shapes that the latest trace takes, with None for a size that has varied.
        self._general_shapes: list[list[int | None]] | None = None

    def close(self) -> None:
        """Stops listening, and lets go of the data's iterators."""
        if self.tap is not None:
            self.tap.close()
            self.tap = None

    def get_state(self) -> Config:
        """What a checkpoint holds of the data."""
        if self.tap is None:
            return state_without_log()
        counters = self.tap.counters_at_epoch_start if self.is_epoch_open else self.tap.counters()
        return {
            "log": data_log.to_stored(self._log),
            "counters": counters,
            "is_open": self.is_epoch_open,
            "shapes": list(self._traced_shapes),
        }

    # Logging: the methods of `epochs.DataListener`

    def before_epoch_begin(self) -> None:
        self._log_hook("begin")
        self._current_read = None
        self.is_epoch_open = True

    def before_epoch_end(self) -> None:
        self._log_hook("end")
        self._on_epoch_end()

    def before_new_iterator(self) -> None:
        self._log.append(NewIterator())

    def before_execution(self) -> None:
        if self._current_read is None:
            self._current_read = EpochRead()
            self._log.append(self._current_read)
        self._current_read.executions += 1

    def after_read(self, batch: Nest) -> None:
        read = self._current_read
        if read is not None and read.executions == 1 and read.first_digest is None:
            read.first_digest = sample_digest(batch)
        if is_backend():
            self.note_shapes(tracing.shapes_of(batch))

    def after_failed_read(self) -> None:
        self._on_failed_read()

    def _log_hook(self, hook: Literal["begin", "end"]) -> None:
        states = generators.get_states(self._generators)
        self._log.append(HookCall(hook, generators.changed_states(self._logged_states, states)))
        self._logged_states = states

    # The shapes that TensorFlow traces

    def note_shapes(self, shapes: BatchShapes) -> None:
        """Remembers the shapes of a batch, if no earlier trace of the step covers them."""
        known_shapes: Sequence[Sequence[int | None]] = self._general_shapes or shapes
        general_shapes = [_shape_covering(shape, known) for shape, known in zip(shapes, known_shapes, strict=False)]
        if general_shapes != self._general_shapes:
            self._general_shapes = general_shapes
            self._traced_shapes.append(shapes)

    def peek_at_shapes(self) -> BatchShapes | None:
        """The shapes of the first batch, or None if reading it would change the data's state."""
        kind = self.kind
        if self.tap is None or kind.runs_python or kind.shuffles_per_iterator or kind.needs_all_reads:
            return None
        with pipelines.unmoved(self._data):
            return tracing.shapes_of(next(self.tap.new_iterator()))

    # Resuming

    def executions_to_reread(self, saved: Config) -> int:
        """How many executions' batches of earlier epochs `resume` has to read, since the data cannot skip them."""
        epochs_share_iterator = self.tap is not None and self.tap.epochs_share_iterator
        may_leave_out_reads = self.kind.can_seek or self.kind.why_unrepeatable
        rereads_earlier_epochs = self.kind.needs_all_reads or (epochs_share_iterator and not may_leave_out_reads)
        if not rereads_earlier_epochs:
            return 0
        reads = data_log.reads_in(data_log.from_stored(saved["log"] or []))
        return sum(read.executions for read in reads[:-1])

    def resume(self, saved: Config, step: int, random_states: Config) -> str:
        """Brings the data to where `saved` has it, `step` steps into an epoch, and the generators to `random_states`.

        Returns:
            Why the order may not be that of an unbroken run. Empty if it is.
        """
        batch_matches = None
        generators_in_use: set[str] = set()
        if self.tap is not None:
            replay = self._replay(self.tap, saved, step)
            batch_matches = replay.first_batch_matches
            generators_in_use = replay.generators_in_use
            self.has_other_batch = batch_matches is False
        states = {name: state for name, state in random_states.items() if name not in generators_in_use}
        generators.set_states(generators.global_generators() | self.own_generators, states)
        return self._why_order_may_differ(batch_matches)

    def compare_first_batch(self, saved: Config) -> None:
        """Sets `has_other_batch` from the very first batch of the saved run, which takes one read."""
        short_log: list[DataEvent] = []
        for event in data_log.from_stored(saved["log"]):
            if isinstance(event, EpochRead):
                short_log.append(EpochRead(1, event.first_digest))
                break
            short_log.append(event)
        after_one_read = {**saved, "log": data_log.to_stored(short_log), "is_open": False}
        self.resume(after_one_read, step=0, random_states={})

    def has_other_values(self) -> bool:
        """Whether it `has_other_batch` although the data's order does not depend on chance."""
        is_order_random = self.kind.shuffles_per_iterator or self.kind.why_unrepeatable
        return self.has_other_batch and not is_order_random

    def _replay(self, tap: epochs.EpochTap, saved: Config, step: int) -> Replay:
        """Takes over the saved log, replays it, and has `fit` go on from its end."""
        if saved["log"] is None:
            saved = _with_assumed_log(tap, saved, step)
        self._log = data_log.from_stored(saved["log"])
        reads = data_log.reads_in(self._log)
        self._current_read = reads[-1] if reads else None
        self.is_epoch_open = saved["is_open"]
        replay_class = SeekingReplay if self.kind.can_seek else RereadingReplay
        replay = replay_class(self._data, self.kind, tap, self._generators, self._log, self.is_epoch_open)
        replay.run()
        tap.carry_on(saved["counters"], replay.iterator, step, self.is_epoch_open)
        return replay

    def _why_order_may_differ(self, batch_matches: bool | None) -> str:
        if self.kind.why_unrepeatable:
            return self.kind.why_unrepeatable
        if batch_matches is False:
            return _BATCHES_DIFFER
        depends_on_seed = self.kind.shuffles_per_iterator or self.kind.runs_python
        if batch_matches is None and depends_on_seed:
            return _BATCHES_UNCHECKED
        return ""


def _with_assumed_log(tap: epochs.EpochTap, saved: Config, step: int) -> Config:
    """Completes a `state_without_log`, by assuming that one iterator yielded the `carried` batches and this epoch's."""
    carried = saved["carried"]
    reads = [EpochRead(math.ceil(batches / tap.steps_per_execution)) for batches in (carried, step) if batches]
    is_epoch_open = step > 0
    log: list[DataEvent] = []
    if reads:
        log = [HookCall("begin", saved["starts"]), NewIterator(), *reads]
        if not is_epoch_open:
            log.append(HookCall("end", {}))
    counters = {**tap.counters(), "seen": carried, "live": bool(carried)}
    return {"log": data_log.to_stored(log), "counters": counters, "is_open": is_epoch_open}


def _shape_covering(shape: Sequence[int], other: Sequence[int | None]) -> list[int | None]:
    """The shape that has None wherever the two differ."""
    return [size if size == other_size else None for size, other_size in zip(shape, other, strict=False)]
