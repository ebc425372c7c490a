"""`keras-seq signals`."""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import find_files
from keras_seq._core.types import Dataset, Logs, Paths
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._settings import Signals
from keras_seq.data.ucr import Label

_TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".ts", ".arff")
_FREE = ("number", "data_dir", "train", "validation", "train_epochs", "epochs_between_evals", "max_train_steps")


class _StepLimit(keras.callbacks.Callback):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def is_reached(self, model: keras.Model) -> bool:
        return int(keras.ops.convert_to_numpy(model.optimizer.iterations)) >= self.steps

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        # An epoch that is complete ends by itself, and so enters the history.
        if batch + 1 < self.params["steps"] and self.is_reached(self.model):
            self.model.stop_training = True


def run(flags: Signals) -> None:
    training: Paths = flags.train or os.path.join(flags.data_dir, f"train_r{flags.number}")
    validation: Paths | None = flags.validation
    if flags.number is not None:
        validation = validation or os.path.join(flags.data_dir, f"validate_r{flags.number}")
    usual = "runs/signals" if flags.number is None else f"runs/signals_r{flags.number}"
    flags = dataclasses.replace(flags, run_dir=flags.run_dir or usual)
    files, held_out = find_files(training), find_files(validation) if validation else []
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
            folder.require_same_data("max_train_steps")
            print(f"The run in {folder.path} is finished: it has made its {limit.steps} steps.")
        else:
            folder.fit(model, train, valid, epochs, extra, "val_accuracy", validation_freq=flags.epochs_between_evals)
        folder.finish(model, valid)


def _model(flags: Signals, train: Dataset, num_classes: int, unequal: bool) -> models.Conv1DLSTM:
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


def _is_text(path: Path, flags: Signals) -> bool:
    return path.suffix.lower() in _TEXT_SUFFIXES if flags.format == "auto" else flags.format == "ucr"


def _records(files: Paths, flags: Signals, **batching: Any) -> Dataset:
    return data.fixed_length_dataset(files, flags.shape, flags.dtype, flags.data_format, **batching)


def _load(
    files: list[Path], flags: Signals, classes: list[Label] | None, **batching: Any
) -> tuple[Dataset, list[Label], bool]:
    """The dataset, its classes, and whether its signals differ in length."""
    if len(kinds := {_is_text(path, flags) for path in files}) > 1:
        raise ValueError(f"Some of {[path.name for path in files[:9]]} are text and some are records. Pass --format.")
    if kinds == {False}:
        if classes is None:
            labels = (y.max() for _, y in _records(files, flags, batch_size=1024).as_numpy_iterator())
            classes = list(range(flags.num_classes or max(1, *labels) + 1))
        return _records(files, flags, **batching), classes, False
    parts = [_classified(path, classes) for path in files]
    if classes is None:
        found = dict.fromkeys(label for _, _, labels in parts for label in labels)
        classes = sorted(found, key=lambda label: (isinstance(label, str), label))
    longest = max(x.shape[1] for x, _, _ in parts)
    x = np.concatenate(
        [np.pad(x, [(0, 0), (0, longest - x.shape[1]), (0, 0)], constant_values=np.nan) for x, _, _ in parts]
    )
    y = np.concatenate([np.array([classes.index(label) for label in own], "int32")[y] for _, y, own in parts])
    return data.array_dataset(x, y, **batching), classes, bool(np.isnan(x[:, -1]).all(axis=-1).any())


def _classified(path: Path, classes: list[Label] | None) -> tuple[np.ndarray, np.ndarray, list[Label]]:
    x, y, found = data.read_ucr(path, classes)
    if found is None:
        raise ValueError(f"{path} has numeric targets, and this command classifies. Use `keras-seq fit`.")
    return x, y, found


def predict(model: keras.Model, flags: Signals, request: Request) -> Iterator[pd.DataFrame]:
    classes = np.array(request.facts["classes"], object)
    for path in find_files(request.paths):
        if _is_text(path, flags):
            # Labels are checked although they are not used: a line without one would lose its first value.
            signals, labels, _ = data.read_ucr(path, request.facts["classes"], labelled=request.labelled)
            batches = data.array_dataset(signals, labels, batch_size=256)
        elif request.labelled:
            batches = _records([path], flags, batch_size=256)
        else:
            raise ValueError("--labelled false is for text. A record always starts with a label byte, of any value.")
        for x, _ in batches.as_numpy_iterator():
            chances = model.predict_on_batch(x)
            table = pd.DataFrame(chances, columns=[f"probability_{label}" for label in classes])
            table.insert(0, "class", classes[chances.argmax(axis=1)])
            yield table
