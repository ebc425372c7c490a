"""Says which implementation of a layer may run, and runs the native one.

Neither Keras's export nor a backend's has a public way to tell a layer that it is the caller, so this reads the call
stack.
"""

import enum
import importlib.util
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras

from keras_seq._backend.internals import is_compiled_by_xla
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor
from keras_seq._native import library
from keras_seq._native.operation import Operation

_NATIVE_DTYPES = ("float32", "float16", "bfloat16")


class Path(enum.Enum):
    #: Plain ops alone, with neither XLA nor cuDNN, so that a saved graph runs on any build of TensorFlow.
    PORTABLE = enum.auto()
    #: Whatever Keras would pick, which may be cuDNN.
    STOCK = enum.auto()
    #: The same, where it is TensorFlow on a CPU. A layer may have ops that suit it better, or compile them with XLA.
    XLA = enum.auto()
    #: The compiled kernel, for any backend on a CPU.
    NATIVE = enum.auto()


class _Caller(NamedTuple):
    module: str
    function: str


def choose(dtype: str, native_input: Tensor = None, training: bool = False) -> Path:
    """The fastest path that suits the backend, the devices, the layer's `dtype`, and what the trace is for.

    A layer that has a native path passes its input.
    """
    if keras.backend.backend() == "torch" and sys.modules["torch"].compiler.is_dynamo_compiling():
        return Path.STOCK  # `torch.compile` can trace neither the kernel nor a look at the stack.
    callers = _callers()
    if _is_being_saved(callers):
        return Path.PORTABLE
    suits_kernel = native_input is not None and dtype in _NATIVE_DTYPES and library.is_on()
    if suits_kernel and _may_call_python(native_input, training, callers):
        return Path.NATIVE
    if is_backend() and dtype in (*_NATIVE_DTYPES, "float64") and _has_only_cpus():
        return Path.XLA
    return Path.STOCK


def is_native(x: Tensor, training: bool = False) -> bool:
    """Whether a layer that computes in float32 alone may hand `x` to the kernel."""
    if keras.backend.is_keras_tensor(x) or keras.backend.standardize_dtype(x.dtype) != "float32":
        return False
    return choose("float32", x, training) is Path.NATIVE


def is_native_at_once(weight: keras.Variable) -> bool:
    """Whether a model with this weight may read it into NumPy and call the kernel itself, outside any graph."""
    if not library.is_on():
        return False
    if keras.backend.backend() == "torch":
        return weight.value.device.type == "cpu"
    if keras.backend.backend() == "jax":
        return sys.modules["jax"].default_backend() == "cpu"
    return is_backend() and tf.executing_eagerly() and _has_only_cpus()


def run_native(
    operation: Operation, plain: Callable[..., list[Tensor]], operands: Sequence[Tensor], training: bool = False
) -> list[Tensor]:
    """Runs an operation of the kernel on this backend's tensors, so that it can be differentiated.

    Args:
        operation: From a binding in `_native`.
        plain: The same function in Keras's ops, for the derivatives that the kernel does not have.
        operands: In float32.
        training: Whether a gradient is likely to be asked for.
    """
    backend = importlib.import_module(f"keras_seq._native.on_{keras.backend.backend()}")
    return backend.apply(operation, plain, operands, training)


def threads() -> int:
    """As many as the backend has been told to use."""
    if keras.backend.backend() == "torch":
        return sys.modules["torch"].get_num_threads()
    if is_backend():
        limits = [str(tf.config.threading.get_intra_op_parallelism_threads()), os.getenv("TF_NUM_INTRAOP_THREADS", "")]
    else:
        limits = [os.getenv("PJRT_NPROC", ""), os.getenv("NPROC", "")]
    for limit in limits:
        if limit.isdigit() and int(limit) > 0:
            return min(int(limit), _cores())
    return _cores()


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _callers() -> list[_Caller]:
    """From the innermost out."""
    frames = traceback.walk_stack(inspect.currentframe())
    return [_Caller(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame, _ in frames]


def _is_being_saved(callers: list[_Caller]) -> bool:
    keras_export_package = keras.export.ExportArchive.__module__.rpartition(".")[0] + "."
    savers: tuple[str, ...] = (
        keras_export_package,
        "jax._src.export",
        "jax.experimental.jax2tf",
        "tensorflow.lite.",
        "tf2onnx.",
    )
    if is_backend():
        savers += (tf.saved_model.save.__module__,)
    return any(caller.module.startswith(savers) for caller in callers)


def _has_only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def _may_call_python(tensor: Tensor, training: bool, callers: list[_Caller]) -> bool:
    """Whether the tensor is on this process's CPU, in a computation that is run here and will be kept nowhere."""
    if keras.backend.backend() == "torch":
        return _torch_may_call_python(tensor, callers)
    if keras.backend.backend() == "jax":
        return _jax_may_call_python(tensor)
    return is_backend() and _tensorflow_may_call_python(training, callers)


def _torch_may_call_python(tensor: Tensor, callers: list[_Caller]) -> bool:
    torch = sys.modules["torch"]
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
    is_transformed = any(caller.module.startswith(("torch._functorch", "torch.fx")) for caller in callers)
    # Nothing public tells whether a `dual_level` is open, and any weight may carry a tangent.
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return tensor.device.type == "cpu" and not (is_traced or is_transformed or is_forward_mode)


def _jax_may_call_python(tensor: Tensor) -> bool:
    jax = sys.modules["jax"]
    is_symbolic = not all(isinstance(size, int) for size in tensor.shape)
    has_callbacks = importlib.util.find_spec("jax.experimental.buffer_callback") is not None
    is_local = jax.default_backend() == "cpu" and jax.device_count() == 1
    return is_local and has_callbacks and not is_symbolic


def _tensorflow_may_call_python(training: bool, callers: list[_Caller]) -> bool:
    if not _has_only_cpus() or not _runs_in_this_process():
        return False
    if tf.executing_eagerly():
        return True
    # A graph that is asked for by name may later be converted, and so may a user's own graph that predicts.
    inner_callers = list(itertools.takewhile(lambda caller: caller.function != "get_concrete_function", callers))
    is_a_step_of_keras = any(caller.module == keras.Model.fit.__module__ for caller in inner_callers)
    is_a_training_step = training and len(inner_callers) == len(callers)
    return (is_a_step_of_keras or is_a_training_step) and not is_compiled_by_xla()


def _runs_in_this_process() -> bool:
    """Under these strategies each process runs the graph that it traced. A parameter server's workers do not."""
    local = (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy, tf.distribute.OneDeviceStrategy)
    return not tf.distribute.has_strategy() or isinstance(tf.distribute.get_strategy(), local)
