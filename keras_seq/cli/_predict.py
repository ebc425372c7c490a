"""Write a finished run's predictions for new data, as CSV."""

import argparse
from pathlib import Path

import keras

from keras_seq import _files
from keras_seq.cli import _ctr, _flags, _network, _regress, _signals
from keras_seq.cli._run import MODEL, read_settings

_PREDICTORS = {"signals": _signals, "regress": _regress, "ctr": _ctr, "network": _network}


def add_flags(parser: _flags.Parser) -> None:
    parser.add_argument("run_dir", metavar="RUN", help="the run's directory")
    parser.add_argument("input", metavar="INPUT", nargs="+", help="files of the kind that the run trained on")
    parser.flag("output", str, None, "the file to write (default: predictions.csv in the run)")
    parser.switch("best", False, "use the model of the best validation, and not the last")
    parser.switch("labelled", True, "for signals in text: whether each line has a label")
    parser.flag(
        "names", str, None, "for ctr: the columns of a file with no header, if not the training file's", nargs="+"
    )


def run(flags: argparse.Namespace) -> None:
    directory = Path(flags.run_dir).expanduser()
    saved = read_settings(directory)
    if saved["command"] not in _PREDICTORS:
        raise ValueError(f"{directory} is a run of `{saved['command']}`, which reads no files.")
    path = directory / ("best.keras" if flags.best else MODEL)
    if not path.exists():
        why = "it has not been validated" if flags.best else "it is not finished. Start it again to finish it"
        raise FileNotFoundError(f"The run in {directory} has no {path.name}: {why}.")
    output = Path(flags.output or directory / "predictions.csv").expanduser()
    if output.exists() and any(output.samefile(file) for file in _files.find_files(flags.input)):
        raise ValueError(f"--output must not be one of the inputs. Received: {output}")
    trained = argparse.Namespace(**saved["flags"], run_dir=directory, labelled=flags.labelled)
    trained.names = flags.names or saved["flags"].get("names")
    model, rows = keras.saving.load_model(path, compile=False), 0
    with _files.written_aside(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for table in _PREDICTORS[saved["command"]].predict(model, trained, saved["facts"], flags.input):
            for name in table.select_dtypes(exclude="number"):
                table[name] = table[name].map(_files.as_cell)
            table.to_csv(file, header=rows == 0, index=False)
            rows += len(table)
    print(f"Wrote {rows:,} predictions to {output}.")
