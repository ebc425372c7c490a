"""What a fitted estimator knows about its inputs and outputs."""

import dataclasses
import json
import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd

from keras_seq._core.offsets import is_far_from_zero
from keras_seq._core.resampling import TimeStep
from keras_seq._core.types import Config, Json

# The usual range leaves out this share of the values at each end.
_TAIL = 0.005
# New data looks unlike the old if this share of it lies further outside the usual range than that range is wide,
_STRAY_SHARE = 0.1
# or if this many values together vary by less than this share of what the quietest training signals did.
_MIN_VALUES = 50
_QUIET_SHARE = 0.5
# A column that was missing more often than this may well be missing for a whole file.
_OFTEN_MISSING = 0.5
_SAMPLE_VALUES = 1 << 18
_MAX_COLUMNS_IN_WARNING = 5
# The fields of a `Schema` that hold columns.
_ROLES = ("columns", "dropped", "targets", "static")


@dataclasses.dataclass(frozen=True)
class Column:
    """One input or target. What was not measured is NaN.

    Attributes:
        name: None if it came in a plain array.
        kind: What it was taken to be.
        left_out: Why it has no effect, if it has none.
        centre, deviation: Its mean and standard deviation, in float64.
        low, high: Its usual range.
        gaps: The share of its values that were missing.
        quietest: The deviation within the signals, or pieces of a recording, in which it varied least.
        categories: For a fact in text, the values that it had.
    """

    name: Hashable = None
    kind: str = "number"
    left_out: str | None = None
    centre: float = math.nan
    deviation: float = math.nan
    low: float = math.nan
    high: float = math.nan
    gaps: float = math.nan
    quietest: float = math.nan
    categories: tuple[str, ...] = ()

    @classmethod
    def measure(cls, name: Hashable, pieces: np.ndarray, is_real: np.ndarray | None = None) -> Self:
        """Measures a column from `(pieces, steps)` values. `is_real` marks the steps that are not padding."""
        lowest = np.fmin.reduce(pieces, axis=None)
        highest = np.fmax.reduce(pieces, axis=None)
        if np.isnan(lowest):
            return cls(name, left_out="empty", gaps=1.0)
        is_known = ~np.isnan(pieces)
        real_steps = pieces.size if is_real is None else np.count_nonzero(is_real)
        gaps = 1 - np.count_nonzero(is_known) / real_steps
        if lowest == highest:
            level = float(lowest)
            return cls(name, left_out="constant", centre=level, deviation=0.0, low=level, high=level, gaps=float(gaps))
        filled = np.flatnonzero(is_known.any(axis=1))
        stride = 1 + pieces.size // _SAMPLE_VALUES
        sample = pieces[filled[::stride]].astype("float64")
        low, high = np.nanquantile(sample, [_TAIL, 1 - _TAIL])
        if low == high:
            low = lowest
            high = highest
        quietest = np.quantile(np.nanstd(sample, axis=1), 2 * _TAIL, method="lower")
        return cls(
            name,
            centre=float(np.nanmean(sample)),
            deviation=float(np.nanstd(sample)),
            low=float(low),
            high=float(high),
            gaps=float(gaps),
            quietest=float(quietest),
        )

    @property
    def offset(self) -> float:
        """What is subtracted before the values become float32: the centre if it is very large, and else 0."""
        if is_far_from_zero(np.array(self.centre), np.array(self.deviation)):
            return self.centre
        return 0.0

    def surprise(self, values: np.ndarray) -> str | None:
        """Describes how new values differ from those of training. Returns None unless they clearly do."""
        known = values[~np.isnan(values)]
        if not len(known):
            is_dead = len(values) >= _MIN_VALUES and self.gaps < _OFTEN_MISSING
            return "has no values" if is_dead else None
        width = self.high - self.low
        is_stray = (known < self.low - width) | (known > self.high + width)
        if is_stray.mean() > _STRAY_SHARE:
            return f"runs from {known.min():.6g} to {known.max():.6g}, and did from {self.low:.6g} to {self.high:.6g}"
        if len(known) < _MIN_VALUES:
            return None
        deviation = known.std(dtype="float64")
        if deviation < _QUIET_SHARE * self.quietest:
            return f"varies by {deviation:.3g}, and did by {self.quietest:.3g} or more"
        return None


