"""`keras-seq predict`."""

import dataclasses

import keras

from keras_seq import estimators
from keras_seq._core.files import as_cell, check_archive, is_url, local_path, written_aside
from keras_seq.cli._commands import ctr, fit, network, regress, signals
from keras_seq.cli._run import MODEL, Request, read_settings
from keras_seq.cli._settings import COMMANDS
from keras_seq.cli._table_settings import Predict
from keras_seq.data.tables._files import table_files

_LAYOUT = ("names", "sep", "skip_rows", "decimal", "encoding", "na_values", "time_format", "on_corrupt")
_PREDICTORS = {"fit": fit, "signals": signals, "regress": regress, "ctr": ctr, "network": network}


def run(flags: Predict) -> None:
    directory = local_path("run_dir", flags.run_dir)
    saved = read_settings(directory)
    if saved["command"] not in _PREDICTORS:
        raise ValueError(f"{directory} is a run of `{saved['command']}`, which reads no files.")
    is_estimator = saved["command"] == "fit"
    # The finished model of `fit` or `ctr` is already the best that they found.
    has_best_apart = saved["command"] not in ("fit", "ctr")
    path = directory / ("best.keras" if flags.best and has_best_apart else MODEL)
    if not path.exists():
        why = "it has not been validated" if path.name != MODEL else "it is not finished. Start it again to finish it"
        raise FileNotFoundError(f"The run in {directory} has no {path.name}: {why}.")
    output = local_path("output", flags.output or directory / "predictions.csv")
    inputs = (file for given in flags.input if not is_url(given) for file in table_files(given))
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"--output must not be one of the inputs. Received: {output}")
    command = _PREDICTORS[saved["command"]]
    changes = {name: value for name in _LAYOUT if (value := getattr(flags, name)) is not None}
    trained = COMMANDS[saved["command"]](saved["command"], str(directory), **saved["flags"])
    if unused := [name for name in changes if not hasattr(trained, name)]:
        raise ValueError(f"--{unused[0]} does not apply to a run of `{saved['command']}`.")
    trained = dataclasses.replace(trained, **changes)
    request = Request(flags.input, flags.labelled, saved["facts"])
    check_archive(path)
    model, rows = estimators.load(path) if is_estimator else keras.saving.load_model(path, compile=False), 0
    tables = command.predict(model, trained, request)
    with written_aside(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for table in tables:
            for name in table.select_dtypes(exclude="number"):
                table[name] = table[name].map(as_cell)
            table.columns = table.columns.map(as_cell)
            table.to_csv(file, header=rows == 0, index=False)
            rows += len(table)
        if not rows:
            raise ValueError(f"There is nothing to predict in {' '.join(flags.input)}.")
    print(f"Wrote {rows:,} predictions to {output}.")
