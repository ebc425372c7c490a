"""The flags of `fit` and `predict`, and those that describe a table's file. Nothing here imports Keras."""

import dataclasses

from keras_seq._core.types import Config
from keras_seq.cli import _flags
from keras_seq.cli._flags import flag

TASKS = ["click_classifier", "signal_classifier", "signal_regressor", "sequence_classifier", "sequence_regressor"]


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a table's file is laid out."""

    names: list[str] | None = flag(str, None, "the columns of files that have no header", nargs="+")
    sep: str | None = flag(_flags.separator, None, "the separator, or tab")
    skip_rows: int = flag(_flags.whole, 0, "lines above the header")
    decimal: str = flag(str, ".", "the decimal mark", choices=[".", ","], metavar="MARK")
    encoding: str = flag(_flags.encoding, "utf-8", "of text files")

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
    task: str | None = flag(str.lower, None, "the estimator (default: the one that the data suggests)", choices=TASKS)
    validation: list[str] | None = flag(str, None, "files to stop and weigh on, in place of an inner split", nargs="+")
    drop: list[str] = flag(str, [], "columns to leave out", nargs="+")
    time: str | None = flag(str, None, "the column that orders the rows")
    by: str | None = flag(str, None, "the column that tells subjects, machines or users apart")
    window: int | None = flag(_flags.count, None, "cut the table into signals of this many rows")
    stride: int | None = flag(_flags.count, None, "rows from one window to the next (default: a window's)")
    delay: int | str = flag(_flags.delay, 0, "for a sequence: rows that the model may look ahead, or auto")
    balanced: bool = _flags.switch(False, "make all classes weigh the same")
    members: list[str] | None = flag(str, None, "the estimator's members (default: its own choice)", nargs="+")
    max_minutes: float | None = flag(_flags.positive, None, "end in about this time")
    run_dir: str = _flags.run_dir("runs/fit")

    def __post_init__(self) -> None:
        if self.stride and not self.window:
            raise ValueError("--stride needs --window.")
        if self.window and not (self.task or "signal").startswith("signal"):
            raise ValueError(f"--window cuts a table into signals, which --task {self.task} does not take.")
        if not self.label and (self.window or self.time or self.by or not (self.task or "signal").startswith("signal")):
            raise ValueError("A table needs --label, the column to predict.")
        roles = [*(self.label or []), *self.drop, *filter(None, [self.time, self.by])]
        if len(set(roles)) < len(roles):
            raise ValueError(f"--label, --time, --by and --drop must name different columns. Received: {roles}")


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
    on_corrupt: str | None = flag(str.lower, None, "for damaged TFRecords, likewise", choices=["error", "skip"])
