"""A run's position in its data: a log of what `fit` did to the data, which a later run does again.

The log's events are `["begin", states]` and `["end", states]` for the data's hooks, with those random states that have
changed; `["new"]` for an iterator; and `["read", executions, digest]` for an epoch, with the digest of its first batch.
"""

from collections.abc import Callable, Sequence

from keras_seq._backend import epochs, pipelines
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.loader import Loader
from keras_seq._core.types import Config, Data, Nest
from keras_seq.callbacks._content import sample_digest
from keras_seq.callbacks._data_kinds import reading_of
from keras_seq.callbacks.checkpoint import _generators as generators
from keras_seq.callbacks.checkpoint._replay import Event, Replay

_DIFFERS = (
    "its batches are not those of the saved run. Either the data has changed, or it was not made anew after "
    "keras.utils.set_random_seed"
)
_UNCHECKED = (
    "its batches cannot be compared with the saved run's. It is the same if keras.utils.set_random_seed came first"
)


class DataPosition:
    """Listens to one of `fit`'s iterators.

    Args:
        loaders: Ours that `data` is made from, or may be reading.
        on_end, on_failure: Called as the data ends an epoch, and when reading it raises.
    """

    def __init__(
        self,
        data: Data,
        iterator: object,
        loaders: list[Loader],
        on_end: Callable[[], None],
        on_failure: Callable[[], None],
    ) -> None:
        self._data, self._on_end, self.fail = data, on_end, on_failure
        self.reading = reading_of(data)
        #: The generators that belong to this data.
        self.own = generators.held_by(data) | generators.positions_of(loaders)
        self._generators = self.own | (generators.global_ones() if self.reading.runs_python else {})
        self.tap = epochs.Tap(iterator, self) if epochs.can_tap(iterator) else None
        #: Whether the data has begun an epoch that `fit` has not yet left.
        self.is_open = False
        #: Whether `resume` has found another batch than the saved run had in that place.
        self.differs = False
        self._log: list[Event] = []
        self._logged_states: Config = {}
        self._read: Event | None = None
        #: On TensorFlow, the shapes of each batch that made it trace the step again.
        self.shapes: list[list[list[int]]] = []
        self._traced: list[list[int | None]] | None = None

    def close(self) -> None:
        if self.tap is not None:
            self.tap.close()
            self.tap = None

    def hear(self, event: str) -> None:
        if event == "step":
            if self._read is None:
                self._read = ["read", 0, None]
                self._log.append(self._read)
            self._read[1] += 1
        elif event == "new":
            self._log.append([event])
        else:
            states = generators.get_states(self._generators)
            self._log.append([event, generators.changes(self._logged_states, states)])
            self._logged_states = states
            if event == "begin":
                self._read, self.is_open = None, True
            else:
                self._on_end()

    def see(self, batch: Nest) -> None:
        if self._read is not None and self._read[2] is None and self._read[1] == 1:
            self._read[2] = sample_digest(batch)
        if is_backend():
            self.note_shapes(_shapes_of(batch))

    def first_shapes(self) -> list[list[list[int]]]:
        """Those of the first batch, in a list. Empty for data that a look would move on."""
        if self.tap is None or self.reading.runs_python or self.reading.counts_iterators or self.reading.reads_all:
            return []
        with pipelines.unmoved(self._data):
            return [_shapes_of(next(self.tap.open()))]

    def note_shapes(self, shapes: list[list[int]]) -> None:
        known_shapes: Sequence[Sequence[int | None]] = self._traced or shapes
        covering = [
            [size if size == known else None for size, known in zip(shape, traced, strict=False)]
            for shape, traced in zip(shapes, known_shapes, strict=False)
        ]
        if covering != self._traced:
            self._traced = covering
            self.shapes.append(shapes)

    def get_state(self) -> Config:
        if self.tap is None:
            return {"log": None, "starts": {}, "carried": 0, "shapes": []}
        counters = self.tap.counters_at_start if self.is_open else self.tap.counters()
        log = [list(event) for event in self._log]
        return {"log": log, "counters": counters, "is_open": self.is_open, "shapes": list(self.shapes)}

    def executions_to_read(self, saved: Config) -> int:
        """How many executions' batches of earlier epochs `resume` has to read, since the data cannot skip them."""
        reads = [event[1] for event in saved["log"] or () if event[0] == "read"]
        slow = self.reading.reads_all or (
            self.tap and self.tap.carries_on and not (self.reading.seeks or self.reading.doubt)
        )
        return sum(reads[:-1]) if slow else 0

    def resume(self, saved: Config, step: int, states: Config) -> str:
        """Brings the data to where `saved` has it, `step` steps into an epoch, and the random generators to `states`.

        Returns why the order may not be that of an unbroken run, if so.
        """
        moved: set[str] = set()
        verdict = None
        if self.tap is not None:
            saved = saved if saved["log"] is not None else self._assumed(self.tap, saved, step)
            self._log = [list(event) for event in saved["log"]]
            reads = [event for event in self._log if event[0] == "read"]
            self._read, self.is_open = reads[-1] if reads else None, saved["is_open"]
            replay = Replay(self._data, self.reading, self.tap, self._generators, self._log, self.is_open)
            iterator, verdict, moved = replay.run(), replay.matches, replay.moved
            self.differs = verdict is False
            self.tap.carry_on(saved["counters"], iterator, step, self.is_open)
        generators.set_states(generators.global_ones() | self.own, states, but=moved)
        if verdict is None and not (self.reading.counts_iterators or self.reading.runs_python):
            verdict = True
        return self.reading.doubt or {True: "", False: _DIFFERS, None: _UNCHECKED}[verdict]

    def compare_first_batch(self, saved: Config) -> None:
        """Sets `differs` from the very first batch of the saved run, which takes one read."""
        log = saved["log"]
        first = next(place for place, event in enumerate(log) if event[0] == "read")
        start = [*log[:first], ["read", 1, log[first][2]]]
        self.resume({**saved, "log": start, "is_open": False}, 0, {})

    def has_other_values(self) -> bool:
        """Whether a batch `differs` although the data's order does not depend on chance."""
        is_random = self.reading.counts_iterators or self.reading.doubt
        return self.differs and not is_random

    def _assumed(self, tap: epochs.Tap, saved: Config, step: int) -> Config:
        """For a run without a log of this data: one iterator has yielded the `carried` batches and this epoch's."""
        counts = [-(-batches // tap.steps_per_execution) for batches in (saved["carried"], step) if batches]
        log: list[Event] = (
            [["begin", saved["starts"]], ["new"], *(["read", count, None] for count in counts)] if counts else []
        )
        log += [["end", {}]] if counts and not step else []
        counters = {**tap.counters(), "seen": saved["carried"], "live": bool(saved["carried"])}
        return {"log": log, "counters": counters, "is_open": bool(step)}


def _shapes_of(batch: Nest) -> list[list[int]]:
    return [list(getattr(each, "shape", ())) for each in tf.nest.flatten(batch, expand_composites=True)]
