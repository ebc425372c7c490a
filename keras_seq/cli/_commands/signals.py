"""`keras-seq signals`: trains a `Conv1DLSTM` on fixed-length records or UCR text."""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import find_files
from keras_seq._core.types import Dataset, Logs
from keras_seq.cli._output_tables import class_table
from keras_seq.cli._run import PredictionRequest, RunDirectory, digest
from keras_seq.cli._settings import SignalsSettings
from keras_seq.data.ucr import Label

_FREE_FLAGS = ("number", "data_dir", "train", "validation", "train_epochs", "epochs_between_evals", "max_train_steps")
_TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".ts", ".arff")
_LABEL_SCAN_BATCH_SIZE = 1024
_PREDICTION_BATCH_SIZE = 256
_MAX_SHOWN_FILES = 9


class _LoadedSignals(NamedTuple):
    batches: Dataset
    classes: list[Label]
    differ_in_length: bool


class _TextFile(NamedTuple):
    """The signals of one file. `y` holds positions in the file's own `classes`."""

    x: np.ndarray
    y: np.ndarray
    classes: list[Label]


def run(flags: SignalsSettings) -> None:
    flags = _with_default_run_dir(flags)
    training_files = _training_files(flags)
    validation_files = _validation_files(flags)
    train = _load(training_files, flags, classes=None, batch_size=flags.batch_size, shuffle=True, seed=flags.seed)
    valid = None
    if validation_files:
        valid = _load(validation_files, flags, train.classes, batch_size=flags.batch_size).batches

    with RunDirectory(flags, _FREE_FLAGS, digest(training_files)).locked() as directory:
        earlier_classes = directory.facts.setdefault("classes", train.classes)
        if earlier_classes != train.classes:
            raise ValueError(f"The classes were {earlier_classes} and are now {train.classes}. Use another --run_dir.")
        model = _compiled_model(flags, train)
        _train(model, train.batches, valid, flags, directory)
        directory.finish(model, valid)


def predict(model: keras.Model, flags: SignalsSettings, request: PredictionRequest) -> Iterator[pd.DataFrame]:
    classes = np.array(request.facts["classes"], object)
    for path in find_files(request.paths):
        if _is_text(path, flags):
            # Labels are checked although they are not used: a line without one would lose its first value.
            signals, labels, _ = data.read_ucr(path, request.facts["classes"], labelled=request.labelled)
            batches = data.array_dataset(signals, labels, batch_size=_PREDICTION_BATCH_SIZE)
        elif request.labelled:
            batches = _record_batches([path], flags, batch_size=_PREDICTION_BATCH_SIZE)
        else:
            raise ValueError("--labelled false is for text. A record always starts with a label byte, of any value.")
        for x, _ in batches.as_numpy_iterator():
            yield class_table(model.predict_on_batch(x), classes)


class _StepLimit(keras.callbacks.Callback):
    """Stops training once the optimizer has made so many steps, in this and all earlier calls of `fit`."""

    def __init__(self, max_steps: int) -> None:
        super().__init__()
        self._max_steps = max_steps

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        # An epoch that is complete ends by itself, and so enters the history.
        is_epoch_complete = batch + 1 >= self.params["steps"]
        if not is_epoch_complete and _steps_made(self.model) >= self._max_steps:
            self.model.stop_training = True


def _steps_made(model: keras.Model) -> int:
    return int(keras.ops.convert_to_numpy(model.optimizer.iterations))


def _train(
    model: keras.Model, train: Dataset, valid: Dataset | None, flags: SignalsSettings, directory: RunDirectory
) -> None:
    """Trains until `--train_epochs` or `--max_train_steps` is reached."""
    epochs = flags.train_epochs
    own_callbacks: list[keras.callbacks.Callback] = [callbacks.LearningRateDecay(flags.decay_rate)]
    max_steps = flags.max_train_steps
    if max_steps:
        # `Checkpoint` knows a finished run only by its epochs, and would let this one make another step.
        if directory.has_checkpoint():
            directory.checkpoint().restore(model)
        if _steps_made(model) >= max_steps:
            directory.require_same_data("max_train_steps")
            print(f"The run in {directory.path} is finished: it has made its {max_steps} steps.")
            return
        epochs = min(epochs, math.ceil(max_steps / len(train)))
        own_callbacks.append(_StepLimit(max_steps))
    directory.fit(
        model, train, valid, epochs, own_callbacks, monitor="val_accuracy", validation_freq=flags.epochs_between_evals
    )


