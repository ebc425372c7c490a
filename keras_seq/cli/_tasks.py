"""For each kind of file that `fit` takes: how it becomes an estimator's data, and how predictions are tied to it."""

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
from keras_seq.cli._logs import LogFile, feature_names
from keras_seq.cli._run import Request
from keras_seq.cli._table_settings import Fit
from keras_seq.data.tables._files import open_tables
from keras_seq.data.tables._frame import read_frame
from keras_seq.data.ucr import Label
from keras_seq.estimators._base.estimator import Estimator


class TrainingData(NamedTuple):
    X: ArrayLike
    y: ArrayLike
    groups: ArrayLike = None


class Reader(abc.ABC):
    """Reads one kind of file.

    Attributes:
        facts: What the training files showed, and `predict` needs again.
        left_out: The columns that the training files had and the estimator does not get, with the reasons.
    """

    def __init__(self, flags: Fit, facts: Config) -> None:
        self.flags = flags
        self.facts = facts
        self.left_out: dict[Hashable, str] = {}

    @property
    def classifies(self) -> bool:
        return self.facts["task"].endswith("classifier")

    @abc.abstractmethod
    def examples(self, paths: list[str]) -> TrainingData:
        """The first call is with the training files, and any other with those for validation."""

    @abc.abstractmethod
    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        """The rows of the output, some at a time."""

    def outputs(self, estimator: Estimator, X: ArrayLike) -> pd.DataFrame:
        if not is_classifier(estimator):
            values = np.asarray(estimator.predict(X))
            return pd.DataFrame(values.reshape(len(values), -1), columns=self.flags.labels or ["target"])
        chances = estimator.predict_proba(X)
        table = pd.DataFrame(chances, columns=[f"probability_{label}" for label in estimator.classes_])
        table.insert(0, "class", estimator.classes_[chances.argmax(axis=1)])
        return table


def reader_for(flags: Fit, facts: Config) -> Reader:
    """`facts` has at least the `task`."""
    if not flags.is_table:
        return _Archives(flags, facts)
    if facts["task"] == "forecaster":
        return _Series(flags, facts)
    if facts["task"] == "click_classifier":
        return _ClickTables(flags, facts)
    if facts["task"].startswith("sequence"):
        return _Recordings(flags, facts)
    return _Windows(flags, facts) if flags.window else _WholeStretches(flags, facts)


class _Archives(Reader):
    """UCR, .ts or ARFF files, with a signal on each line."""

    def examples(self, paths: list[str]) -> TrainingData:
        return self._read(paths, None, labelled=True)

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        # Labels are checked although they are not used: a line without one would lose its first value.
        classes = estimator.classes_.tolist() if is_classifier(estimator) else None
        yield self.outputs(estimator, self._read(request.paths, classes, request.labelled).X)

    def _read(self, paths: list[str], classes: list[Label] | None, labelled: bool) -> TrainingData:
        signals = []
        labels = []
        for path in find_files(paths):
            x, y, found = data.read_ucr(path, classes, labelled=labelled)
            signals += [signal[: max(1, length)] for signal, length in zip(x, lengths_of(x), strict=True)]
            labels.append(np.array(found)[y] if found else y)
        return TrainingData(signals, np.concatenate(labels))


class _ClickTables(Reader):
    """The estimator reads these itself, since they may be larger than memory."""

    def examples(self, paths: list[str]) -> TrainingData:
        return TrainingData(paths, self.flags.labels[0], self.flags.by)

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        yield self.outputs(estimator.set_params(read_options=self.flags.layout()), request.paths)


class _Series(Reader):
    """All files are one long table. To predict, its rows with no label give the future of the known columns."""

    def examples(self, paths: list[str]) -> TrainingData:
        return TrainingData(self._read(paths), self.flags.labels)

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        frame = self._read(request.paths)
        is_history = frame[self.flags.labels].notna().any(axis=1)
        if not self.flags.times:  # An empty label amid the others is then a step that must keep its place.
            series = frame[self.flags.by] if self.flags.by else pd.Series(0, frame.index)
            is_history = is_history[::-1].groupby(series, dropna=False).cummax()[::-1]
        yield estimator.predict(frame[is_history], frame[~is_history])

    def _read(self, paths: list[str]) -> pd.DataFrame:
        flags = self.flags
        tables = open_tables(paths, **flags.layout())
        if "columns" not in self.facts:
            known = {tables[0].titles[place] for place in tables[0].find(flags.known)}
            past = [name for name in feature_names(tables[0], flags) if name not in known]
            self.facts["columns"] = [*flags.bys, *flags.times, *flags.labels, *flags.known, *past]
        frames = [read_frame(table, self.facts["columns"]) for table in tables]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


