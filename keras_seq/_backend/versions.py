"""What is installed, for a report of a fault or of speed."""

import importlib.metadata
import platform

import keras

from keras_seq._backend import fast_path
from keras_seq._native import library

_PACKAGES = ("keras_seq", "keras", "tensorflow", "jax", "torch", "numpy", "pandas", "pyarrow", "scikit-learn")


def show_versions() -> None:
    """Prints the versions in use, and which code runs `FusedLSTM` and `FusedGRU`."""
    lines = {"python": f"{platform.python_version()} on {platform.system()}, {platform.machine()}"}
    for package in _PACKAGES:
        lines[package] = _version_of(package)
    lines["backend"] = keras.backend.backend()
    lines["native kernel"] = _state_of_kernel()
    is_native = fast_path.is_native(keras.ops.zeros((1, 1, 1), "float32"))
    lines["recurrent layers"] = "native" if is_native else "stock Keras"
    for name, value in lines.items():
        print(f"{name:>16}: {value}")


def _version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _state_of_kernel() -> str:
    if library.built() is None:
        return "not built. To get it, install keras_seq again with GCC or Clang at hand"
    if not library.is_on():
        return "off, since KERAS_SEQ_NATIVE=0"
    instruction_set = library.INSTRUCTION_SETS[library.widest_vector()]
    return f"on, {instruction_set}, up to {fast_path.threads()} threads"
