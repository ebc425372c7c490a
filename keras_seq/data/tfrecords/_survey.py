"""Learns what features a run of serialized records holds, a block at a time."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Tensor

MAX_FEATURES = 4096
_DTYPES = {"float_list": "float32", "int64_list": "int64", "bytes_list": "string"}

#: How TensorFlow is to parse each feature, by name.
Specs = dict[str, object]
#: A `tf.train.SequenceExample`.
Message: TypeAlias = Any


@dataclasses.dataclass
class Seen:
    """What was found of one feature. Each dict maps a size or a value to the first place where it occurs."""

    #: "float32", "int64" or "string"; None while no record has said.
    stored: str | None
    #: Whether it is a feature list of a `SequenceExample`.
    sequence: bool
    place: str
    #: Records with at least one value.
    records: int = 0
    #: Values in a record, or in a step of a sequence. Zero is left out, here and in `steps`.
    counts: dict[int, str] = dataclasses.field(default_factory=dict)
    steps: dict[int, str] = dataclasses.field(default_factory=dict)
    empty_steps: bool = False
    byte_sizes: dict[int, str] = dataclasses.field(default_factory=dict)
    #: The least and the greatest integer.
    extremes: dict[int, str] = dataclasses.field(default_factory=dict)

    def describe(self) -> str:
        return f"{'a sequence of ' if self.sequence else ''}{self.stored or 'empty values'} in {self.place}"


def parse(serialized: Tensor, plain: Specs, sequences: Specs) -> dict[str, Tensor]:
    """Runs TensorFlow's parsers. A `SequenceExample`'s context is stored just like an `Example`."""
    parsed = tf.io.parse_example(serialized, plain) if plain else {}
    return parsed | (tf.io.parse_sequence_example(serialized, None, sequences)[1] if sequences else {})


class Survey:
    """Runs every record through the parser that will later read it, so that no surprise is left for training."""

    def __init__(self, wanted: Collection[str] | None, place: Callable[[int], str]) -> None:
        self.wanted, self.place = wanted, place
        self.names: set[str] = set()
        self.features: dict[str, Seen] = {}

    def add(self, numbers: Sequence[int], records: Sequence[bytes]) -> list[int]:
        """Takes in some records, and returns the numbers of those that are not examples."""
        merged = _merge(records)
        if merged is None:
            good = [i for i, record in enumerate(records) if _merge([record]) is not None]
            if len(good) == len(records):
                return self._add_halves(numbers, records)
            numbers_left, records_left = [numbers[i] for i in good], [records[i] for i in good]
            return sorted({*numbers} - {*numbers_left} | {*(self.add(numbers_left, records_left) if good else ())})
        found = self._find_features(merged, numbers, records)
        if conflicts := [name for name, seen in found.items() if _conflict(self.features.get(name), seen)]:
            if len(records) > 1:
                return self._add_halves(numbers, records)
            raise self._type_change(conflicts[0], self.features[conflicts[0]], found[conflicts[0]])
        specs: list[Specs] = [{}, {}]
        for name, seen in found.items():
            specs[seen.sequence][name] = tf.io.RaggedFeature(tf.as_dtype(seen.stored or "float32"))
        try:
            parsed = parse(tf.constant(np.array(records, object)), *specs)
        except tf.errors.InvalidArgumentError:
            return self._add_halves(numbers, records) if len(records) > 1 else list(numbers)
        for name, ragged in parsed.items():
            if name not in self.features or self.features[name].stored is None:
                self.features[name] = found[name]
            self._measure(self.features[name], ragged, numbers)
        return []

    def _add_halves(self, numbers: Sequence[int], records: Sequence[bytes]) -> list[int]:
        half = len(records) // 2
        return self.add(numbers[:half], records[:half]) + self.add(numbers[half:], records[half:])

    def _find_features(self, merged: Message, numbers: Sequence[int], records: Sequence[bytes]) -> dict[str, Seen]:
        place, found = self.place(numbers[0]), dict[str, Seen]()
        for sequence, entries in enumerate([merged.context.feature, merged.feature_lists.feature_list]):
            self.names.update(entries)
            if len(self.names) > MAX_FEATURES:
                raise ValueError(
                    f"A data set may have up to {MAX_FEATURES} features. There are {len(self.names)} by "
                    f"{self.place(numbers[-1])}."
                )
            for name in entries if self.wanted is None else filter(entries.__contains__, self.wanted):
                seen = Seen(None, bool(sequence), place)
                if name in found:
                    raise ValueError(
                        f"The name {name!r} is both a feature and a feature list, in or after {place}. "
                        "Leave it out with `features`."
                    )
                seen.stored = self._stored(merged, name, seen)
                if seen.stored is None and (known := self.features.get(name)):
                    seen.stored = known.stored
                if seen.stored is None:  # Merging keeps only the last record's value, which may be empty.
                    kinds = (self._stored(_merge([record]), name, seen) for record in records)
                    seen.stored = next(filter(None, kinds), None)
                found[name] = seen
        return found

    def _stored(self, message: Message, name: str, seen: Seen) -> str | None:
        entry = (message.feature_lists.feature_list if seen.sequence else message.context.feature).get(name)
        values = [] if entry is None else entry.feature if seen.sequence else [entry]
        kinds = sorted({_DTYPES[kind] for value in values if (kind := value.WhichOneof("kind"))})
        if len(kinds) > 1:
            raise ValueError(
                f"The steps of feature {name!r} must have one type. Found {' and '.join(kinds)} in or after "
                f"{seen.place}. Leave it out with `features`."
            )
        return kinds[0] if kinds else None

    def _type_change(self, name: str, before: Seen, after: Seen) -> ValueError:
        return ValueError(
            f"Feature {name!r} changes type: it is {before.describe()}, and {after.describe()}. "
            f"Leave it out by picking `features` from {sorted(self.names - {name})}."
        )

    def _measure(self, seen: Seen, ragged: Tensor, numbers: Sequence[int]) -> None:
        splits = [split.numpy() for split in ragged.nested_row_splits]
        by_record = splits[1][splits[0]] if seen.sequence else splits[0]

        def place(i: int | np.integer, starts: np.ndarray) -> str:
            return self.place(numbers[int(np.searchsorted(starts, i, side="right")) - 1])

        def note(sizes: np.ndarray, known: dict[int, str], starts: np.ndarray) -> None:
            for size, i in zip(*np.unique(sizes, return_index=True), strict=True):
                if size and size not in known:
                    known[int(size)] = place(i, starts)

        each, counts = np.arange(len(numbers)), np.diff(splits[-1])
        note(counts, seen.counts, splits[0] if seen.sequence else each)
        if seen.sequence:
            note(np.diff(splits[0]), seen.steps, each)
            seen.empty_steps |= not counts.all()
        if not by_record[-1]:
            return
        if not seen.records:
            seen.place = place(0, by_record)
        seen.records += int(np.count_nonzero(np.diff(by_record)))
        if seen.stored == "string":
            sizes = tf.strings.length(ragged.flat_values).numpy()
            note(sizes, seen.byte_sizes, by_record)
            if not sizes.all():
                seen.byte_sizes.setdefault(0, place(sizes.argmin(), by_record))
        elif seen.stored == "int64":
            values = ragged.flat_values.numpy()
            both = {int(values[i]): place(i, by_record) for i in (values.argmin(), values.argmax())} | seen.extremes
            seen.extremes = {value: both[value] for value in (min(both), max(both))}


def _conflict(before: Seen | None, after: Seen) -> bool:
    return before is not None and (before.sequence != after.sequence or before.stored not in (None, after.stored))


def _merge(records: Sequence[bytes]) -> Message | None:
    """One message with the features of all `records`, made at C speed. None if one is some other kind of message."""
    from google.protobuf.message import DecodeError  # It comes with TensorFlow.

    merged = tf.train.SequenceExample()
    try:
        for record in records:
            merged.MergeFromString(record)
    except DecodeError:
        return None
    size = merged.ByteSize()
    merged.DiscardUnknownFields()
    return merged if merged.ByteSize() == size else None