class _Logs(Reader):
    """Tables with a row for each time step. All are put on the grid of the first."""

    _step: TimeStep | None = None

    def _open(self, paths: list[str], labels: list[str]) -> Iterator[LogFile]:
        for table in open_tables(paths, **self.flags.layout()):
            columns = self.facts.get("features") or feature_names(table, self.flags)
            file = LogFile(table, self.flags, [*columns, *labels], self._step, self.facts.get("time_format"))
            if "features" not in self.facts:
                self._learn_from(file)
            yield file

    def _learn_from(self, file: LogFile) -> None:
        channels, left_out = file.log.choose_channels(list(self.flags.labels))
        wanted = {file.table.titles[place] for place in file.table.find(list(self.flags.kinds_by_name()))}
        # A separator at the end of each row makes a column with neither a name nor values, which is no news.
        has_values = file.log.frame.notna().any()
        self.left_out = {name: why for name, why in left_out.items() if name not in wanted and has_values[name]}
        features = [name for name in file.log.frame if name in channels or name in wanted]
        if not features:
            raise ValueError(f"{file.table.path} has no column left to predict from.")
        self.facts.update(features=features, time_format=file.log.time_format)
        self._step = file.log.step

    def _files_to_predict(self, estimator: Estimator, request: Request) -> Iterator[LogFile]:
        self._step = estimator.schema_.step
        return self._open(request.paths, [])

    def _subjects(self, file: LogFile) -> list[Hashable]:
        groups = file.log.groups()
        return [] if groups is None else [str(group) for group in groups]


class _Recordings(_Logs):
    """A label or targets for each row."""

    def examples(self, paths: list[str]) -> TrainingData:
        inputs = []
        truth = []
        subjects = []
        for file in self._open(paths, self.flags.labels):
            inputs += file.recordings(self.facts["features"])
            subjects += self._subjects(file)
            if self.classifies:
                labels = file.log.recordings({"label": file.classes().astype(object)})
                truth += [each["label"] for each in labels]
            else:
                truth += file.recordings(self.flags.labels)
        return TrainingData(inputs, truth, subjects or None)

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        for file in self._files_to_predict(estimator, request):
            parts = []
            for stretch, recording in zip(file.log.stretches, file.recordings(self.facts["features"]), strict=True):
                recording.attrs.clear()  # It is on the model's grid, or too short to show its rate.
                outputs = self.outputs(estimator, recording)
                parts.append(outputs.iloc[np.round(stretch.places).astype("int64")].set_axis(stretch.rows))
            by_row = pd.concat(parts).sort_index()
            yield pd.concat([file.places(by_row.index.to_numpy()), by_row.reset_index(drop=True)], axis=1)


class _Windows(_Logs):
    """A window has its rows' commonest class, or the mean of their targets."""

    def examples(self, paths: list[str]) -> TrainingData:
        windows = []
        truth = []
        for file in self._open(paths, self.flags.labels):
            cuts = file.cuts(len(self.facts["features"]))
            if not len(cuts):
                continue
            if self.classifies:
                y, purity = cuts.commonest(file.classes())
                has_label = purity > 0
            else:
                y = np.stack([cuts.means(column) for column in file.channels(self.flags.labels).values()], axis=1)
                has_label = ~np.isnan(y).any(axis=1)
            windows.append(cuts.windows(file.channels(self.facts["features"]), {})[has_label])
            truth += y[has_label].tolist()
        if not truth:
            raise ValueError(f"No window of {self.flags.window} rows with a label fits. Lower --window.")
        x: ArrayLike = np.concatenate(windows)
        groups = x.origin.groups.astype(str) if self.flags.by else x.origin.recordings
        if self.classifies:
            return TrainingData(x, truth, groups)
        return TrainingData(x, pd.DataFrame(truth, columns=self.flags.labels), groups)

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        # All files come first, so that one with no window is refused before anything is written.
        tables = [self._predict_file(estimator, file) for file in self._files_to_predict(estimator, request)]
        return iter(tables)

    def _predict_file(self, estimator: Estimator, file: LogFile) -> pd.DataFrame:
        cuts = file.cuts(len(self.facts["features"]))
        if not len(cuts):
            longest = max(len(stretch) for stretch in file.log.stretches)
            raise ValueError(
                f"No window of {self.flags.window} steps fits in {file.table.path}: its longest unbroken stretch has "
                f"{longest}. Leave the file out, or fit again with a lower --window."
            )
        first_rows = cuts.rows[np.arange(len(cuts)), (cuts.rows >= 0).argmax(axis=1)]
        outputs = self.outputs(estimator, cuts.windows(file.channels(self.facts["features"]), {}))
        return pd.concat([file.places(first_rows), outputs], axis=1)


class _WholeStretches(_Logs):
    """Each unbroken stretch is one signal."""

    def examples(self, paths: list[str]) -> TrainingData:
        signals = []
        truth = []
        subjects = []
        for file in self._open(paths, self.flags.labels):
            labels = self._labels(file)
            recordings = file.recordings(self.facts["features"])
            own_subjects = self._subjects(file)
            for i, stretch in enumerate(file.log.stretches):
                own = labels.iloc[stretch.rows].dropna()
                if len(own):
                    signals.append(recordings[i])
                    truth.append(own.mode()[0] if self.classifies else own.mean())
                    subjects += own_subjects[i : i + 1]
        y = truth if self.classifies else pd.DataFrame(truth)
        return TrainingData(signals, y, subjects or None)

    def _labels(self, file: LogFile) -> pd.Series | pd.DataFrame:
        if self.classifies:
            return file.classes()
        return pd.DataFrame(file.channels(self.flags.labels))

    def predictions(self, estimator: Estimator, request: Request) -> Iterator[pd.DataFrame]:
        for file in self._files_to_predict(estimator, request):
            first_rows = np.array([stretch.rows[0] for stretch in file.log.stretches])
            outputs = self.outputs(estimator, file.recordings(self.facts["features"]))
            yield pd.concat([file.places(first_rows), outputs], axis=1)
