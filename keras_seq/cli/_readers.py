"""For each kind of file that `fit` takes: how it becomes an estimator's data, and its table of predictions."""

import abc
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from keras_seq import data
from keras_seq._core.files import find_files
from keras_seq._core.resampling import TimeStep
from keras_seq._core.signals import lengths_of
from keras_seq._core.types import ArrayLike, Config
from keras_seq.cli._log_file import LogFile, feature_names
from keras_seq.cli._output_tables import class_table
from keras_seq.cli._run import PredictionRequest
from keras_seq.cli._table_settings import FitSettings
from keras_seq.data.long_tables._cutting import Cuts
from keras_seq.data.tables._files import open_tables
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.tables._table import Table
from keras_seq.data.ucr import Label
from keras_seq.estimators._base.estimator import Estimator


class TrainingData(NamedTuple):
    """The arguments of an estimator's `fit`."""

    X: ArrayLike
    y: ArrayLike
    groups: ArrayLike = None


class FileReader(abc.ABC):
    """Reads one kind of file.

    Attributes:
        facts: What the training files showed, and `predict` needs again.
        left_out: The columns that the training files had and the estimator does not get, with the reasons.
    """

    def __init__(self, flags: FitSettings, facts: Config) -> None:
        self.flags = flags
        self.facts = facts
        self.left_out: dict[Hashable, str] = {}

    @property
    def classifies(self) -> bool:
        return self.facts["task"].endswith("classifier")

    @abc.abstractmethod
    def training_data(self, paths: list[str]) -> TrainingData:
        """Reads labelled files. The first call is with the training files, and any other with those for validation."""

    @abc.abstractmethod
    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        """The rows of the output, some at a time."""

    def _output_table(self, estimator: Estimator, X: ArrayLike) -> pd.DataFrame:
        """The estimator's predictions for `X`, with a row for each."""
        if is_classifier(estimator):
            return class_table(estimator.predict_proba(X), estimator.classes_)
        values = np.asarray(estimator.predict(X))
        return pd.DataFrame(values.reshape(len(values), -1), columns=self.flags.labels or ["target"])


def reader_for(flags: FitSettings, facts: Config) -> FileReader:
    """The reader that suits the flags and `facts["task"]`."""
    task = facts["task"]
    if not flags.is_table:
        return _SignalFileReader(flags, facts)
    if task == "forecaster":
        return _ForecastReader(flags, facts)
    if task == "click_classifier":
        return _ClickReader(flags, facts)
    if task.startswith("sequence"):
        return _RecordingReader(flags, facts)
    if flags.window:
        return _WindowReader(flags, facts)
    return _StretchReader(flags, facts)


class _SignalFileReader(FileReader):
    """Reads UCR, .ts or ARFF files, which have a signal on each line."""

    def training_data(self, paths: list[str]) -> TrainingData:
        return self._read(paths, classes=None, labelled=True)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        # Labels are checked although they are not used: a line without one would lose its first value.
        classes = estimator.classes_.tolist() if is_classifier(estimator) else None
        signals = self._read(request.paths, classes, request.labelled).X
        yield self._output_table(estimator, signals)

    def _read(self, paths: list[str], classes: list[Label] | None, labelled: bool) -> TrainingData:
        signals = []
        labels = []
        for path in find_files(paths):
            padded, y, own_classes = data.read_ucr(path, classes, labelled=labelled)
            for signal, length in zip(padded, lengths_of(padded), strict=True):
                signals.append(signal[: max(1, length)])
            if own_classes:
                y = np.array(own_classes)[y]
            labels.append(y)
        return TrainingData(signals, np.concatenate(labels))


class _ClickReader(FileReader):
    """Hands the paths on. The estimator reads click tables itself, since they may be larger than memory."""

    def training_data(self, paths: list[str]) -> TrainingData:
        return TrainingData(paths, self.flags.labels[0], self.flags.by)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        estimator.set_params(read_options=self.flags.read_options())
        yield self._output_table(estimator, request.paths)


