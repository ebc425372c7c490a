"""Runs commands in this process, or in one that is killed."""

import signal

import keras
import pandas as pd

from keras_seq.cli import main
from tests.helpers import run_python, weights_digest

_KILLED = """
import os, signal, sys
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder
from keras_seq.cli import main

save = CheckpointFolder.save
saves_left = int(sys.argv[1])

def save_and_die(*arguments):
    global saves_left
    save(*arguments)
    saves_left -= 1
    if saves_left == 0:
        os.kill(os.getpid(), signal.SIGKILL)

CheckpointFolder.save = save_and_die
main(sys.argv[2:])
"""


def run(*words):
    assert main([str(word) for word in words]) == 0


def refusal(capsys, *words):
    """Runs a command that must fail, and returns its one line of error."""
    capsys.readouterr()
    assert main([str(word) for word in words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def killed_and_resumed(folder, capsys, saves, *words):
    """Kills a command after some checkpoints and runs it again. Returns its folder, which equals an unbroken run's."""
    run_python("-c", _KILLED, saves, *words, "--run_dir", folder / "run", returncode=-signal.SIGKILL)
    run(*words, "--run-dir", folder / "run")
    assert "Checkpoint: resuming" in capsys.readouterr().out
    run(*words, "--save_dir", folder / "unbroken")
    paths = folder / "run", folder / "unbroken"
    assert len({weights_digest(keras.saving.load_model(path / "model.keras").weights) for path in paths}) == 1
    assert len({(path / "history.csv").read_text() for path in paths}) == 1
    assert (folder / "run/settings.json").exists()
    assert (folder / "run/export/saved_model.pb").exists()
    return folder / "run"


def predictions(directory, *words):
    """Runs `predict`, and returns the table that it wrote."""
    run("predict", directory, *words)
    return pd.read_csv(directory / "predictions.csv")
