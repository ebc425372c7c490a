"""The array that `windows_from_table` returns."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from keras_seq._core.resampling import TimeStep, step_ratio
from keras_seq._core.types import ArrayLike


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where some windows came from.

    Attributes:
        columns: The name of each channel.
        left_out: The table's columns that are no channel, with the reason for each.
        step: The time step, if the table had times.
        recordings: For each window, a number that names its unbroken stretch, also among those of other tables.
        starts, ends: Each window's first step in that stretch, and the step behind its last.
        groups: Each window's value of `by`, if there was one.
    """

    columns: tuple[Hashable, ...]
    left_out: Mapping[Hashable, str]
    step: TimeStep | None
    recordings: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    groups: np.ndarray | None

    def select(self, windows: ArrayLike, steps: slice, channels: ArrayLike) -> Self:
        """The origin of the part of the array that these three indices take."""
        positions = np.arange(len(self.columns))[channels]
        step = self.step
        if step is not None:
            step = step * abs(steps.step or 1)
        groups = self.groups
        if groups is not None:
            groups = groups[windows]
        return dataclasses.replace(
            self,
            columns=tuple(self.columns[position] for position in positions),
            step=step,
            recordings=self.recordings[windows],
            starts=self.starts[windows],
            ends=self.ends[windows],
            groups=groups,
        )


class Windows(np.ndarray):
    """A `(windows, steps, channels)` array that knows its columns, its time step and each window's place.

    Estimators use these to match channels by name, to resample, and to keep overlapping windows on one side of a split.
    They last through `x[rows]`, `np.concatenate`, arithmetic, copies and pickles. `np.asarray(x)` is a plain array.

    Attributes:
        origin: The columns, the step and the places. It is None in a view whose axes mean something else.
    """

    origin: Origin | None = None

    @classmethod
    def of(cls, values: np.ndarray, origin: Origin | None) -> Self:
        windows = values.view(cls)
        windows.origin = origin
        return windows

    @property
    def channels(self) -> tuple[Hashable, ...] | None:
        """The column behind each channel."""
        return None if self.origin is None else self.origin.columns

    @property
    def step(self) -> TimeStep | None:
        """The time from one step to the next."""
        return None if self.origin is None else self.origin.step

    def __getitem__(self, key: ArrayLike) -> ArrayLike:
        part = np.asarray(self)[key]
        axes = _by_axis(key)
        if self.origin is None or axes is None or np.ndim(part) != 3:
            return part
        return self.of(part, self.origin.select(*axes))

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> ArrayLike:
        result = np.asarray(array)
        if result.shape == self.shape:
            return self.of(result, self.origin)
        return result[()] if return_scalar else result

    def __array_function__(
        self, function: Callable[..., Any], types: Iterable[type], args: Any, kwargs: Mapping[str, Any]
    ) -> ArrayLike:
        if function is np.concatenate:
            axis = args[1] if len(args) > 1 else kwargs.get("axis")
            parts = list(args[0])
            if not axis and all(getattr(part, "origin", None) for part in parts):
                return _joined(parts)
        return super().__array_function__(function, types, args, kwargs)

    def copy(self, *args: Any, **kwargs: Any) -> Self:
        return self.of(np.asarray(self).copy(*args, **kwargs), self.origin)

    def astype(self, *args: Any, **kwargs: Any) -> Self:
        return self.of(np.asarray(self).astype(*args, **kwargs), self.origin)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.origin)


def _by_axis(key: ArrayLike) -> tuple[ArrayLike, slice, ArrayLike] | None:
    """What an index takes from each of the three axes, or None if it mixes them."""
    indices = list(key) if isinstance(key, tuple) else [key]
    # Axes that are left out are taken whole: at the `...`, or else at the end.
    gap = next((i for i, index in enumerate(indices) if index is Ellipsis), len(indices))
    before = indices[:gap]
    after = indices[gap + 1 :]
    left_out = 3 - len(before) - len(after)
    if left_out < 0:
        return None
    windows, steps, channels = before + [slice(None)] * left_out + after

    lists = [index for index in (windows, channels) if not isinstance(index, slice)]
    keeps_axes = len(lists) <= 1 and all(np.ndim(index) == 1 for index in lists)
    if not isinstance(steps, slice) or not keeps_axes:
        return None
    return windows, steps, channels


def _joined(parts: Sequence[ArrayLike]) -> Windows:
    """Windows end to end, with the channels of each in the order of the first."""
    origins = [part.origin for part in parts]
    first = origins[0]
    arrays = []
    for part in parts:
        _check_can_join(first, part.origin)
        channels = [part.origin.columns.index(name) for name in first.columns]
        arrays.append(np.asarray(part)[..., channels])
    groups = None
    if all(origin.groups is not None for origin in origins):
        groups = np.concatenate([origin.groups for origin in origins])
    joined_origin = dataclasses.replace(
        first,
        recordings=np.concatenate([origin.recordings for origin in origins]),
        starts=np.concatenate([origin.starts for origin in origins]),
        ends=np.concatenate([origin.ends for origin in origins]),
        groups=groups,
    )
    return Windows.of(np.concatenate(arrays), joined_origin)


def _check_can_join(first: Origin, other: Origin) -> None:
    if set(other.columns) != set(first.columns):
        raise ValueError(
            f"Windows that are joined must have the same columns. Received: {first.columns} and {other.columns}. "
            "To join them by position, pass `np.asarray` of each."
        )
    if step_ratio(other.step, first.step) != 1:
        raise ValueError(
            f"Windows that are joined must have the same time step. Received: {first.step} and {other.step}. "
            "Cut each table with the same `step`."
        )
