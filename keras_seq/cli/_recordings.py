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

#: The file of a recording's inputs, and that of its targets.
FilePair = tuple[Path, Path]


def read(path: Path, allow_nan: bool) -> np.ndarray:
    """One `(time, features)` recording: a .npy file, a .npz file of one array, or an OpenCV matrix."""
    is_numpy = path.suffix.lower() in (".npy", ".npz")
    array = _read_numpy(path) if is_numpy else data.read_opencv_matrix(path)
    if array.ndim not in (1, 2):
        raise ValueError(f"{path} must have the shape (time, features). Received: shape {array.shape}")
    sequences = as_sequences(str(path), array)
    check_finite(str(path), sequences, allow_nan)
    return sequences[0]


def _read_numpy(path: Path) -> np.ndarray:
    try:
        loaded = np.load(path, mmap_mode="r")  # A map checks the shape in the header against the file's size.
        if isinstance(loaded, np.ndarray):
            return np.array(loaded)
        with loaded:
            (array,) = loaded.values()
        return array
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a whole file of one NumPy array: {error}") from None


def pair_files(input_folder: str, target_folder: str) -> list[FilePair]:
    """The files of two folders, matched by their names without the suffix."""
    inputs = _files_by_stem(input_folder)
    targets = _files_by_stem(target_folder)
    _check_all_have_a_partner(inputs, targets, target_folder)
    _check_all_have_a_partner(targets, inputs, input_folder)
    return [(path, targets[stem]) for stem, path in inputs.items()]


def _files_by_stem(folder: str) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in find_files(folder):
        first = files.setdefault(path.stem, path)
        if first != path:
            raise ValueError(f"{first} and {path} have the same name, so they cannot be paired.")
    return files


def _check_all_have_a_partner(files: dict[str, Path], partners: dict[str, Path], partners_folder: str) -> None:
    for stem, path in files.items():
        if stem not in partners:
            raise ValueError(f"{path} has no like-named file in {partners_folder}.")


def digest_of_pairs(pairs: Sequence[FilePair]) -> str:
    return digest(path for pair in pairs for path in pair)


def load_cached(pairs: Sequence[FilePair], key: str, folder: Path, reprocess: bool) -> dict[str, list[np.ndarray]]:
    """The recordings' `inputs` and `targets`, from a cache that is written first if need be.

    Args:
        pairs: The recordings' files.
        key: Their `digest_of_pairs`. The cache is named by it, so it is never stale.
        folder: Where the cache is kept.
        reprocess: Whether to write the cache even if it exists.
    """
    path = folder / f"sequences-{key}.h5"
    if path.exists() and not reprocess:
        with contextlib.suppress(ValueError):  # A damaged cache is rebuilt.
            loaded = data.load_sequences(path)
            print(f"Using the cache {path}.")
            return loaded

    inputs = [read(input_file, allow_nan=True) for input_file, _ in pairs]
    targets = [read(target_file, allow_nan=False) for _, target_file in pairs]
    _check_shapes(pairs, inputs, targets)
    if digest_of_pairs(pairs) != key:
        raise RuntimeError("The recordings changed while they were being read. Run the command again.")
    data.save_sequences(path, inputs=inputs, targets=targets)
    print(f"Cached {len(pairs)} recordings in {path}.")
    return data.load_sequences(path)


def _check_shapes(pairs: Sequence[FilePair], inputs: list[np.ndarray], targets: list[np.ndarray]) -> None:
    """Raises unless the two files of each pair are equally long, and have as many features as the first pair's."""
    first_input_file, first_target_file = pairs[0]
    for (input_file, target_file), x, y in zip(pairs, inputs, targets, strict=True):
        if len(x) != len(y):
            raise ValueError(f"{input_file} has {len(x)} frames, but {target_file} has {len(y)}.")
        _check_same_features(input_file, x, first_input_file, inputs[0])
        _check_same_features(target_file, y, first_target_file, targets[0])


def _check_same_features(path: Path, frames: np.ndarray, first_path: Path, first_frames: np.ndarray) -> None:
    if frames.shape[1] != first_frames.shape[1]:
        raise ValueError(f"{path} has {frames.shape[1]} features, but {first_path} has {first_frames.shape[1]}.")
