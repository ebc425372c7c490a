"""The flags of `fit` and `predict`, and those that describe a table's file. Nothing here imports Keras."""

import dataclasses
import re

from keras_seq._core.types import Config
from keras_seq.cli import _flags
from keras_seq.cli._flags import flag

TASKS = ["click_classifier", "signal_classifier", "signal_regressor", "sequence_classifier", "sequence_regressor"]
_NA_VALUES = "what stands for a missing value, such as -999. Alone, it says that all values are real"


def _step(text: str) -> float | str:
    """A number, or a duration that pandas will read."""
    try:
        return float(text)
    except ValueError:
        return text


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a table's file is laid out."""

    names: list[str] | None = flag(str, None, "the columns of files that have no header", nargs="+")
    sep: str | None = flag(_flags.separator, None, "the separator, or tab")
    skip_rows: int = flag(_flags.whole, 0, "lines above the header")
    decimal: str = flag(str, ".", "the decimal mark", choices=[".", ","], metavar="MARK")
    encoding: str = flag(_flags.encoding, "utf-8", "of text files")
    na_values: list[str] | None = flag(str, None, _NA_VALUES, nargs="*", metavar="VALUE")

    def layout(self) -> Config:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Layout)}


@dataclasses.dataclass(frozen=True)
class Fit(Layout, _flags.RunSettings):
    """Fit the estimator that suits a table, or a file of signals, with nothing to tune."""

    train: list[str] = _flags.positional("CSV, TSV or Parquet files, or UCR, .ts or ARFF files", nargs="+")
    label: list[str] | None = flag(
        str,
        None,
        "the column to predict; repeat it for a regressor of several. A file of signals needs none",
        action="append",
    )
    label_from_name: str | None = flag(
        str,
        None,
        "in place of --label: a file's class is its name, or what this regular expression finds in that",
        nargs="?",
        const=".+",
        metavar="PATTERN",
    )
    task: str | None = flag(str.lower, None, "the estimator (default: the one that the data suggests)", choices=TASKS)
    validation: list[str] | None = flag(str, None, "files to stop and weigh on, in place of an inner split", nargs="+")
    drop: list[str] = flag(str, [], "columns to leave out", nargs="+")
    kinds: list[str] = flag(str, [], "what columns are, as in zip=category. It also keeps a counter", nargs="+")
    time: str | list[str] | None = flag(
        str, None, "the column that orders the rows, or a date and a time of day", nargs="+", action="extend"
    )
    time_format: str | None = flag(str, None, "for dates that could be read two ways, such as %%d/%%m/%%Y")
    step: float | str | None = flag(_step, None, "resample to this time step: a number, or for dates one like 20ms")
    by: str | None = flag(str, None, "the column that tells subjects, machines or users apart")
    window: int | None = flag(_flags.count, None, "cut the table into signals of this many rows")
    stride: int | None = flag(_flags.count, None, "rows from one window to the next (default: a window's)")
    horizon: int | None = flag(_flags.count, None, "forecast --label for this many steps")
    known: list[str] = flag(str, [], "for a forecast: the columns whose future is known", nargs="+")
    delay: int | str = flag(_flags.delay, 0, "for a sequence: rows that the model may look ahead, or auto")
    balanced: bool = _flags.switch(False, "make all classes weigh the same")
    members: list[str] | None = flag(str, None, "the estimator's members (default: its own choice)", nargs="+")
    max_minutes: float | None = flag(_flags.positive, None, "end in about this time")
    run_dir: str = _flags.run_dir("runs/fit")

    @property
    def labels(self) -> list[str]:
        return self.label or []

    @property
    def times(self) -> list[str]:
        return [self.time] if isinstance(self.time, str) else self.time or []

    @property
    def bys(self) -> list[str]:
        return [self.by] if self.by else []

    @property
    def is_table(self) -> bool:
        """Whether the files have columns, and not a signal on each line."""
        return bool(self.label or self.label_from_name)

    def kinds_by_name(self) -> dict[str, str]:
        return {name: kind.lower() for name, _, kind in (each.rpartition("=") for each in self.kinds)}

    def __post_init__(self) -> None:
        if len(self.times) == 1:  # As `settings.json` has it.
            object.__setattr__(self, "time", self.times[0])
        takes_signals = (self.task or "signal").startswith("signal")
        if self.known and not self.horizon:
            raise ValueError("--known needs --horizon.")
        if self.horizon:
            self._check_forecast()
        if self.stride and not self.window:
            raise ValueError("--stride needs --window.")
        if self.window and not takes_signals:
            raise ValueError(f"--window cuts a table into signals, which --task {self.task} does not take.")
        if not self.is_table and (self.window or self.time or self.by or not takes_signals):
            raise ValueError("A table needs --label, the column to predict, or --label_from_name.")
        if self.label and self.label_from_name:
            raise ValueError("Give one of --label and --label_from_name.")
        if "" in self.kinds_by_name():
            raise ValueError(f"--kinds takes NAME=KIND, such as zip=category. Received: {' '.join(self.kinds)}")
        try:
            re.compile(self.label_from_name or "")
        except re.error as error:
            raise ValueError(f"--label_from_name takes a regular expression: {error}") from None
        roles = [*self.labels, *self.drop, *self.times, *self.bys]
        if len(set(roles)) < len(roles):
            raise ValueError(f"--label, --time, --by and --drop must name different columns. Received: {roles}")

    def _check_forecast(self) -> None:
        if not self.label:
            raise ValueError("--horizon needs --label, the column to forecast.")
        for name in "task", "validation", "kinds", "step", "window", "label_from_name":
            if getattr(self, name):
                raise ValueError(f"--{name} does not apply to a forecast.")


@dataclasses.dataclass(frozen=True)
class Predict(_flags.Settings):
    """Write a finished run's predictions for new data, as CSV."""

    run_dir: str = _flags.positional("the run's directory", metavar="RUN")
    input: list[str] = _flags.positional("files of the kind that the run trained on", metavar="INPUT", nargs="+")
    output: str | None = flag(str, None, "the file to write (default: predictions.csv in the run)")
    best: bool = _flags.switch(False, "use the model of the best validation, and not the last")
    labelled: bool = _flags.switch(True, "for signals in text: whether each line has a label")
    names: list[str] | None = flag(str, None, "a table's columns, if not as in training", nargs="+")
    sep: str | None = flag(_flags.separator, None, "its separator, likewise")
    skip_rows: int | None = flag(_flags.whole, None, "lines above its header, likewise")
    decimal: str | None = flag(str, None, "its decimal mark, likewise", choices=[".", ","], metavar="MARK")
    encoding: str | None = flag(_flags.encoding, None, "its encoding, likewise")
    na_values: list[str] | None = flag(
        str, None, "what stands for a missing value, likewise", nargs="*", metavar="VALUE"
    )
    time_format: str | None = flag(str, None, "the format of its dates, likewise")
    on_corrupt: str | None = flag(str.lower, None, "for damaged TFRecords, likewise", choices=["error", "skip"])