@dataclasses.dataclass(frozen=True, repr=False)
class Schema:
    """The record that `fit` learns, `save` stores and an export carries. It prints as a table.

    Every method that takes data applies it. Data with names is matched by name, and a plain array by position.

    Attributes:
        columns: The inputs, in the order in which `model_` and an export take them.
        dropped: Columns of the user's table that are no inputs at all, such as a saved index.
        step: The time step, if the data had one. Data at another rate is resampled.
        classes: A classifier's labels, in the order of its outputs.
        targets: A regressor's outputs.
        static: The facts that are known beside each signal.
    """

    columns: tuple[Column, ...]
    dropped: tuple[Column, ...] = ()
    step: TimeStep | None = None
    classes: tuple[Hashable, ...] = ()
    targets: tuple[Column, ...] = ()
    static: tuple[Column, ...] = ()

    @property
    def names(self) -> list[Hashable] | None:
        """The names of the inputs, or None if they came in a plain array."""
        return names_of(self.columns)

    @property
    def left_out(self) -> dict[Hashable, str]:
        """The columns that have no effect, by name or position, with the reason for each."""
        columns = enumerate((*self.columns, *self.dropped))
        return {_title(i, column): column.left_out for i, column in columns if column.left_out}

    @property
    def used(self) -> list[int]:
        """The positions of the inputs that the members see."""
        return [i for i, column in enumerate(self.columns) if not column.left_out]

    @property
    def has_offsets(self) -> bool:
        """Whether an input or a target needs more digits than float32 has."""
        return bool(offsets_of([*self.columns, *self.targets, *self.static]).any())

    def title(self, position: int) -> Hashable:
        """Returns an input's name, or its position if it has none."""
        return _title(position, self.columns[position])

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with a row for each input, static fact and target."""
        roles = {"input": (*self.columns, *self.dropped), "static": self.static, "target": self.targets}
        rows = [
            {**dataclasses.asdict(column), "name": _title(i, column), "role": role}
            for role, columns in roles.items()
            for i, column in enumerate(columns)
        ]
        return pd.DataFrame(rows)[["name", "role", "kind", "centre", "low", "high", "gaps", "left_out"]]

    def __repr__(self) -> str:
        table = self.to_frame().dropna(axis=1, how="all").astype(object)
        cells = table.map(_formatted).where(table.notna(), "")
        lines = [cells.to_string(index=False)]
        if self.step is not None:
            lines.append(f"step: {self.step}")
        if self.classes:
            lines.append(f"classes: {', '.join(map(str, self.classes))}")
        return "\n".join(lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())

    def to_json(self) -> str:
        """Returns the schema as JSON. A duration is in seconds, and a label of a type that JSON lacks is text."""
        config = self.get_config()
        if isinstance(self.step, pd.Timedelta):
            config["step"] = {"seconds": self.step / pd.Timedelta(seconds=1)}
        return json.dumps(_without_nan(config), default=_as_text, ensure_ascii=False)

    def get_config(self) -> Config:
        config = dict(vars(self))
        for role in _ROLES:
            config[role] = [dict(vars(column)) for column in config[role]]
        return config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        arguments = dict(config)
        for role in _ROLES:
            arguments[role] = tuple(Column(**column) for column in config[role])
        return cls(**arguments)


def names_of(columns: Sequence[Column]) -> list[Hashable] | None:
    """Returns the columns' names, or None if there are no columns or one has no name."""
    names = [column.name for column in columns]
    if not names or None in names:
        return None
    return names


def offsets_of(columns: Iterable[Column]) -> np.ndarray:
    """Returns each column's offset, which is 0 for a column that is left out."""
    return np.array([0.0 if column.left_out else column.offset for column in columns])


def warn_of_surprises(argument: str, columns: Sequence[Column], values: np.ndarray) -> bool:
    """Gives one warning if any of `(rows, columns)` raw values look unlike those of training, and says if it did."""
    sample = values[:: 1 + len(values) // _SAMPLE_VALUES]
    found = []
    for i, column in enumerate(columns):
        if column.left_out:
            continue
        surprise = column.surprise(sample[:, i])
        if surprise:
            found.append(f"column {_title(i, column)!r} {surprise}")
    if found:
        listed = "; ".join(found[:_MAX_COLUMNS_IN_WARNING])
        warnings.warn(
            f"`{argument}` looks unlike the training data: {listed}. Check its units and its sensors, "
            "since the predictions may be far off.",
            stacklevel=4,
        )
    return bool(found)


def _title(position: int, column: Column) -> Hashable:
    return position if column.name is None else column.name


def _formatted(cell: object) -> object:
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return cell


def _without_nan(value: Json) -> Json:
    """Replaces each NaN with None, since JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value


def _as_text(value: object) -> object:
    """Converts a label of a type that `json` cannot write."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return str(value)
