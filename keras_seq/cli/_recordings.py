"""Recordings as files: reading them, pairing two folders of them, and the cache of such a pair."""

import contextlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_seq import data
from keras_seq._core.files import find_files
from keras_seq._core.sequences import as_sequences, check_finite
from keras_seq.cli._run import digest


def read(path: Path, allow_nan: bool) -> np.ndarray:
    """One `(time, features)` recording: a .npy file, a .npz file of one array, or an OpenCV matrix."""
    if path.suffix.lower() not in (".npy", ".npz"):
        array = data.read_opencv_matrix(path)
    else:
        try:
            loaded = np.load(path, mmap_mode="r")  # A map checks the shape in the header against the file's size.
            if isinstance(loaded, np.ndarray):
                array = np.array(loaded)
            else:
                with loaded:
                    (array,) = loaded.values()
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a whole file of one NumPy array: {error}") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"{path} must have the shape (time, features). Received: shape {array.shape}")
    sequences = as_sequences(str(path), array)
    check_finite(str(path), sequences, allow_nan)
    return sequences[0]


def paired(inputs: str, targets: str) -> list[tuple[Path, Path]]:
    """The files of two folders, matched by their names without the suffix."""
    sides: list[dict[str, Path]] = [{}, {}]
    for side, folder in zip(sides, (inputs, targets), strict=True):
        for path in find_files(folder):
            if side.setdefault(path.stem, path) != path:
                raise ValueError(f"{side[path.stem]} and {path} have the same name, so they cannot be paired.")
    for mine, other, folder in ((sides[0], sides[1], targets), (sides[1], sides[0], inputs)):
        if alone := [path for name, path in mine.items() if name not in other]:
            raise ValueError(f"{alone[0]} has no like-named file in {folder}.")
    return [(path, sides[1][name]) for name, path in sides[0].items()]


def cached(pairs: Sequence[tuple[Path, Path]], key: str, folder: Path, reprocess: bool) -> dict[str, list[np.ndarray]]:
    """The recordings, from a file that is named by `key`, their digest. So other sources never find it."""
    path = folder / f"sequences-{key}.h5"
    if path.exists() and not reprocess:
        with contextlib.suppress(ValueError):  # A damaged cache is rebuilt.
            loaded = data.load_sequences(path)
            print(f"Using the cache {path}.")
            return loaded
    inputs, targets = [read(x, allow_nan=True) for x, _ in pairs], [read(y, allow_nan=False) for _, y in pairs]
    for files, arrays in zip(pairs, zip(inputs, targets, strict=True), strict=True):
        if len(arrays[0]) != len(arrays[1]):
            raise ValueError(f"{files[0]} has {len(arrays[0])} frames, but {files[1]} has {len(arrays[1])}.")
        for file, array, first, usual in zip(files, arrays, pairs[0], (inputs[0], targets[0]), strict=True):
            if array.shape[1] != usual.shape[1]:
                raise ValueError(f"{file} has {array.shape[1]} features, but {first} has {usual.shape[1]}.")
    if digest(file for pair in pairs for file in pair) != key:
        raise RuntimeError("The recordings changed while they were being read. Run the command again.")
    data.save_sequences(path, inputs=inputs, targets=targets)
    print(f"Cached {len(pairs)} recordings in {path}.")
    return data.load_sequences(path)
