"""Learns which features the records hold, a block of records at a time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Tensor
from keras_seq.data.tfrecords._parsing import BatchParser
from keras_seq.data.tfrecords._stats import FeatureStats

MAX_FEATURES = 4096
_LIST_DTYPES = {"float_list": "float32", "int64_list": "int64", "bytes_list": "string"}

#: A protobuf message, such as a `tf.train.SequenceExample` or a `tf.train.Feature`.
Message: TypeAlias = Any


class Survey:
    """Runs every record through the parser that will later read it, so that a bad one is found before training.

    Args:
        wanted: The names of the features to survey, or None for all.
        describe_place: Gives the file and offset of the record with some number.

    Attributes:
        names: The names of all features, wanted or not.
        features: The statistics of the wanted ones.
    """

    def __init__(self, wanted: Collection[str] | None, describe_place: Callable[[int], str]) -> None:
        self._wanted = wanted
        self._describe_place = describe_place
        self.names: set[str] = set()
        self.features: dict[str, FeatureStats] = {}

    def add(self, numbers: Sequence[int], records: Sequence[bytes]) -> list[int]:
        """Takes in a block of records, and returns the numbers of those that are not examples.

        A block is handled as a whole, which is fast. If that fails, it is split until the record at fault is found.
        """
        merged = _merge(records)
        if merged is None:
            return self._add_those_that_decode(numbers, records)

        found = self._find_features(merged, numbers, records)
        changed = [name for name, stats in found.items() if self._changes_type(name, stats)]
        if changed:
            if len(records) == 1:
                raise self._type_change_error(changed[0], found[changed[0]])
            return self._add_halves(numbers, records)

        try:
            parsed = _parse_ragged(records, found)
        except tf.errors.InvalidArgumentError:
            if len(records) == 1:
                return list(numbers)
            return self._add_halves(numbers, records)

        for name, ragged in parsed.items():
            known = self.features.get(name)
            if known is None or known.stored_dtype is None:
                self.features[name] = found[name]
            self.features[name].update(ragged, lambda i: self._describe_place(numbers[i]))
        return []

    def _add_halves(self, numbers: Sequence[int], records: Sequence[bytes]) -> list[int]:
        half = len(records) // 2
        return self.add(numbers[:half], records[:half]) + self.add(numbers[half:], records[half:])

    def _add_those_that_decode(self, numbers: Sequence[int], records: Sequence[bytes]) -> list[int]:
        """As `add`, for a block that protobuf cannot decode as a whole."""
        good = {}
        invalid = []
        for number, record in zip(numbers, records, strict=True):
            if _merge([record]) is None:
                invalid.append(number)
            else:
                good[number] = record
        if not invalid:
            return self._add_halves(numbers, records)
        if good:
            invalid += self.add(list(good), list(good.values()))
        return sorted(invalid)

    def _find_features(
        self, merged: Message, numbers: Sequence[int], records: Sequence[bytes]
    ) -> dict[str, FeatureStats]:
        """The wanted features of a block, with their types but no sizes yet."""
        place = self._describe_place(numbers[0])
        found: dict[str, FeatureStats] = {}
        for is_sequence in (False, True):
            entries = _entries(merged, is_sequence)
            self._add_names(entries, numbers[-1])
            for name in self._wanted_among(entries):
                if name in found:
                    raise ValueError(
                        f"The name {name!r} is both a feature and a feature list, in or after {place}. "
                        "Leave it out with `features`."
                    )
                stats = FeatureStats(is_sequence=is_sequence, place=place)
                stats.stored_dtype = self._find_dtype(name, stats, merged, records)
                found[name] = stats
        return found

    def _add_names(self, names: Iterable[str], last_record: int) -> None:
        self.names.update(names)
        if len(self.names) > MAX_FEATURES:
            raise ValueError(
                f"A data set may have up to {MAX_FEATURES} features. There are {len(self.names)} by "
                f"{self._describe_place(last_record)}."
            )

    def _wanted_among(self, names: Collection[str]) -> list[str]:
        if self._wanted is None:
            return list(names)
        return [name for name in self._wanted if name in names]

    def _find_dtype(self, name: str, stats: FeatureStats, merged: Message, records: Sequence[bytes]) -> str | None:
        """The dtype that a feature is stored as, or None if no record so far has said."""
        dtype = _dtype_in(merged, name, stats)
        if dtype is None and name in self.features:
            dtype = self.features[name].stored_dtype
        if dtype is not None:
            return dtype
        # Merging keeps only the last record's value, which may be empty.
        for record in records:
            dtype = _dtype_in(_merge([record]), name, stats)
            if dtype is not None:
                return dtype
        return None

    def _changes_type(self, name: str, stats: FeatureStats) -> bool:
        known = self.features.get(name)
        if known is None:
            return False
        has_other_dtype = known.stored_dtype not in (None, stats.stored_dtype)
        return has_other_dtype or known.is_sequence != stats.is_sequence

    def _type_change_error(self, name: str, stats: FeatureStats) -> ValueError:
        return ValueError(
            f"Feature {name!r} changes type: it is {self.features[name].describe()}, and {stats.describe()}. "
            f"Leave it out by picking `features` from {sorted(self.names - {name})}."
        )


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
    has_unknown_fields = merged.ByteSize() != size
    if has_unknown_fields:
        return None
    return merged


def _entries(message: Message, is_sequence: bool) -> Mapping[str, Message]:
    """A message's feature lists, or else its plain features."""
    if is_sequence:
        return message.feature_lists.feature_list
    return message.context.feature


def _dtype_in(message: Message, name: str, stats: FeatureStats) -> str | None:
    """The dtype of a feature in one message, or None if it is absent or has no list."""
    entry = _entries(message, stats.is_sequence).get(name)
    if entry is None:
        return None
    steps = entry.feature if stats.is_sequence else [entry]
    kinds = {step.WhichOneof("kind") for step in steps}
    dtypes = sorted(_LIST_DTYPES[kind] for kind in kinds if kind)
    if len(dtypes) > 1:
        raise ValueError(
            f"The steps of feature {name!r} must have one type. Found {' and '.join(dtypes)} in or after "
            f"{stats.place}. Leave it out with `features`."
        )
    return dtypes[0] if dtypes else None


def _parse_ragged(records: Sequence[bytes], features: dict[str, FeatureStats]) -> dict[str, Tensor]:
    parser = BatchParser()
    for name, stats in features.items():
        parser.add(name, tf.io.RaggedFeature(tf.as_dtype(stats.parsed_dtype)), stats.is_sequence)
    return parser.parse(tf.constant(np.array(records, object)))
