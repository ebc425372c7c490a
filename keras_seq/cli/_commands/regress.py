"""Train a DelayedLSTM on recordings with input and target frames."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import h5py
import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import existing_file, find_files
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import Config, PathLike
from keras_seq.cli import _flags, _recordings
from keras_seq.cli._flags import flag
from keras_seq.cli._run import Request, Run, digest

_FREE = ("inputs", "targets", "cache_dir", "num_epochs")
_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class Settings(_flags.RunSettings):
    inputs: str = _flags.positional("a save_sequences file with `inputs` and `targets`, or a folder of inputs")
    targets: str | None = _flags.positional("a folder of like-named .npy, .npz or OpenCV matrix files", nargs="?")
    cache_dir: str | None = flag(str, None, "where the folders are cached; runs may share it (default: the run's)")
    reprocess: bool = _flags.switch(False, "rebuild the cache")
    validation_share: float = flag(_flags.share, 0.1, "the share of the frames, at the end, to validate on")
    seq_length: int = flag(_flags.count, 100, "frames in a window")
    warmup: int = flag(_flags.whole, 0, "frames at a window's start that are not scored")
    short: str = flag(str, "error", "for a recording shorter than a window", choices=["error", "skip", "pad"])
    timedelay: int = flag(_flags.whole, 20, "frames of look-ahead")
    rnn_size: int = flag(_flags.count, 60, "units of each LSTM")
    num_layers: int = flag(_flags.count, 1, "LSTMs in the stack")
    keep_prob: float = flag(_flags.chance, 1.0, "one minus the rate of dropout")
    normalizeinput: bool = _flags.switch(True, "standardise the inputs")
    normalizeoutput: bool = _flags.switch(True, "standardise the targets")
    learning_rate: float = flag(_flags.positive, 0.005, "Adam's")
    decay_rate: float = flag(_flags.positive, 0.97, "multiplies the learning rate after each epoch")
    grad_clip: float = flag(_flags.amount, 10.0, "limit of the gradient's norm; 0 for none")
    num_epochs: int = flag(_flags.count, 50, "passes over the training data", "epochs")
    run_dir: str = _flags.run_dir("runs/regress")
    batch_size: int = _flags.batch_size(100)


def run(flags: Settings) -> None:
    if flags.targets is None and Path(flags.inputs).is_dir():
        raise ValueError(f"{flags.inputs} is a folder of inputs, so give the folder of targets too.")
    pairs = [] if flags.targets is None else _recordings.paired(flags.inputs, flags.targets)
    key = digest([file for pair in pairs for file in pair] or [existing_file(flags.inputs)])
    with Run(flags, _FREE, key).held() as folder:
        cache = Path(flags.cache_dir or folder.path).expanduser()
        loaded = _recordings.cached(pairs, key, cache, flags.reprocess) if pairs else data.load_sequences(flags.inputs)
        inputs, targets = (_named(loaded, name, flags.inputs) for name in ("inputs", "targets"))
        for (path, _), frames in zip(pairs, inputs, strict=False):
            if flags.short == "error" and len(frames) < flags.seq_length:
                raise ValueError(f"{path} has {len(frames)} frames, fewer than --seq_length. Lower it, or see --short.")
        windows: Config = {"length": flags.seq_length, "warmup": flags.warmup, "batch_size": flags.batch_size}
        windows["lookahead"] = max(0, min(flags.timedelay, (flags.seq_length - flags.warmup) // 2))
        data.window_dataset(inputs, targets, short=flags.short, **windows)  # Errors then count the user's sequences.
        (inputs, later_inputs), (targets, later_targets) = (
            _split(side, flags.validation_share, flags.seq_length) for side in (inputs, targets)
        )
        train = data.window_dataset(inputs, targets, short=flags.short, shuffle=True, seed=flags.seed, **windows)
        valid = data.window_dataset(later_inputs, later_targets, short="pad", **windows) if later_inputs else None

        widths, features = [flags.rnn_size] * flags.num_layers, inputs[0].shape[1]
        model = models.DelayedLSTM(features, targets[0].shape[1], widths, flags.timedelay, 1 - flags.keep_prob)
        unscaled = () if flags.normalizeinput else range(features)
        model.adapt(inputs, targets if flags.normalizeoutput else None, unscaled=unscaled)
        model.compile()
        model.optimizer.learning_rate, model.optimizer.global_clipnorm = flags.learning_rate, flags.grad_clip or None
        folder.fit(model, train, valid, flags.num_epochs, [callbacks.LearningRateDecay(flags.decay_rate)], "val_loss")
        folder.finish(model, valid)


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


def predict(model: keras.Model, flags: Settings, request: Request) -> Iterator[pd.DataFrame]:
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
