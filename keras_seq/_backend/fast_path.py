"""Says which implementation of a layer may run."""

import enum
import importlib.util
import inspect
import itertools
import os
import sys
import traceback
from types import ModuleType

import keras

from keras_seq._backend.internals import is_compiled_by_xla
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor
from keras_seq._native import library

_FLOATS = ("float32", "float16", "bfloat16")


class Path(enum.Enum):
    #: Plain ops alone, with neither XLA nor cuDNN, so that a saved graph runs on any build of TensorFlow.
    PORTABLE = enum.auto()
    #: Whatever Keras would pick, which may be cuDNN.
    STOCK = enum.auto()
    #: Our XLA programs, for TensorFlow on a CPU.
    XLA = enum.auto()
    #: The compiled kernel, for any backend on a CPU.
    NATIVE = enum.auto()


def choose(dtype: str, native_input: Tensor = None, training: bool = False) -> Path:
    """The fastest path that suits the backend, the devices, the layer's `dtype`, and what the trace is for.

    Neither Keras's export nor a backend's has a public way to tell a layer that it is the caller, so this reads the
    call stack. A layer that has a native path passes its input.
    """
    if keras.backend.backend() == "torch" and sys.modules["torch"].compiler.is_dynamo_compiling():
        return Path.STOCK  # `torch.compile` can trace neither the kernel nor a look at the stack.
    callers = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    ]
    savers = _savers()
    if any(module.startswith(savers) for module, _ in callers):
        return Path.PORTABLE
    if (
        native_input is not None
        and dtype in _FLOATS
        and library.is_on()
        and _may_call_python(native_input, training, callers)
    ):
        return Path.NATIVE
    return Path.XLA if is_backend() and dtype in (*_FLOATS, "float64") and _has_only_cpus() else Path.STOCK


def binding() -> ModuleType:
    """The module through which this backend calls the native kernels."""
    return importlib.import_module(f"keras_seq._native.on_{keras.backend.backend()}")


def threads() -> int:
    """As many as the backend has been told to use."""
    if keras.backend.backend() == "torch":
        return sys.modules["torch"].get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if is_backend():
        limits = [tf.config.threading.get_intra_op_parallelism_threads(), os.environ.get("TF_NUM_INTRAOP_THREADS")]
    else:
        limits = [os.environ.get("PJRT_NPROC"), os.environ.get("NPROC")]
    given = [int(limit) for limit in map(str, limits) if limit.isdigit()]
    return min(cores, next(filter(None, given), cores))


def _savers() -> tuple[str, ...]:
    keras_export = keras.export.ExportArchive.__module__.rpartition(".")[0] + "."
    others = ("jax._src.export", "jax.experimental.jax2tf", "tensorflow.lite.", "tf2onnx.")
    return keras_export, *others, *([tf.saved_model.save.__module__] if is_backend() else [])


def _has_only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def _may_call_python(tensor: Tensor, training: bool, callers: list[tuple[str, str]]) -> bool:
    """Whether the tensor is on this process's CPU, in a computation that is run here and will be kept nowhere."""
    backend = keras.backend.backend()
    if backend == "torch":
        torch = sys.modules["torch"]
        is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
        is_transformed = any(module.startswith(("torch._functorch", "torch.fx")) for module, _ in callers)
        # Nothing public tells whether a `dual_level` is open, and any weight may carry a tangent.
        is_forward_mode = torch.autograd.forward_ad._current_level >= 0
        return tensor.device.type == "cpu" and not (is_traced or is_transformed or is_forward_mode)
    if backend == "jax":
        jax = sys.modules["jax"]
        is_symbolic = not all(isinstance(size, int) for size in tensor.shape)
        has_callbacks = importlib.util.find_spec("jax.experimental.buffer_callback") is not None
        is_local = jax.default_backend() == "cpu" and jax.device_count() == 1
        return is_local and has_callbacks and not is_symbolic
    if not is_backend() or not _has_only_cpus() or tf.distribute.has_strategy():
        return False
    if tf.executing_eagerly():
        return True
    # Of a user's own graphs, one that predicts may later be converted, and so may any that is asked for by name.
    inner = list(itertools.takewhile(lambda caller: caller[1] != "get_concrete_function", callers))
    is_a_step_of_keras = any(module == keras.Model.fit.__module__ for module, _ in inner)
    return (is_a_step_of_keras or (training and inner == callers)) and not is_compiled_by_xla()
