"""The flags of `fit` and `predict`, and those that describe a table's file. Nothing here imports Keras."""

import dataclasses
import re

from keras_seq._core.types import Config
from keras_seq.cli import _flag_values as values
from keras_seq.cli._flags import (
    RunSettings,
    Settings,
    flag,
    positional,
    run_dir_flag,
    switch,
)

TASKS = ["click_classifier", "signal_classifier", "signal_regressor", "sequence_classifier", "sequence_regressor"]
_NA_VALUES_HELP = "what stands for a missing value, such as -999. Alone, it says that all values are real"


@dataclasses.dataclass(frozen=True)
class TableSettings:
    """The flags that say how to read a table's file."""

    names: list[str] | None = flag(str, None, "the columns of files that have no header", nargs="+")
    sep: str | None = flag(values.separator, None, "the separator, or tab")
    skip_rows: int = flag(values.non_negative_int, 0, "lines above the header")
    decimal: str = flag(str, ".", "the decimal mark", choices=[".", ","], metavar="MARK")
    encoding: str = flag(values.encoding, "utf-8", "of text files")
    na_values: list[str] | None = flag(str, None, _NA_VALUES_HELP, nargs="*", metavar="VALUE")

    def read_options(self) -> Config:
        """These flags, as arguments for the functions that read tables."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(TableSettings)}


@dataclasses.dataclass(frozen=True)
class FitSettings(TableSettings, RunSettings):
    """Fit the estimator that suits a table, or a file of signals, with nothing to tune."""

    train: list[str] = positional("CSV, TSV or Parquet files, or UCR, .ts or ARFF files", nargs="+")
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
    step: float | str | None = flag(
        values.time_step, None, "resample to this time step: a number, or for dates one like 20ms"
    )
    by: str | None = flag(str, None, "the column that tells subjects, machines or users apart")
    window: int | None = flag(values.positive_int, None, "cut the table into signals of this many rows")
    stride: int | None = flag(values.positive_int, None, "rows from one window to the next (default: a window's)")
    horizon: int | None = flag(values.positive_int, None, "forecast --label for this many steps")
    known: list[str] = flag(str, [], "for a forecast: the columns whose future is known", nargs="+")
    delay: int | str = flag(values.delay, 0, "for a sequence: rows that the model may look ahead, or auto")
    balanced: bool = switch(False, "make all classes weigh the same")
    members: list[str] | None = flag(str, None, "the estimator's members (default: its own choice)", nargs="+")
    max_minutes: float | None = flag(values.positive_float, None, "end in about this time")
    run_dir: str = run_dir_flag("runs/fit")

    @property
    def labels(self) -> list[str]:
        return self.label or []

    @property
    def time_columns(self) -> list[str]:
        if isinstance(self.time, str):
            return [self.time]
        return self.time or []

    @property
    def by_columns(self) -> list[str]:
        return [self.by] if self.by else []

    @property
    def non_feature_columns(self) -> list[str]:
        return [*self.labels, *self.drop, *self.time_columns, *self.by_columns]

    @property
    def is_table(self) -> bool:
        """Whether the files have columns, and not a signal on each line."""
        return bool(self.label or self.label_from_name)

    def kinds_by_name(self) -> dict[str, str]:
        """`--kinds` as a dict from a column's name to its kind. An entry without `=` has an empty name."""
        kinds = {}
        for entry in self.kinds:
            name, _, kind = entry.rpartition("=")
            kinds[name] = kind.lower()
        return kinds

    def __post_init__(self) -> None:
        if len(self.time_columns) == 1:  # `settings.json` stores a single column as a string.
            object.__setattr__(self, "time", self.time_columns[0])
        self._check_forecast()
        self._check_task()
        self._check_columns()

    def _check_forecast(self) -> None:
        if not self.horizon:
            if self.known:
                raise ValueError("--known needs --horizon.")
            return
        if not self.label:
            raise ValueError("--horizon needs --label, the column to forecast.")
        for name in ("task", "validation", "kinds", "step", "window", "label_from_name"):
            if getattr(self, name):
                raise ValueError(f"--{name} does not apply to a forecast.")

    def _check_task(self) -> None:
        may_take_signals = not self.task or self.task.startswith("signal")
        if self.stride and not self.window:
            raise ValueError("--stride needs --window.")
        if self.window and not may_take_signals:
            raise ValueError(f"--window cuts a table into signals, which --task {self.task} does not take.")
        needs_a_table = self.window or self.time or self.by or not may_take_signals
        if needs_a_table and not self.is_table:
            raise ValueError("A table needs --label, the column to predict, or --label_from_name.")

    def _check_columns(self) -> None:
        if self.label and self.label_from_name:
            raise ValueError("Give one of --label and --label_from_name.")
        if "" in self.kinds_by_name():
            raise ValueError(f"--kinds takes NAME=KIND, such as zip=category. Received: {' '.join(self.kinds)}")
        try:
            re.compile(self.label_from_name or "")
        except re.error as error:
            raise ValueError(f"--label_from_name takes a regular expression: {error}") from None
        columns = self.non_feature_columns
        if len(set(columns)) < len(columns):
            raise ValueError(f"--label, --time, --by and --drop must name different columns. Received: {columns}")


@dataclasses.dataclass(frozen=True)
class PredictSettings(Settings):
    """Write a finished run's predictions for new data, as CSV."""

    run_dir: str = positional("the run's directory", metavar="RUN")
    input: list[str] = positional("files of the kind that the run trained on", metavar="INPUT", nargs="+")
    output: str | None = flag(str, None, "the file to write (default: predictions.csv in the run)")
    best: bool = switch(False, "use the model of the best validation, and not the last")
    labelled: bool = switch(True, "for signals in text: whether each line has a label")
    names: list[str] | None = flag(str, None, "a table's columns, if not as in training", nargs="+")
    sep: str | None = flag(values.separator, None, "its separator, likewise")
    skip_rows: int | None = flag(values.non_negative_int, None, "lines above its header, likewise")
    decimal: str | None = flag(str, None, "its decimal mark, likewise", choices=[".", ","], metavar="MARK")
    encoding: str | None = flag(values.encoding, None, "its encoding, likewise")
    na_values: list[str] | None = flag(
        str, None, "what stands for a missing value, likewise", nargs="*", metavar="VALUE"
    )
    time_format: str | None = flag(str, None, "the format of its dates, likewise")
    on_corrupt: str | None = flag(str.lower, None, "for damaged TFRecords, likewise", choices=["error", "skip"])
