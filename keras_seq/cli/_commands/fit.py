"""`keras-seq fit`."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from keras_seq import data, estimators
from keras_seq._backend.tensorflow import tf
from keras_seq._core.files import find_files, written_aside
from keras_seq._core.signals import lengths_of
from keras_seq._core.types import ArrayLike, Config
from keras_seq.cli import _tables
from keras_seq.cli._run import MODEL, Request, Run, digest
from keras_seq.cli._table_settings import Fit
from keras_seq.data.tables._files import open_tables, table_files
from keras_seq.data.ucr import Label
from keras_seq.estimators._base.estimator import Estimator

_FREE = ("train", "validation")

#: `X`, `y` and `groups`.
Examples = tuple[ArrayLike, ArrayLike, ArrayLike]


def run(flags: Fit) -> None:
    files = table_files(flags.train)
    task, features = _task(flags, files[0])
    estimator = _estimator(flags, task)
    X, y, groups = _examples(flags, flags.train, task, features)
    validation = _examples(flags, flags.validation, task, features)[:2] if flags.validation else None
    print(f"Fitting a {type(estimator).__name__}." + ("" if flags.task else " For another estimator, pass --task."))
    with Run(flags, _FREE, digest(files)).held() as folder:
        if folder.facts != (facts := {"task": task, "features": features}):
            (folder.path / MODEL).unlink(missing_ok=True)  # It would be given other columns. Its members stay.
        folder.facts = facts
        folder.write_settings()
        estimator.set_params(checkpoint_dir=folder.path / "members", callbacks=folder.boards())
        estimator.fit(X, y, groups=groups, validation_data=validation)
        print(estimator.members_.round(4).to_string(index=False))
        with written_aside(folder.path / "members.csv") as partial:
            estimator.members_.to_csv(partial, index=False)
        if flags.tensorboard:
            _log_members(estimator.members_, folder.path / "tensorboard")
        estimator.set_params(checkpoint_dir=None)
        folder.publish(estimator.save, lambda path: estimator.export(path, verbose=False))


def _task(flags: Fit, first: Path) -> tuple[str, list[str]]:
    """The task, and a table's columns to predict from."""
    if not flags.label:
        try:
            has_classes = data.read_ucr(first).classes is not None
        except ValueError as error:
            raise ValueError(f"With no --label, each line is read as a signal. {error}") from None
        return flags.task or ("signal_classifier" if has_classes else "signal_regressor"), []
    seen = _tables.glance(open_tables(first, **flags.layout())[0], flags)
    role = "regressor" if seen.label_is_quantity else "classifier"
    if flags.task or flags.window:
        return flags.task or f"signal_{role}", seen.features
    if seen.label_values <= 2 and role == "classifier" and (seen.has_text or not (flags.time or flags.by)):
        return "click_classifier", seen.features
    if seen.has_text:
        raise ValueError(
            f"{first} has columns of text, and a label with {seen.label_values} values. A table of separate rows needs "
            "a label with two. If this is a recording, name its text columns in --time, --by or --drop."
        )
    return f"sequence_{role}", seen.features


def _estimator(flags: Fit, task: str) -> Estimator:
    estimator = getattr(estimators, task.title().replace("_", ""))()
    options: Config = {"members": flags.members or "auto", "max_minutes": flags.max_minutes, "random_state": flags.seed}
    if task == "click_classifier":
        options |= {"time": flags.time, "read_options": {**flags.layout(), "drop": flags.drop}}
    for flag, name, value in (
        ("delay", "delay", flags.delay),
        ("balanced", "class_weight", flags.balanced and "balanced"),
    ):
        if value and name not in estimator.get_params():
            raise ValueError(f"--{flag} does not apply to a {type(estimator).__name__}.")
        options |= {name: value} if value else {}
    if is_classifier(estimator) and len(flags.label or ()) > 1:
        raise ValueError(f"A {type(estimator).__name__} predicts one --label. Received: {flags.label}")
    return estimator.set_params(**options)


