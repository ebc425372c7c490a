"""The sizes and ranges that a feature has in the records, from which its shape is inferred and checked."""

import dataclasses
from collections.abc import Callable

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Tensor

#: Maps a size or a value to the file and offset where it first occurs, for error messages.
Places = dict[int, str]
#: Gives the file and offset of the item with this number in a block.
_Locator = Callable[[int], str]


@dataclasses.dataclass
class FeatureStats:
    """What the records hold of one feature."""

    #: "float32", "int64" or "string". None while no record has said.
    stored_dtype: str | None = None
    #: Whether it is a feature list of a `SequenceExample`.
    is_sequence: bool = False
    #: Where it first has a value, or else where it is first named.
    place: str = ""
    #: The number of records with at least one value.
    records: int = 0
    #: The numbers of values in a record, or in a step of a sequence, other than 0.
    value_counts: Places = dataclasses.field(default_factory=dict)
    #: The numbers of steps in a sequence, other than 0.
    step_counts: Places = dataclasses.field(default_factory=dict)
    has_empty_steps: bool = False
    #: The lengths of its strings.
    byte_sizes: Places = dataclasses.field(default_factory=dict)
    #: The least and the greatest integer.
    extremes: Places = dataclasses.field(default_factory=dict)

    @property
    def parsed_dtype(self) -> str:
        """The dtype to parse it as. Any will do for a feature that is always empty."""
        return self.stored_dtype or "float32"

    def describe(self) -> str:
        values = self.stored_dtype or "empty values"
        if self.is_sequence:
            return f"a sequence of {values} in {self.place}"
        return f"{values} in {self.place}"

    def update(self, ragged: Tensor, locate_record: _Locator) -> None:
        """Takes in the feature's values in a block of records, as `tf.io.RaggedFeature` parses them."""
        splits = [split.numpy() for split in ragged.nested_row_splits]
        if self.is_sequence:
            first_steps, first_values_of_steps = splits
            self._update_steps(first_steps, first_values_of_steps, locate_record)
            first_values = first_values_of_steps[first_steps]
        else:
            (first_values,) = splits
            _note_sizes(self.value_counts, np.diff(first_values), locate_record)

        records_with_values = int(np.count_nonzero(np.diff(first_values)))
        if not records_with_values:
            return
        locate_value = _item_locator(first_values, locate_record)
        if not self.records:
            self.place = locate_value(0)
        self.records += records_with_values
        if self.stored_dtype == "string":
            self._update_byte_sizes(tf.strings.length(ragged.flat_values).numpy(), locate_value)
        elif self.stored_dtype == "int64":
            self._update_extremes(ragged.flat_values.numpy(), locate_value)

    def _update_steps(self, first_steps: np.ndarray, first_values: np.ndarray, locate_record: _Locator) -> None:
        values_per_step = np.diff(first_values)
        _note_sizes(self.value_counts, values_per_step, _item_locator(first_steps, locate_record))
        _note_sizes(self.step_counts, np.diff(first_steps), locate_record)
        if not values_per_step.all():
            self.has_empty_steps = True

    def _update_byte_sizes(self, sizes: np.ndarray, locate_value: _Locator) -> None:
        _note_sizes(self.byte_sizes, sizes, locate_value)
        if not sizes.all():
            self.byte_sizes.setdefault(0, locate_value(int(sizes.argmin())))

    def _update_extremes(self, values: np.ndarray, locate_value: _Locator) -> None:
        places = dict(self.extremes)
        for i in (values.argmin(), values.argmax()):
            places.setdefault(int(values[i]), locate_value(int(i)))
        self.extremes = {value: places[value] for value in (min(places), max(places))}


def _item_locator(first_items: np.ndarray, locate_record: _Locator) -> _Locator:
    """Locates a step or a value by its record. `first_items` has the number of each record's first one."""

    def locate(item: int) -> str:
        record = np.searchsorted(first_items, item, side="right") - 1
        return locate_record(int(record))

    return locate


def _note_sizes(known: Places, sizes: np.ndarray, locate: _Locator) -> None:
    """Adds to `known` each new size other than 0."""
    distinct, first_items = np.unique(sizes, return_index=True)
    for size, item in zip(distinct.tolist(), first_items.tolist(), strict=True):
        if size and size not in known:
            known[size] = locate(item)
