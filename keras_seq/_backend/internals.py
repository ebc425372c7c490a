"""Small uses of Keras's internals. `tests/_backend` has a test for each that fails when Keras changes it."""

import inspect
import sys
import traceback
from typing import Any

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Json, Nest, Tensor


def mark_as_maximised(metric: keras.Metric) -> None:
    """Monitors with `mode="auto"` read a metric's direction from this attribute, and there is no public setter."""
    metric._direction = "up"


def mode_of(metric: keras.Metric) -> str | None:
    """Whether a metric is best at its "max" or its "min", if it says so."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", ""))


def all_metrics(model: keras.Model) -> list[keras.Metric]:
    """The model's metrics, with the compiled ones taken out of the private container that holds them."""
    return [inner for outer in model.metrics for inner in getattr(outer, "metrics", [outer])]


def loss_weights_of(model: keras.Model) -> Nest:
    """The `loss_weights` that `compile` was given. The public config of `compile` fails for a loss without a config."""
    return getattr(getattr(model, "_compile_loss", None), "_user_loss_weights", None)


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


def calling_list() -> keras.callbacks.CallbackList | None:
    """Inside a hook, the list that called it. Keras does not tell a callback."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name.lstrip("_").startswith("on_"):
            caller = frame.f_locals.get("self")
            if isinstance(caller, keras.callbacks.CallbackList):
                return caller
    return None


def fellow_callbacks(callback: keras.callbacks.Callback) -> list[keras.callbacks.Callback]:
    """Inside a hook, all the callbacks of its `fit`, also inside one that forwards to its own `callbacks`. Or none."""
    outers = getattr(calling_list(), "callbacks", [])
    found = [inner for outer in outers for inner in getattr(outer, "callbacks", [outer])]
    return found if callback in found else []


def keep_hooks_in_step() -> None:
    """With `callbacks=one`, and no list, Keras runs batch hooks in threads on JAX and PyTorch, whatever they do."""
    if (callbacks := calling_list()) is not None:
        callbacks._async_train = callbacks._async_test = False


#: What Keras's callbacks carry from one step to the next.
CALLBACK_STATE = {
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    keras.callbacks.ModelCheckpoint: ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    keras.callbacks.SwapEMAWeights: ("_ema_weights_in_model",),
    keras.callbacks.TensorBoard: ("_global_train_batch", "_global_test_batch", "_previous_epoch_iterations"),
    keras.callbacks.CSVLogger: ("keys",),
}


def has_swapped(callback: keras.callbacks.SwapEMAWeights) -> bool:
    return getattr(callback, "_ema_weights_in_model", False)


def trained_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The variables that an optimizer was built for."""
    return list(getattr(optimizer, "_trainable_variables", ()))


def averages_of(optimizer: keras.Optimizer) -> list[tuple[keras.Variable, keras.Variable]]:
    """With `use_ema`, each variable that an optimizer trains, and its moving average."""
    pairs = zip(trained_by(optimizer), getattr(optimizer, "_model_variables_moving_average", ()), strict=False)
    return [(variable, average) for variable, average in pairs if average is not None]


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and its layers at any depth. `layers` stops at the first that is not a model."""
    return model._flatten_layers()


def update_metrics(model: keras.Model, y: Tensor, y_pred: Tensor, mask: Tensor, weights: Tensor) -> None:
    """Updates the compiled metrics. Those that Keras would give no weights get `mask`."""
    compiled = model._compile_metrics
    if compiled is None:
        return
    if not compiled.built:
        compiled.build(y, y_pred)
    for groups, sample_weight in (compiled._flat_metrics, mask), (compiled._flat_weighted_metrics, weights):
        for group in filter(None, groups or ()):
            group.update_state(y, y_pred, sample_weight=sample_weight)


def logits_behind(output: Tensor) -> Tensor | None:
    """What a sigmoid or softmax was applied to, which Keras's losses use in place of the probabilities."""
    return getattr(output, "_keras_logits", None)


def global_seed_generator(make: bool = False) -> Any:
    """The `SeedGenerator` that `keras.random` uses when given none. Making it draws from Python's generator."""
    module = sys.modules[keras.random.SeedGenerator.__module__]
    return module.global_seed_generator() if make else module.global_state.get_global_attribute("global_seed_generator")


def is_compiled_by_xla() -> bool:
    """Whether the graph that TensorFlow is tracing lies inside one with `jit_compile=True`. Nothing public tells."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None:
        context = graph._get_control_flow_context()
        while context is not None:
            if context.IsXLAContext():
                return True
            context = context.outer_context
        graph = getattr(graph, "outer_graph", None)
    return False


def inner_optimizers(optimizer: keras.Optimizer | None) -> list[keras.Optimizer]:
    """The optimizers that update weights, inside `LossScaleOptimizer` and `MultiOptimizer`."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return list(optimizer.optimizers)
    return [] if optimizer is None else [optimizer]


class DefaultSignature:
    """Gives `tf.saved_model.save` a signature. It looks for this private name, which Keras leaves empty here."""

    def _serving_function(self) -> object:
        raise NotImplementedError

    @property
    def _default_save_signature(self) -> object:
        return self._serving_function()
