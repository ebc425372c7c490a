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
    for name in _PACKAGES:
        lines[name] = next((each.version for each in importlib.metadata.distributions(name=name)), "not installed")
    lines |= {"backend": keras.backend.backend(), "native kernel": _kernel(), "recurrent layers": _path()}
    print("\n".join(f"{name:>16}: {value}" for name, value in lines.items()))


def _kernel() -> str:
    if library.built() is None:
        return "not built. To get it, install keras_seq again with GCC or Clang at hand"
    if not library.is_on():
        return "off, since KERAS_SEQ_NATIVE=0"
    return f"on, {library.INSTRUCTION_SETS[library.widest()]}, up to {fast_path.threads()} threads"


def _path() -> str:
    path = fast_path.choose("float32", keras.ops.zeros((1, 1, 1)))
    return {fast_path.Path.NATIVE: "native", fast_path.Path.XLA: "XLA loops for LSTM"}.get(path, "stock Keras")