class _ForecastReader(FileReader):
    """Reads all files as one long table. To predict, its rows with no label give the future of the known columns."""

    def training_data(self, paths: list[str]) -> TrainingData:
        return TrainingData(self._read(paths), self.flags.labels)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        frame = self._read(request.paths)
        is_history = self._is_history(frame)
        yield estimator.predict(frame[is_history], frame[~is_history])

    def _is_history(self, frame: pd.DataFrame) -> pd.Series:
        """For each row, whether it belongs to the past."""
        has_label = frame[self.flags.labels].notna().any(axis=1)
        if self.flags.time_columns:
            return has_label
        # Without times, a row with no label must keep its place if a later row of its series has one.
        series = frame[self.flags.by] if self.flags.by else pd.Series(0, frame.index)
        last_row_first = has_label[::-1]
        has_label_here_or_later = last_row_first.groupby(series, dropna=False).cummax()
        return has_label_here_or_later[::-1]

    def _read(self, paths: list[str]) -> pd.DataFrame:
        tables = open_tables(paths, **self.flags.read_options())
        if "columns" not in self.facts:
            self.facts["columns"] = self._columns_to_read(tables[0])
        frames = [read_frame(table, self.facts["columns"]) for table in tables]
        if len(frames) == 1:
            return frames[0]
        return pd.concat(frames, ignore_index=True)

    def _columns_to_read(self, table: Table) -> list[str]:
        flags = self.flags
        known = _titles_in(table, flags.known)
        past = [name for name in feature_names(table, flags) if name not in known]
        return [*flags.by_columns, *flags.time_columns, *flags.labels, *flags.known, *past]


class _LogReader(FileReader):
    """The base of the readers of tables with a row for each time step. All files are put on the first one's grid."""

    _step: TimeStep | None = None

    @property
    def _features(self) -> list[str]:
        return self.facts["features"]

    def _open(self, paths: list[str], labels: list[str]) -> Iterator[LogFile]:
        """Reads the features and the `labels` of each file."""
        for table in open_tables(paths, **self.flags.read_options()):
            columns = self.facts.get("features") or feature_names(table, self.flags)
            file = LogFile(table, self.flags, [*columns, *labels], self._step, self.facts.get("time_format"))
            if "features" not in self.facts:
                self._learn_from(file)
            yield file

    def _learn_from(self, file: LogFile) -> None:
        """Takes the features, the time step and the format of dates from the first training file."""
        channels, left_out = file.log.choose_channels(list(self.flags.labels))
        kept_by_user = _titles_in(file.table, list(self.flags.kinds_by_name()))
        # A separator at the end of each row makes a column with neither a name nor values, which is no news.
        has_values = file.log.frame.notna().any()
        self.left_out = {
            name: reason for name, reason in left_out.items() if name not in kept_by_user and has_values[name]
        }
        features = [name for name in file.log.frame if name in channels or name in kept_by_user]
        if not features:
            raise ValueError(f"{file.table.path} has no column left to predict from.")
        self.facts.update(features=features, time_format=file.log.time_format)
        self._step = file.log.step

    def _files_to_predict(self, estimator: Estimator, request: PredictionRequest) -> Iterator[LogFile]:
        self._step = estimator.schema_.step
        return self._open(request.paths, labels=[])


class _RecordingReader(_LogReader):
    """Each unbroken stretch is a recording, with a label or targets for each row."""

    def training_data(self, paths: list[str]) -> TrainingData:
        inputs = []
        targets = []
        subjects = []
        for file in self._open(paths, self.flags.labels):
            inputs += file.recordings(self._features)
            subjects += file.subjects()
            if self.classifies:
                labels = file.log.recordings({"label": file.classes().astype(object)})
                targets += [recording["label"] for recording in labels]
            else:
                targets += file.recordings(self.flags.labels)
        return TrainingData(inputs, targets, subjects or None)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        for file in self._files_to_predict(estimator, request):
            parts = []
            for stretch, recording in zip(file.log.stretches, file.recordings(self._features), strict=True):
                # Without its time step, it is not resampled. It is on the model's grid, or too short to show its rate.
                recording.attrs.clear()
                outputs_by_step = self._output_table(estimator, recording)
                nearest_steps = np.round(stretch.places).astype("int64")
                parts.append(outputs_by_step.iloc[nearest_steps].set_axis(stretch.rows))
            outputs_by_row = pd.concat(parts).sort_index()
            yield file.with_row_identifiers(outputs_by_row, outputs_by_row.index.to_numpy())


