"""`keras-seq regress`."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import existing_file, find_files, local_path, written_aside
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import Config, Logs, PathLike
from keras_seq.cli import _recordings
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._settings import Regress

_FREE = ("inputs", "targets", "cache_dir", "num_epochs", "keep_every")
_ROWS = 1 << 16


def run(flags: Regress) -> None:
    if flags.targets is None and Path(flags.inputs).is_dir():
        raise ValueError(f"{flags.inputs} is a folder of inputs, so give the folder of targets too.")
    if flags.warmup + flags.timedelay >= flags.seq_length:
        raise ValueError(
            "--seq_length must be more than --warmup plus --timedelay, or no frame's look-ahead lies in its window. "
            f"Received: {flags.seq_length}, {flags.warmup} and {flags.timedelay}"
        )
    pairs = [] if flags.targets is None else _recordings.paired(flags.inputs, flags.targets)
    key = digest([file for pair in pairs for file in pair] or [existing_file(flags.inputs)])
    with Run(flags, _FREE, key).held() as folder:
        cache = local_path("cache_dir", flags.cache_dir or folder.path)
        loaded = _recordings.cached(pairs, key, cache, flags.reprocess) if pairs else data.load_sequences(flags.inputs)
        inputs, targets = (_named(loaded, name, flags.inputs) for name in ("inputs", "targets"))
        for (path, _), frames in zip(pairs, inputs, strict=False):
            if flags.short == "error" and len(frames) < flags.seq_length:
                raise ValueError(f"{path} has {len(frames)} frames, fewer than --seq_length. Lower it, or see --short.")
        windows: Config = {"length": flags.seq_length, "warmup": flags.warmup, "batch_size": flags.batch_size}
        windows["lookahead"] = flags.timedelay
        data.window_dataset(inputs, targets, short=flags.short, **windows)  # Errors then count the user's sequences.
        (inputs, later_inputs), (targets, later_targets) = (
            _split(side, flags.validation_share, flags.seq_length) for side in (inputs, targets)
        )
        train = data.window_dataset(inputs, targets, short=flags.short, shuffle=True, seed=flags.seed, **windows)
        valid = data.window_dataset(later_inputs, later_targets, short="pad", **windows) if later_inputs else None

        widths, features = [flags.rnn_size] * flags.num_layers, inputs[0].shape[1]
        model = models.DelayedLSTM(features, targets[0].shape[1], widths, flags.timedelay, 1 - flags.keep_prob)
        unscaled = flags.unscaled if flags.normalizeinput else range(features)
        unit_targets = np.outer([-1.0, 1.0], np.ones(model.output_dim))  # Their mean is 0 and their deviation 1.
        model.adapt(inputs, targets if flags.normalizeoutput else unit_targets, unscaled=unscaled)
        model.compile(keras.optimizers.Adam(5e-3, beta_2=0.99, global_clipnorm=10.0))
        model.optimizer.learning_rate, model.optimizer.global_clipnorm = flags.learning_rate, flags.grad_clip or None
        extra = [callbacks.LearningRateDecay(flags.decay_rate), _Keep(folder.path, flags.keep_every)]
        folder.fit(model, train, valid, flags.num_epochs, extra, "val_loss")
        folder.finish(model, valid)


class _Keep(keras.callbacks.Callback):
    """Saves the model every so many epochs. Unlike `ModelCheckpoint`, it never leaves half a file."""

    def __init__(self, folder: Path, every: int | None) -> None:
        super().__init__()
        self._folder, self._every = folder, every

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._every and (epoch + 1) % self._every == 0:
            with written_aside(self._folder / f"epoch-{epoch + 1:04d}.keras") as partial:
                self.model.save(partial)


def _named(loaded: dict[str, list[np.ndarray]], name: str, path: PathLike) -> list[np.ndarray]:
    if name not in loaded:
        raise ValueError(f"{path} has no sequences named `{name}`. It has {list(loaded)}.")
    return as_sequences(name, loaded[name])


def _split(sequences: list[np.ndarray], share: float, length: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Holds out the last frames. It cuts a sequence only if both parts hold a window, or else at its edge."""
    ends = np.cumsum([len(each) for each in sequences])
    cut = round(ends[-1] * (1 - share))
    index = int(np.searchsorted(ends, cut))
    frames = sequences[index]
    at = cut - (ends[index] - len(frames))
    if length <= at <= len(frames) - length:
        return [*sequences[:index], frames[:at]], [frames[at:], *sequences[index + 1 :]]
    if share and (2 * at < len(frames) or index == len(sequences) - 1):
        index -= 1
    index = max(index, 0) + 1
    return sequences[:index], sequences[index:]


def predict(model: keras.Model, flags: Regress, request: Request) -> Iterator[pd.DataFrame]:
    for path in find_files(request.paths):
        if h5py.is_hdf5(path):
            sequences = _named(data.load_sequences(path), "inputs", path)
            named = {f"{path.stem}[{i}]": frames for i, frames in enumerate(sequences)}
        else:
            named = {path.stem: _recordings.read(path, allow_nan=True)}
        for name, frames in named.items():
            if frames.shape[1] != model.input_dim:
                raise ValueError(f"{path} has {frames.shape[1]} features, but the model takes {model.input_dim}.")
            outputs = model.predict(frames)
            for start in range(0, len(outputs), _ROWS):
                table = pd.DataFrame(outputs[start : start + _ROWS]).add_prefix("output_")
                table.insert(0, "frame", table.index + start)
                table.insert(0, "sequence", name)
                yield table
