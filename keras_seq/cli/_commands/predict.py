"""`keras-seq predict`: writes a finished run's predictions for new files."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import keras
import pandas as pd

from keras_seq import estimators
from keras_seq._core.files import as_cell, check_archive, is_url, local_path, written_aside
from keras_seq._core.types import Config
from keras_seq.cli._commands import ctr, fit, network, regress, signals
from keras_seq.cli._flags import RunSettings
from keras_seq.cli._run import BEST_MODEL_FILE, MODEL_FILE, PredictionRequest, read_settings
from keras_seq.cli._settings import COMMANDS
from keras_seq.cli._table_settings import PredictSettings
from keras_seq.data.tables._files import table_files
from keras_seq.estimators._base.estimator import Estimator

#: The flags that say how to read a file. Each replaces the run's flag of the same name.
_READING_FLAGS = ("names", "sep", "skip_rows", "decimal", "encoding", "na_values", "time_format", "on_corrupt")
#: The commands whose runs can predict. Each module has a function `predict`.
_PREDICTORS = {"fit": fit, "signals": signals, "regress": regress, "ctr": ctr, "network": network}


def run(flags: PredictSettings) -> None:
    directory = local_path("run_dir", flags.run_dir)
    saved = read_settings(directory)
    command = saved["command"]
    if command not in _PREDICTORS:
        raise ValueError(f"{directory} is a run of `{command}`, which reads no files.")
    model_path = _model_path(directory, command, flags.best)
    output = _output_path(directory, flags)
    training_flags = _training_flags(directory, saved, flags)

    model = _load_model(model_path, command)
    request = PredictionRequest(flags.input, flags.labelled, saved["facts"])
    tables = _PREDICTORS[command].predict(model, training_flags, request)
    with written_aside(output) as partial:
        num_rows = _write_csv(tables, partial)
        if num_rows == 0:
            raise ValueError(f"There is nothing to predict in {' '.join(flags.input)}.")
    print(f"Wrote {num_rows:,} predictions to {output}.")


def _model_path(directory: Path, command: str, wants_best: bool) -> Path:
    finishes_with_its_best = command in ("fit", "ctr")
    if wants_best and not finishes_with_its_best:
        path = directory / BEST_MODEL_FILE
        reason_if_missing = "it has not been validated"
    else:
        path = directory / MODEL_FILE
        reason_if_missing = "it is not finished. Start it again to finish it"
    if not path.exists():
        raise FileNotFoundError(f"The run in {directory} has no {path.name}: {reason_if_missing}.")
    return path


def _output_path(directory: Path, flags: PredictSettings) -> Path:
    output = local_path("output", flags.output or directory / "predictions.csv")
    local_inputs = (file for path in flags.input if not is_url(path) for file in table_files(path))
    if output.exists() and any(output.samefile(file) for file in local_inputs):
        raise ValueError(f"--output must not be one of the inputs. Received: {output}")
    return output


def _training_flags(directory: Path, saved: Config, flags: PredictSettings) -> RunSettings:
    """The flags that the run was trained with, except where `predict` was told to read its files differently."""
    command = saved["command"]
    training_flags = COMMANDS[command](command=command, run_dir=str(directory), **saved["flags"])
    changes = {name: getattr(flags, name) for name in _READING_FLAGS if getattr(flags, name) is not None}
    for name in changes:
        if not hasattr(training_flags, name):
            raise ValueError(f"--{name} does not apply to a run of `{command}`.")
    return dataclasses.replace(training_flags, **changes)


def _load_model(path: Path, command: str) -> Estimator | keras.Model:
    check_archive(path)
    if command == "fit":
        return estimators.load(path)
    return keras.saving.load_model(path, compile=False)


def _write_csv(tables: Iterable[pd.DataFrame], path: Path) -> int:
    """Writes the tables under one header, and returns the number of rows. No text can run as a formula."""
    num_rows = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for table in tables:
            for name in table.select_dtypes(exclude="number"):
                table[name] = table[name].map(as_cell)
            table.columns = table.columns.map(as_cell)
            table.to_csv(file, header=num_rows == 0, index=False)
            num_rows += len(table)
    return num_rows