class _WindowReader(_LogReader):
    """Cuts the files into windows. Each is a signal, with its rows' commonest class or the mean of their targets."""

    def training_data(self, paths: list[str]) -> TrainingData:
        windows = []
        targets = []
        too_short = []
        for file in self._open(paths, self.flags.labels):
            cuts = file.cuts(len(self._features))
            if not len(cuts):
                too_short.append(file)
                continue
            y, has_label = self._window_labels(file, cuts)
            windows.append(self._windows(file, cuts)[has_label])
            targets += y[has_label].tolist()
        if not targets:
            raise ValueError(f"No window of {self.flags.window} rows with a label fits. Lower --window.")
        if too_short:
            raise ValueError(f"{self._no_window_in(too_short[0])} Leave the file out, or lower --window.")

        x: ArrayLike = np.concatenate(windows)
        groups = x.origin.groups.astype(str) if self.flags.by else x.origin.recordings
        if self.classifies:
            return TrainingData(x, targets, groups)
        return TrainingData(x, pd.DataFrame(targets, columns=self.flags.labels), groups)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        # All files come first, so that one with no window is refused before anything is written.
        tables = [self._predict_file(estimator, file) for file in self._files_to_predict(estimator, request)]
        return iter(tables)

    def _no_window_in(self, file: LogFile) -> str:
        longest = max(len(stretch) for stretch in file.log.stretches)
        path = file.table.path
        return f"No window of {self.flags.window} steps fits in {path}: its longest unbroken stretch has {longest}."

    def _predict_file(self, estimator: Estimator, file: LogFile) -> pd.DataFrame:
        cuts = file.cuts(len(self._features))
        if not len(cuts):
            raise ValueError(f"{self._no_window_in(file)} Leave the file out, or fit again with a lower --window.")
        outputs = self._output_table(estimator, self._windows(file, cuts))
        first_steps_with_a_row = (cuts.rows >= 0).argmax(axis=1)  # A lost sample has the row -1.
        first_rows = cuts.rows[np.arange(len(cuts)), first_steps_with_a_row]
        return file.with_row_identifiers(outputs, first_rows)

    def _windows(self, file: LogFile, cuts: Cuts) -> np.ndarray:
        return cuts.windows(file.channels(self._features), left_out={})

    def _window_labels(self, file: LogFile, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
        """Each window's class or targets, and whether it has them."""
        if self.classifies:
            classes, purity = cuts.commonest(file.classes())
            return classes, purity > 0
        columns = file.channels(self.flags.labels).values()
        targets = np.stack([cuts.means(column) for column in columns], axis=1)
        return targets, ~np.isnan(targets).any(axis=1)


class _StretchReader(_LogReader):
    """Each unbroken stretch is one signal, with its rows' commonest class or the mean of their targets."""

    def training_data(self, paths: list[str]) -> TrainingData:
        signals = []
        targets = []
        subjects = []
        for file in self._open(paths, self.flags.labels):
            row_labels = self._row_labels(file)
            recordings = file.recordings(self._features)
            file_subjects = file.subjects()
            for i, stretch in enumerate(file.log.stretches):
                labels = row_labels.iloc[stretch.rows].dropna()
                if not len(labels):
                    continue
                signals.append(recordings[i])
                targets.append(labels.mode()[0] if self.classifies else labels.mean())
                if file_subjects:
                    subjects.append(file_subjects[i])
        y = targets if self.classifies else pd.DataFrame(targets)
        return TrainingData(signals, y, subjects or None)

    def predictions(self, estimator: Estimator, request: PredictionRequest) -> Iterator[pd.DataFrame]:
        for file in self._files_to_predict(estimator, request):
            outputs = self._output_table(estimator, file.recordings(self._features))
            first_rows = np.array([stretch.rows[0] for stretch in file.log.stretches])
            yield file.with_row_identifiers(outputs, first_rows)

    def _row_labels(self, file: LogFile) -> pd.Series | pd.DataFrame:
        if self.classifies:
            return file.classes()
        return pd.DataFrame(file.channels(self.flags.labels))


def _titles_in(table: Table, names: list[str]) -> set[str]:
    """The columns that the user named, spelled as the table has them."""
    return {table.titles[position] for position in table.find(names)}
