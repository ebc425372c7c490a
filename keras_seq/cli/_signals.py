"""Train a Conv1DLSTM on fixed-length records or UCR text."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_seq import _files, callbacks, data, models
from keras_seq.cli import _flags
from keras_seq.cli._run import Run, digest

_TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".ts")
_FREE = ("number", "data_dir", "train", "validation", "train_epochs", "epochs_between_evals", "max_train_steps")


def add_flags(parser: _flags.Parser) -> None:
    parser.add_argument("number", nargs="?", metavar="N", help="read train_rN and validate_rN in --data_dir")
    parser.flag("data_dir", str, ".", "the folder of those two files")
    parser.flag("train", str, None, "training files, in place of N", nargs="+")
    parser.flag("validation", str, None, "validation files", nargs="+")
    parser.flag(
        "format", str, "auto", "auto takes .tsv, .csv, .txt and .ts for ucr", choices=["auto", "ucr", "records"]
    )
    parser.flag("shape", _flags.count, [1000, 2], "of a record's signal (default: 1000 2)", nargs=2)
    parser.flag("dtype", str, "uint8", "of a record's values")
    parser.flag(
        "data_format",
        str,
        "channels_last",
        "how a record stores its channels",
        choices=["channels_last", "channels_first"],
    )
    parser.flag("num_classes", _flags.count, None, "for records; by default the largest training label plus one")
    parser.flag("conv", _flags.nest, None, "the convolutions, as JSON; [] gives a plain LSTM")
    parser.flag("units", _flags.count, [64], "of each LSTM (default: 64)", nargs="+")
    parser.flag("readout", str, "mean", "of the LSTM's outputs", choices=["mean", "last"])
    parser.flag("l2", _flags.amount, 0.0, "penalty on the kernels")
    parser.flag("learning_rate", _flags.positive, None, "Adam's; by default the model's own")
    parser.flag("decay_rate", _flags.positive, 0.95, "multiplies the learning rate after each epoch")
    parser.flag("loss_scale", _flags.scale, None, "a factor, or dynamic")
    parser.flag("train_epochs epochs", _flags.count, 30, "passes over the training data")
    parser.flag("epochs_between_evals", _flags.count, 1, "epochs between validations")
    parser.flag("max_train_steps", _flags.count, None, "stop after this many steps in all")
    _flags.add_run_flags(parser, None, batch_size=64)


class _StepLimit(keras.callbacks.Callback):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def is_reached(self, model: keras.Model) -> bool:
        return int(keras.ops.convert_to_numpy(model.optimizer.iterations)) >= self.steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # An epoch that is complete ends by itself, and so enters the history.
        if batch + 1 < self.params["steps"] and self.is_reached(self.model):
            self.model.stop_training = True


def run(flags: argparse.Namespace) -> None:
    if (flags.number is None) == (flags.train is None):
        raise ValueError("Give either a number N, for train_rN and validate_rN in --data_dir, or --train files.")
    training, validation = flags.train, flags.validation
    if flags.number is not None:
        training, validation = (Path(flags.data_dir, f"{part}_r{flags.number}") for part in ("train", "validate"))
        validation = flags.validation or validation
    flags.run_dir = flags.run_dir or ("runs/signals" if flags.number is None else f"runs/signals_r{flags.number}")
    files, held_out = _files.find_files(training), _files.find_files(validation) if validation else []
    train, classes, unequal = _load(files, flags, None, batch_size=flags.batch_size, shuffle=True, seed=flags.seed)
    valid = _load(held_out, flags, classes, batch_size=flags.batch_size)[0] if held_out else None
    with Run(flags, _FREE, digest(files)).held() as folder:
        if folder.facts.setdefault("classes", classes) != classes:
            raise ValueError(
                f"The classes were {folder.facts['classes']} and are now {classes}. Use another --run_dir."
            )
        model = _model(flags, train, len(classes), unequal)
        epochs, extra = flags.train_epochs, [callbacks.LearningRateDecay(flags.decay_rate)]
        limit = _StepLimit(flags.max_train_steps or epochs * len(train))
        if flags.max_train_steps:
            epochs, extra = min(epochs, math.ceil(limit.steps / len(train))), [*extra, limit]
            if any(folder.path.glob("checkpoint-*.npz")):
                folder.checkpoint().restore(model)
        if limit.is_reached(model):
            print(f"The run in {folder.path} is finished: it has made its {limit.steps} steps.")
        else:
            options = {"validation_data": valid, "validation_freq": flags.epochs_between_evals, "epochs": epochs}
            folder.fit(model, train, extra, None if valid is None else "val_accuracy", **options)
        folder.finish(model, valid)


def _model(flags: argparse.Namespace, train: Any, num_classes: int, unequal: bool) -> models.Conv1DLSTM:
    shape, conv = tuple(train.element_spec[0].shape[1:]), "auto" if flags.conv is None else flags.conv
    model = models.Conv1DLSTM(shape, num_classes, conv, flags.units, flags.l2, readout=flags.readout)
    if unequal:  # Later signals may be longer. The stack stays the one that suits these.
        model = models.Conv1DLSTM.from_config({**model.get_config(), "input_shape": (None, shape[1])})
    model.adapt(train)
    model.compile(auto_scale_loss=False)
    optimizer = model.optimizer
    if flags.learning_rate:
        optimizer.learning_rate = flags.learning_rate
    if flags.loss_scale == "dynamic":
        model.compile(keras.optimizers.LossScaleOptimizer(optimizer))
    else:
        optimizer.loss_scale_factor = flags.loss_scale
    return model


def _is_text(path: Path, flags: argparse.Namespace) -> bool:
    return path.suffix.lower() in _TEXT_SUFFIXES if flags.format == "auto" else flags.format == "ucr"


def _records(files: Any, flags: argparse.Namespace, **batching: Any) -> Any:
    return data.fixed_length_dataset(files, flags.shape, flags.dtype, flags.data_format, **batching)


def _load(files: list[Path], flags: argparse.Namespace, classes: Any, **batching: Any) -> tuple[Any, list[Any], bool]:
    """The dataset, its classes, and whether its signals differ in length."""
    if len(kinds := {_is_text(path, flags) for path in files}) > 1:
        raise ValueError(f"Some of {[path.name for path in files[:9]]} are text and some are records. Pass --format.")
    if kinds == {False}:
        if classes is None:
            labels = (y.max() for _, y in _records(files, flags, batch_size=1024).as_numpy_iterator())
            classes = list(range(flags.num_classes or max(1, *labels) + 1))
        return _records(files, flags, **batching), classes, False
    parts = [data.read_ucr(path, classes) for path in files]
    if classes is None:
        found = dict.fromkeys(label for _, _, labels in parts for label in labels)
        classes = sorted(found, key=lambda label: (isinstance(label, str), label))
    longest = max(x.shape[1] for x, _, _ in parts)
    x = np.concatenate(
        [np.pad(x, [(0, 0), (0, longest - x.shape[1]), (0, 0)], constant_values=np.nan) for x, _, _ in parts]
    )
    y = np.concatenate([np.array([classes.index(label) for label in own], "int32")[y] for _, y, own in parts])
    return data.array_dataset(x, y, **batching), classes, bool(np.isnan(x[:, -1]).all(axis=-1).any())


def predict(model: Any, flags: argparse.Namespace, facts: dict[str, Any], paths: list[str]) -> Iterator[pd.DataFrame]:
    classes = np.array(facts["classes"], object)
    for path in _files.find_files(paths):
        if _is_text(path, flags):
            # Labels are checked although they are not used: a line without one would lose its first value.
            signals, labels, _ = data.read_ucr(path, facts["classes"], labelled=flags.labelled)
            batches = data.array_dataset(signals, labels, batch_size=256)
        elif flags.labelled:
            batches = _records([path], flags, batch_size=256)
        else:
            raise ValueError("--labelled false is for text. A record always starts with a label byte, of any value.")
        for x, _ in batches.as_numpy_iterator():
            chances = model.predict_on_batch(x)
            table = pd.DataFrame(chances, columns=[f"probability_{label}" for label in classes])
            table.insert(0, "class", classes[chances.argmax(axis=1)])
            yield table
