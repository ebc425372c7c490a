"""`keras-seq fit`: fits the estimator that suits a table, or a file of signals."""

import dataclasses
from collections.abc import Hashable, Iterator
from pathlib import Path

import pandas as pd
from sklearn.base import is_classifier

from keras_seq import data, estimators
from keras_seq._backend.tensorflow import tf
from keras_seq._core.files import written_aside
from keras_seq._core.types import Config
from keras_seq.cli._readers import reader_for
from keras_seq.cli._run import PredictionRequest, RunDirectory, digest
from keras_seq.cli._table_settings import FitSettings
from keras_seq.cli._task_choice import choose_task
from keras_seq.data.tables._files import open_tables, table_files
from keras_seq.estimators._base.estimator import Estimator
from keras_seq.estimators.schema import Column

_FREE_FLAGS = ("train", "validation")
_ESTIMATORS: dict[str, type[Estimator]] = {
    "click_classifier": estimators.ClickClassifier,
    "signal_classifier": estimators.SignalClassifier,
    "signal_regressor": estimators.SignalRegressor,
    "sequence_classifier": estimators.SequenceClassifier,
    "sequence_regressor": estimators.SequenceRegressor,
}


def run(flags: FitSettings) -> None:
    files = table_files(flags.train)
    task = _task(flags, files[0])
    estimator = _new_estimator(flags, task)
    reader = reader_for(flags, {"task": task})
    training = reader.training_data(flags.train)
    fit_options: Config = {}
    if training.groups is not None:
        fit_options["groups"] = training.groups
    if flags.validation:
        validation = reader.training_data(flags.validation)
        fit_options["validation_data"] = (validation.X, validation.y)

    _announce(estimator, reader.left_out, flags)
    with RunDirectory(flags, _FREE_FLAGS, digest(files)).locked() as directory:
        estimator.set_params(checkpoint_dir=directory.path / "members", callbacks=directory.tensorboard_callbacks())
        estimator.fit(training.X, training.y, **fit_options)
        estimator.set_params(checkpoint_dir=None)
        if reader.left_out:
            dropped = tuple(Column(name, left_out=reason) for name, reason in reader.left_out.items())
            estimator.schema_ = dataclasses.replace(estimator.schema_, dropped=dropped)

        print(estimator.members_.round(4).to_string(index=False))
        if flags.tensorboard:
            _log_members(estimator.members_, directory.path / "tensorboard")
        _publish(estimator, directory, reader.facts)


def predict(estimator: Estimator, flags: FitSettings, request: PredictionRequest) -> Iterator[pd.DataFrame]:
    estimator.set_params(verbose=0)
    return reader_for(flags, request.facts).predictions(estimator, request)


def _task(flags: FitSettings, first_file: Path) -> str:
    """The task that the flags name, or else the one that the files suggest."""
    if flags.horizon:
        return "forecaster"
    if flags.task:
        return flags.task
    if flags.is_table:
        return choose_task(open_tables(flags.train, **flags.read_options()), flags)
    try:
        has_classes = data.read_ucr(first_file).classes is not None
    except ValueError as error:
        raise ValueError(f"With no --label, each line is read as a signal. {error}") from None
    return "signal_classifier" if has_classes else "signal_regressor"


def _new_estimator(flags: FitSettings, task: str) -> Estimator:
    estimator = _new_forecaster(flags) if task == "forecaster" else _ESTIMATORS[task]()
    _check_flags_apply(flags, task, estimator)
    params: Config = {"members": flags.members or "auto", "max_minutes": flags.max_minutes, "random_state": flags.seed}
    if flags.delay:
        params["delay"] = flags.delay
    if flags.balanced:
        params["class_weight"] = "balanced"
    if task == "click_classifier":
        params.update(_click_params(flags))
    if "data_format" in estimator.get_params():
        params["data_format"] = "channels_last"
    return estimator.set_params(**params)


def _new_forecaster(flags: FitSettings) -> Estimator:
    arguments: Config = {
        "horizon": flags.horizon,
        "time": flags.time_columns,
        "by": flags.by_columns,
        "known": flags.known,
        "time_format": flags.time_format,
        # The reader has replaced these already. Passed again, they say that no other value stands for a missing one.
        "na_values": flags.na_values,
    }
    return estimators.Forecaster(**arguments)


def _check_flags_apply(flags: FitSettings, task: str, estimator: Estimator) -> None:
    """Raises at a flag that this kind of estimator has no use for."""
    name = type(estimator).__name__
    params = estimator.get_params()
    if flags.delay and "delay" not in params:
        raise ValueError(f"--delay does not apply to a {name}.")
    if flags.balanced and "class_weight" not in params:
        raise ValueError(f"--balanced does not apply to a {name}.")
    if is_classifier(estimator) and len(flags.labels) > 1:
        raise ValueError(f"A {name} predicts one --label. Received: {flags.labels}")
    if flags.label_from_name and task not in ("signal_classifier", "sequence_classifier"):
        raise ValueError(f"--label_from_name is for --task signal_classifier or sequence_classifier, not a {name}.")
    has_other_kinds = any(kind != "number" for kind in flags.kinds_by_name().values())
    if has_other_kinds and task != "click_classifier":
        raise ValueError(f"A {name} takes only numbers, so --kinds can only keep a column, as NAME=number.")


def _click_params(flags: FitSettings) -> Config:
    """The parameters with which a `ClickClassifier` reads the files itself."""
    if len(flags.time_columns) > 1 or flags.step is not None:
        raise ValueError("A table of separate rows takes one column as --time, and no --step.")
    kinds: Config = flags.kinds_by_name()
    if flags.time_format:
        date_columns = [name for name, kind in kinds.items() if kind == "date"]
        for name in [*date_columns, *flags.time_columns]:
            kinds[name] = ("date", flags.time_format)
    read_options = {**flags.read_options(), "drop": flags.drop}
    return {"time": flags.time, "kinds": kinds or "auto", "read_options": read_options}


def _announce(estimator: Estimator, left_out: dict[Hashable, str], flags: FitSettings) -> None:
    """Says which estimator is fitted, and which columns it does not get."""
    was_chosen_by_user = flags.task or flags.horizon
    advice = "" if was_chosen_by_user else " For another estimator, pass --task."
    print(f"Fitting a {type(estimator).__name__}.{advice}")
    for name, reason in left_out.items():
        print(f"Leaving out the column {name!r}, which is {reason}. To keep it, pass --kinds '{name}=number'.")


def _log_members(members: pd.DataFrame, folder: Path) -> None:
    """Writes each member's final figures for TensorBoard, since one that is solved in one go has no curve there."""
    for member in members.to_dict("records"):
        writer = tf.summary.create_file_writer(str(folder / member["name"]))
        with writer.as_default():
            for name in member.keys() & {"score", "loss", "weight"}:
                tf.summary.scalar(f"held_out/{name}", member[name], step=0)
        writer.close()


def _publish(estimator: Estimator, directory: RunDirectory, facts: Config) -> None:
    """Saves the estimator and the settings. Until here, the run's earlier ones have stayed as they were."""
    if estimator._can_export():
        directory.publish(estimator.save, lambda path: estimator.export(path, verbose=False))
    else:
        print("There is no export, since float32 cannot hold a column's digits. `predict` is not affected.")
        directory.publish(estimator.save, export=None)
    directory.facts = facts
    directory.write_settings()
    with written_aside(directory.path / "members.csv") as partial:
        estimator.members_.to_csv(partial, index=False)