def _examples(flags: Fit, paths: list[str], task: str, features: list[str]) -> Examples:
    if not flags.label:
        return *_archive(paths, None, True), None
    if task == "click_classifier":
        return paths, flags.label[0], flags.by
    label, targets = (flags.label[0], []) if task.endswith("classifier") else (None, flags.label)
    stretches = _tables.recordings(open_tables(paths, **flags.layout()), flags, features + targets, label)
    subjects = np.array([each[flags.by].iloc[0] for each in stretches] if flags.by else range(len(stretches)))
    if task.startswith("sequence"):
        truth = [each[label].astype(object) if label else each[targets] for each in stretches]
        return [each[features] for each in stretches], truth, _groups(subjects) if flags.by else None
    x, y, owners = _tables.signals(stretches, flags, features + targets, label)
    if targets:  # A signal's target is the mean of its rows'.
        means = np.ma.stack([np.ma.masked_invalid(each[:, len(features) :]).mean(axis=0) for each in x])
        kept = np.flatnonzero(~np.ma.getmaskarray(means).any(axis=1))
        x, y, owners = [x[i][:, : len(features)] for i in kept], means.data[kept], owners[kept]
    return x, y, _groups(subjects[owners])


def _groups(subjects: np.ndarray) -> np.ndarray | None:
    return subjects if len(set(subjects)) > 1 else None


def _archive(paths: list[str], classes: list[Label] | None, labelled: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """The signals and labels in UCR, .ts or ARFF files."""
    parts = [data.read_ucr(path, classes, labelled=labelled) for path in find_files(paths)]
    signals = [each[: max(1, length)] for x, _, _ in parts for each, length in zip(x, lengths_of(x), strict=True)]
    return signals, np.concatenate([np.array(found)[y] if found else y for _, y, found in parts])


def _log_members(members: pd.DataFrame, folder: Path) -> None:
    """A member that is solved in one go has no curve, so each also gets its final figures."""
    for member in members.to_dict("records"):
        writer = tf.summary.create_file_writer(str(folder / member["name"]))
        for name in ("score", "loss", "weight"):
            with writer.as_default():
                tf.summary.scalar(f"held_out/{name}", member[name], step=0)
        writer.close()


def predict(estimator: Estimator, flags: Fit, request: Request) -> Iterator[pd.DataFrame]:
    task, features = request.facts["task"], request.facts["features"]
    estimator.set_params(verbose=0)
    if task == "click_classifier":
        yield _outputs(estimator.set_params(read_options=flags.layout()), request.paths, flags)
    elif not flags.label:
        # Labels are checked although they are not used: a line without one would lose its first value.
        classes = estimator.classes_.tolist() if is_classifier(estimator) else None
        yield _outputs(estimator, _archive(request.paths, classes, request.labelled)[0], flags)
    else:
        for table in open_tables(request.paths, **flags.layout()):
            stretches = _tables.recordings([table], flags, features, None)
            if task.startswith("signal"):
                if len(rows := _tables.starts(stretches, flags)):
                    X = _tables.signals(stretches, flags, features, None)[0]
                    yield pd.concat([_tables.places(rows, flags), _outputs(estimator, X, flags)], axis=1)
                else:
                    warnings.warn(f"No window of {flags.window} rows fits in {table.path}.", stacklevel=1)
                continue
            outputs = pd.concat((_outputs(estimator, each[features], flags) for each in stretches), ignore_index=True)
            places = _tables.places(pd.concat(stretches), flags)
            # A sample that was dropped has no row.
            yield pd.concat([places, outputs], axis=1).iloc[places.iloc[:, 1].dropna().sort_values().index]


def _outputs(estimator: Estimator, X: ArrayLike, flags: Fit) -> pd.DataFrame:
    if not is_classifier(estimator):
        values = np.asarray(estimator.predict(X))
        return pd.DataFrame(values.reshape(len(values), -1), columns=flags.label or ["target"])
    chances = np.asarray(estimator.predict_proba(X))
    table = pd.DataFrame(chances, columns=[f"probability_{label}" for label in estimator.classes_])
    table.insert(0, "class", estimator.classes_[chances.argmax(axis=1)])
    return table
