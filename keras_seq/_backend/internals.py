"""Small uses of Keras's internals. `tests/_backend` has a test for each that fails when Keras changes it."""

import inspect
import traceback

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Json, Tensor


def mark_as_maximised(metric: keras.Metric) -> None:
    """Monitors with `mode="auto"` read a metric's direction from this attribute, and there is no public setter."""
    metric._direction = "up"


class SparseValueClipping:
    """Optimizer mixin. Keras's `clipvalue` makes a sparse gradient dense, and clipping has no public hook."""

    clipvalue: float | None

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        clip = super()._clip_gradients  # type: ignore[misc]
        if not self.clipvalue or not is_backend():
            return clip(grads)
        return [tf.clip_by_value(gradient, -self.clipvalue, self.clipvalue) for gradient in grads]


def with_public_optimizers(config: Json) -> Json:
    """On PyTorch, Keras records its optimizers under private modules, whose classes work on no other backend."""
    if isinstance(config, list):
        return [with_public_optimizers(each) for each in config]
    if not isinstance(config, dict):
        return config
    public = {"module": "keras.optimizers"} if ".backend.torch.optimizers." in str(config.get("module")) else {}
    return {key: with_public_optimizers(value) for key, value in config.items()} | public


def fellow_callbacks(callback: keras.callbacks.Callback) -> list[keras.callbacks.Callback]:
    """Inside a hook, the callbacks of the `CallbackList` that called it, or none. Keras does not tell a callback."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name.lstrip("_").startswith("on_"):
            caller = frame.f_locals.get("self")
            if isinstance(caller, keras.callbacks.CallbackList):
                found = [inner for outer in caller.callbacks for inner in getattr(outer, "callbacks", [outer])]
                return found if callback in found else []
    return []
