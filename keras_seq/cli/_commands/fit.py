"""`keras-seq fit`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from sklearn.base import is_classifier

from keras_seq import data, estimators
from keras_seq._backend.tensorflow import tf
from keras_seq._core.files import written_aside
from keras_seq._core.types import Config
from keras_seq.cli._choice import choose_task
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._table_settings import Fit
from keras_seq.cli._tasks import reader_for
from keras_seq.data.tables._files import open_tables, table_files
from keras_seq.estimators._base.estimator import Estimator
from keras_seq.estimators.schema import Column

_FREE = ("train", "validation")


def run(flags: Fit) -> None:
    files = table_files(flags.train)
    task = "forecaster" if flags.horizon else flags.task or _task(flags, files[0])
    estimator = _estimator(flags, task)
    reader = reader_for(flags, {"task": task})
    X, y, groups = reader.examples(flags.train)
    options: Config = {} if groups is None else {"groups": groups}
    if flags.validation:
        options["validation_data"] = reader.examples(flags.validation)[:2]
    is_chosen = flags.task or flags.horizon
    print(f"Fitting a {type(estimator).__name__}." + ("" if is_chosen else " For another estimator, pass --task."))
    for name, reason in reader.left_out.items():
        print(f"Leaving out the column {name!r}, which is {reason}. To keep it, pass --kinds '{name}=number'.")
    with Run(flags, _FREE, digest(files)).held() as folder:
        estimator.set_params(checkpoint_dir=folder.path / "members", callbacks=folder.boards())
        estimator.fit(X, y, **options)
        estimator.set_params(checkpoint_dir=None)
        if reader.left_out:
            dropped = tuple(Column(name, left_out=reason) for name, reason in reader.left_out.items())
            estimator.schema_ = dataclasses.replace(estimator.schema_, dropped=dropped)
        print(estimator.members_.round(4).to_string(index=False))
        if flags.tensorboard:
            _log_members(estimator.members_, folder.path / "tensorboard")
        _publish(estimator, folder, reader.facts)


def _publish(estimator: Estimator, folder: Run, facts: Config) -> None:
    """Until here, the run's earlier model and its settings have stayed as they were."""
    if not estimator._can_export():
        print("There is no export, since float32 cannot hold a column's digits. `predict` is not affected.")
        folder.publish(estimator.save, None)
    else:
        folder.publish(estimator.save, lambda path: estimator.export(path, verbose=False))
    folder.facts = facts
    folder.write_settings()
    with written_aside(folder.path / "members.csv") as partial:
        estimator.members_.to_csv(partial, index=False)


def _task(flags: Fit, first: Path) -> str:
    if flags.is_table:
        return choose_task(open_tables(flags.train, **flags.layout()), flags)
    try:
        has_classes = data.read_ucr(first).classes is not None
    except ValueError as error:
        raise ValueError(f"With no --label, each line is read as a signal. {error}") from None
    return "signal_classifier" if has_classes else "signal_regressor"


def _estimator(flags: Fit, task: str) -> Estimator:
    arguments = _forecast_arguments(flags) if flags.horizon else {}
    estimator = getattr(estimators, task.title().replace("_", ""))(**arguments)
    name = type(estimator).__name__
    estimator.set_params(members=flags.members or "auto", max_minutes=flags.max_minutes, random_state=flags.seed)
    known = estimator.get_params()
    if flags.delay and "delay" not in known:
        raise ValueError(f"--delay does not apply to a {name}.")
    if flags.balanced and "class_weight" not in known:
        raise ValueError(f"--balanced does not apply to a {name}.")
    if is_classifier(estimator) and len(flags.labels) > 1:
        raise ValueError(f"A {name} predicts one --label. Received: {flags.labels}")
    if flags.label_from_name and (task == "click_classifier" or not is_classifier(estimator)):
        raise ValueError(f"--label_from_name is for --task signal_classifier or sequence_classifier, not a {name}.")
    options: Config = {"delay": flags.delay} if flags.delay else {}
    if flags.balanced:
        options["class_weight"] = "balanced"
    if task == "click_classifier":
        options.update(_click_options(flags))
    elif set(flags.kinds_by_name().values()) - {"number"}:
        raise ValueError(f"A {name} takes only numbers, so --kinds can only keep a column, as NAME=number.")
    if "data_format" in known:
        options["data_format"] = "channels_last"
    return estimator.set_params(**options)


def _forecast_arguments(flags: Fit) -> Config:
    """The reader has dealt with `na_values`. Passed again, they still say that no other value is a code."""
    roles = {"time": flags.times, "by": flags.bys, "known": flags.known}
    return {"horizon": flags.horizon, **roles, "time_format": flags.time_format, "na_values": flags.na_values}


def _click_options(flags: Fit) -> Config:
    if len(flags.times) > 1 or flags.step is not None:
        raise ValueError("A table of separate rows takes one column as --time, and no --step.")
    kinds: Config = flags.kinds_by_name()
    if flags.time_format:
        dates = [name for name, kind in kinds.items() if kind == "date"]
        kinds.update(dict.fromkeys([*dates, *flags.times], ("date", flags.time_format)))
    return {"time": flags.time, "kinds": kinds or "auto", "read_options": {**flags.layout(), "drop": flags.drop}}


def _log_members(members: pd.DataFrame, folder: Path) -> None:
    """A member that is solved in one go has no curve, so each also gets its final figures."""
    for member in members.to_dict("records"):
        writer = tf.summary.create_file_writer(str(folder / member["name"]))
        for name in member.keys() & {"score", "loss", "weight"}:
            with writer.as_default():
                tf.summary.scalar(f"held_out/{name}", member[name], step=0)
        writer.close()


def predict(estimator: Estimator, flags: Fit, request: Request) -> Iterator[pd.DataFrame]:
    estimator.set_params(verbose=0)
    return reader_for(flags, request.facts).predictions(estimator, request)