def _compiled_model(flags: SignalsSettings, train: _LoadedSignals) -> models.Conv1DLSTM:
    """A new model, adapted to the training data."""
    shape = tuple(train.batches.element_spec[0].shape[1:])
    conv = "auto" if flags.conv is None else flags.conv
    model = models.Conv1DLSTM(shape, len(train.classes), conv, flags.units, flags.l2, readout=flags.readout)
    if train.differ_in_length:
        # Later signals may be longer, so the length is left open. The convolutions stay those that suit these.
        num_channels = shape[1]
        model = models.Conv1DLSTM.from_config({**model.get_config(), "input_shape": (None, num_channels)})
    model.adapt(train.batches)

    model.compile(auto_scale_loss=False)
    optimizer = model.optimizer
    if flags.learning_rate:
        optimizer.learning_rate = flags.learning_rate
    if flags.loss_scale == "dynamic":
        model.compile(keras.optimizers.LossScaleOptimizer(optimizer))
    else:
        optimizer.loss_scale_factor = flags.loss_scale
    return model


def _with_default_run_dir(flags: SignalsSettings) -> SignalsSettings:
    if flags.run_dir:
        return flags
    suffix = "" if flags.number is None else f"_r{flags.number}"
    return dataclasses.replace(flags, run_dir=f"runs/signals{suffix}")


def _training_files(flags: SignalsSettings) -> list[Path]:
    if flags.train:
        return find_files(flags.train)
    return find_files(os.path.join(flags.data_dir, f"train_r{flags.number}"))


def _validation_files(flags: SignalsSettings) -> list[Path]:
    if flags.validation:
        return find_files(flags.validation)
    if flags.number is not None:
        return find_files(os.path.join(flags.data_dir, f"validate_r{flags.number}"))
    return []


def _is_text(path: Path, flags: SignalsSettings) -> bool:
    if flags.format == "auto":
        return path.suffix.lower() in _TEXT_SUFFIXES
    return flags.format == "ucr"


def _load(files: list[Path], flags: SignalsSettings, classes: list[Label] | None, **batching: Any) -> _LoadedSignals:
    """Reads text or records. Without `classes`, it finds them in the files. `batching` goes to the loader."""
    are_text = [_is_text(path, flags) for path in files]
    if all(are_text):
        return _load_text(files, classes, **batching)
    if any(are_text):
        names = [path.name for path in files[:_MAX_SHOWN_FILES]]
        raise ValueError(f"Some of {names} are text and some are records. Pass --format.")
    if classes is None:
        classes = list(range(flags.num_classes or _count_record_classes(files, flags)))
    return _LoadedSignals(_record_batches(files, flags, **batching), classes, differ_in_length=False)


def _record_batches(files: list[Path], flags: SignalsSettings, **batching: Any) -> Dataset:
    return data.fixed_length_dataset(files, flags.shape, flags.dtype, flags.data_format, **batching)


def _count_record_classes(files: list[Path], flags: SignalsSettings) -> int:
    """The largest label plus one, and at least 2."""
    batches = _record_batches(files, flags, batch_size=_LABEL_SCAN_BATCH_SIZE)
    largest_label = max(int(y.max()) for _, y in batches.as_numpy_iterator())
    return max(largest_label + 1, 2)


def _load_text(paths: list[Path], classes: list[Label] | None, **batching: Any) -> _LoadedSignals:
    """Joins the files, with shorter signals padded by NaN."""
    files = [_read_text(path, classes) for path in paths]
    if classes is None:
        found = dict.fromkeys(label for file in files for label in file.classes)
        classes = sorted(found, key=lambda label: (isinstance(label, str), label))  # Numbers, and then words.

    longest = max(file.x.shape[1] for file in files)
    signals = []
    labels = []
    for file in files:
        padding = longest - file.x.shape[1]
        signals.append(np.pad(file.x, [(0, 0), (0, padding), (0, 0)], constant_values=np.nan))
        class_numbers = np.array([classes.index(label) for label in file.classes], "int32")
        labels.append(class_numbers[file.y])
    x = np.concatenate(signals)
    y = np.concatenate(labels)
    ends_in_padding = np.isnan(x[:, -1]).all(axis=-1)
    return _LoadedSignals(data.array_dataset(x, y, **batching), classes, bool(ends_in_padding.any()))


def _read_text(path: Path, classes: list[Label] | None) -> _TextFile:
    x, y, own_classes = data.read_ucr(path, classes)
    if own_classes is None:
        raise ValueError(f"{path} has numeric targets, and this command classifies. Use `keras-seq fit`.")
    return _TextFile(x, y, own_classes)
