"""Says which implementation of a layer may run."""

import enum
import inspect
import traceback

import keras

from keras_seq._backend.tensorflow import is_backend, tf


class Path(enum.Enum):
    #: Plain ops alone, with neither XLA nor cuDNN, so that a saved graph runs on any build of TensorFlow.
    PORTABLE = enum.auto()
    #: Whatever Keras would pick, which may be cuDNN.
    STOCK = enum.auto()
    #: Our kernels for TensorFlow on a CPU.
    XLA = enum.auto()


def choose(dtype: str) -> Path:
    """The fastest path that suits the backend, the devices, the layer's `dtype`, and what the trace is for."""
    if _is_being_saved():
        return Path.PORTABLE
    if not is_backend() or dtype not in ("float32", "float64", "float16", "bfloat16"):
        return Path.STOCK
    on_cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
    return Path.XLA if on_cpu else Path.STOCK


def _is_being_saved() -> bool:
    """Neither Keras's export nor `tf.saved_model.save` has a public way to tell a layer that it is the caller."""
    savers = [keras.export.ExportArchive.__module__.rpartition(".")[0] + "."]
    if is_backend():
        savers.append(tf.saved_model.save.__module__)
    return any(
        frame.f_globals.get("__name__", "").startswith(tuple(savers))
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
