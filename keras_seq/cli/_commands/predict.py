"""Write a finished run's predictions for new data, as CSV."""

import dataclasses
from pathlib import Path

import keras

from keras_seq._core.files import as_cell, find_files, written_aside
from keras_seq.cli import _flags
from keras_seq.cli._commands import ctr, network, regress, signals
from keras_seq.cli._flags import flag
from keras_seq.cli._run import MODEL, Request, read_settings

_PREDICTORS = {"signals": signals, "regress": regress, "ctr": ctr, "network": network}


@dataclasses.dataclass(frozen=True)
class Settings(_flags.Settings):
    run_dir: str = _flags.positional("the run's directory", metavar="RUN")
    input: list[str] = _flags.positional("files of the kind that the run trained on", metavar="INPUT", nargs="+")
    output: str | None = flag(str, None, "the file to write (default: predictions.csv in the run)")
    best: bool = _flags.switch(False, "use the model of the best validation, and not the last")
    labelled: bool = _flags.switch(True, "for signals in text: whether each line has a label")
    names: list[str] | None = flag(
        str, None, "for ctr: the columns of a file with no header, if not the training file's", nargs="+"
    )


def run(flags: Settings) -> None:
    directory = Path(flags.run_dir).expanduser()
    saved = read_settings(directory)
    if saved["command"] not in _PREDICTORS:
        raise ValueError(f"{directory} is a run of `{saved['command']}`, which reads no files.")
    path = directory / ("best.keras" if flags.best else MODEL)
    if not path.exists():
        why = "it has not been validated" if flags.best else "it is not finished. Start it again to finish it"
        raise FileNotFoundError(f"The run in {directory} has no {path.name}: {why}.")
    output = Path(flags.output or directory / "predictions.csv").expanduser()
    if output.exists() and any(output.samefile(file) for file in find_files(flags.input)):
        raise ValueError(f"--output must not be one of the inputs. Received: {output}")
    command = _PREDICTORS[saved["command"]]
    trained = command.Settings(saved["command"], str(directory), **saved["flags"])
    request = Request(flags.input, flags.labelled, flags.names, saved["facts"])
    model, rows = keras.saving.load_model(path, compile=False), 0
    with written_aside(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for table in command.predict(model, trained, request):
            for name in table.select_dtypes(exclude="number"):
                table[name] = table[name].map(as_cell)
            table.to_csv(file, header=rows == 0, index=False)
            rows += len(table)
    print(f"Wrote {rows:,} predictions to {output}.")
