"""`keras-seq regress`: trains a `DelayedLSTM` on recordings with input and target frames."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import existing_file, find_files, local_path, written_aside
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import Config, Dataset, Logs, PathLike
from keras_seq.cli import _recordings
from keras_seq.cli._run import PredictionRequest, RunDirectory, digest
from keras_seq.cli._settings import RegressSettings

#: One `(time, features)` array for each recording.
_Sequences = list[np.ndarray]

_FREE_FLAGS = ("inputs", "targets", "cache_dir", "num_epochs", "keep_every")
_ROWS_PER_TABLE = 1 << 16


def run(flags: RegressSettings) -> None:
    _check_flags(flags)
    if flags.targets is None:
        pairs = []
        data_digest = digest([existing_file(flags.inputs)])
    else:
        pairs = _recordings.pair_files(flags.inputs, flags.targets)
        data_digest = _recordings.digest_of_pairs(pairs)

    with RunDirectory(flags, _FREE_FLAGS, data_digest).locked() as directory:
        inputs, targets = _load(flags, pairs, data_digest, directory)
        # This checks the sequences before they are split, so that an error numbers them as the user does.
        _windows(inputs, targets, flags, short=flags.short)

        train_inputs, valid_inputs = _split(inputs, flags.validation_share, flags.seq_length)
        train_targets, valid_targets = _split(targets, flags.validation_share, flags.seq_length)
        train = _windows(train_inputs, train_targets, flags, short=flags.short, shuffle=True, seed=flags.seed)
        valid = None
        if valid_inputs:
            valid = _windows(valid_inputs, valid_targets, flags, short="pad")

        model = _compiled_model(flags, train_inputs, train_targets)
        own_callbacks = [callbacks.LearningRateDecay(flags.decay_rate), _KeepModels(directory.path, flags.keep_every)]
        directory.fit(model, train, valid, flags.num_epochs, own_callbacks, monitor="val_loss")
        directory.finish(model, valid)


def predict(model: keras.Model, flags: RegressSettings, request: PredictionRequest) -> Iterator[pd.DataFrame]:
    for path in find_files(request.paths):
        for name, frames in _inputs_by_name(path).items():
            if frames.shape[1] != model.input_dim:
                raise ValueError(f"{path} has {frames.shape[1]} features, but the model takes {model.input_dim}.")
            outputs = model.predict(frames)
            for start in range(0, len(outputs), _ROWS_PER_TABLE):
                table = pd.DataFrame(outputs[start : start + _ROWS_PER_TABLE]).add_prefix("output_")
                table.insert(0, "frame", table.index + start)
                table.insert(0, "sequence", name)
                yield table


class _KeepModels(keras.callbacks.Callback):
    """Saves the model every so many epochs. Unlike `ModelCheckpoint`, it never leaves half a file."""

    def __init__(self, folder: Path, every_epochs: int | None) -> None:
        super().__init__()
        self._folder = folder
        self._every_epochs = every_epochs

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        epochs_done = epoch + 1
        if self._every_epochs and epochs_done % self._every_epochs == 0:
            with written_aside(self._folder / f"epoch-{epochs_done:04d}.keras") as partial:
                self.model.save(partial)


def _check_flags(flags: RegressSettings) -> None:
    if flags.targets is None and Path(flags.inputs).is_dir():
        raise ValueError(f"{flags.inputs} is a folder of inputs, so give the folder of targets too.")
    if flags.warmup + flags.timedelay >= flags.seq_length:
        raise ValueError(
            "--seq_length must be more than --warmup plus --timedelay, or no frame's look-ahead lies in its window. "
            f"Received: {flags.seq_length}, {flags.warmup} and {flags.timedelay}"
        )


def _load(
    flags: RegressSettings, pairs: list[_recordings.FilePair], data_digest: str, directory: RunDirectory
) -> tuple[_Sequences, _Sequences]:
    """The inputs and the targets, from the `pairs` of files, or without any from one file of sequences."""
    cache_folder = local_path("cache_dir", flags.cache_dir or directory.path)
    if pairs:
        loaded = _recordings.load_cached(pairs, data_digest, cache_folder, flags.reprocess)
    else:
        loaded = data.load_sequences(flags.inputs)
    inputs = _sequences_named("inputs", loaded, flags.inputs)
    targets = _sequences_named("targets", loaded, flags.inputs)

    if pairs and flags.short == "error":  # The loader would refuse these too, but could not name the file.
        for (path, _), frames in zip(pairs, inputs, strict=False):
            if len(frames) < flags.seq_length:
                raise ValueError(f"{path} has {len(frames)} frames, fewer than --seq_length. Lower it, or see --short.")
    return inputs, targets


def _inputs_by_name(path: Path) -> dict[str, np.ndarray]:
    """The recordings in a file, under their names in the output."""
    if not h5py.is_hdf5(path):
        return {path.stem: _recordings.read(path, allow_nan=True)}
    sequences = _sequences_named("inputs", data.load_sequences(path), path)
    return {f"{path.stem}[{i}]": frames for i, frames in enumerate(sequences)}


def _sequences_named(name: str, loaded: dict[str, _Sequences], path: PathLike) -> _Sequences:
    if name not in loaded:
        raise ValueError(f"{path} has no sequences named `{name}`. It has {list(loaded)}.")
    return as_sequences(name, loaded[name])


def _windows(inputs: _Sequences, targets: _Sequences, flags: RegressSettings, **options: object) -> Dataset:
    arguments: Config = {
        "length": flags.seq_length,
        "warmup": flags.warmup,
        "lookahead": flags.timedelay,
        "batch_size": flags.batch_size,
        **options,
    }
    return data.window_dataset(inputs, targets, **arguments)


def _split(sequences: _Sequences, share: float, window_length: int) -> tuple[_Sequences, _Sequences]:
    """The sequences to train on, and those to validate on, which hold about the last `share` of the frames.

    The sequence in which that share begins is cut only if both parts hold a window. Otherwise it goes to one side.
    """
    ends = np.cumsum([len(sequence) for sequence in sequences])
    num_training_frames = round(ends[-1] * (1 - share))
    index = int(np.searchsorted(ends, num_training_frames))
    sequence = sequences[index]
    start = ends[index] - len(sequence)
    cut = num_training_frames - start
    if window_length <= cut <= len(sequence) - window_length:
        return [*sequences[:index], sequence[:cut]], [sequence[cut:], *sequences[index + 1 :]]

    is_mostly_held_out = 2 * cut < len(sequence)
    is_last = index == len(sequences) - 1
    goes_to_validation = share > 0 and (is_mostly_held_out or is_last)
    num_training_sequences = index if goes_to_validation else index + 1
    num_training_sequences = max(num_training_sequences, 1)
    return sequences[:num_training_sequences], sequences[num_training_sequences:]


def _compiled_model(flags: RegressSettings, inputs: _Sequences, targets: _Sequences) -> models.DelayedLSTM:
    """A new model, adapted to the training data."""
    input_dim = inputs[0].shape[1]
    output_dim = targets[0].shape[1]
    units = [flags.rnn_size] * flags.num_layers
    model = models.DelayedLSTM(input_dim, output_dim, units, flags.timedelay, 1 - flags.keep_prob)

    unscaled = flags.unscaled if flags.normalizeinput else range(input_dim)
    if flags.normalizeoutput:
        model.adapt(inputs, targets, unscaled=unscaled)
    else:
        # These have mean 0 and deviation 1, so that the real targets stay as they are and `fit` does not adapt again.
        unit_targets = np.outer([-1.0, 1.0], np.ones(output_dim))
        model.adapt(inputs, unit_targets, unscaled=unscaled)

    model.compile(keras.optimizers.Adam(flags.learning_rate, beta_2=0.99, global_clipnorm=flags.grad_clip or None))
    return model
