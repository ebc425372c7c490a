"""Small uses of Keras's internals. `tests/_backend` has a test for each that fails when Keras changes it."""

import sys

import keras

from keras_seq._backend import callback_list
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Json, Nest, Tensor

_MODE_OF_DIRECTION = {"up": "max", "down": "min"}


# Models and layers


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and its layers at any depth. `layers` stops at the first that is not a model."""
    return model._flatten_layers()


def attributes_of(layer: keras.Layer) -> dict[str, object]:
    """A layer's attributes, without the second listing that TensorFlow keeps under names that begin with `_self_`."""
    return {name: value for name, value in vars(layer).items() if not name.startswith("_self_")}


def forget_compiled_functions(model: keras.Model) -> None:
    """Makes Keras trace the model again. The public `compile` would do that too, but it also resets the metrics."""
    model.train_function = None
    model.test_function = None
    model.predict_function = None


def loss_weights_of(model: keras.Model) -> Nest:
    """The `loss_weights` that `compile` was given. The public config of `compile` fails for a loss without a config."""
    compiled_loss = getattr(model, "_compile_loss", None)
    return getattr(compiled_loss, "_user_loss_weights", None)


def logits_behind(output: Tensor) -> Tensor | None:
    """What a sigmoid or softmax was applied to, which Keras's losses use in place of the probabilities."""
    return getattr(output, "_keras_logits", None)


class DefaultSignature:
    """Gives `tf.saved_model.save` a signature. It looks for this private name, which Keras leaves empty here."""

    def _serving_function(self) -> object:
        raise NotImplementedError

    @property
    def _default_save_signature(self) -> object:
        return self._serving_function()


# Metrics


def mark_as_maximised(metric: keras.Metric) -> None:
    """Tells monitors with `mode="auto"` that higher is better. The attribute that they read has no public setter."""
    metric._direction = "up"


def mode_of(metric: keras.Metric) -> str | None:
    """Whether a metric is best at its "max" or its "min", if it says so."""
    direction = getattr(metric, "_direction", "")
    return _MODE_OF_DIRECTION.get(direction)


def all_metrics(model: keras.Model) -> list[keras.Metric]:
    """The model's metrics, with the compiled ones taken out of the private container that holds them."""
    found: list[keras.Metric] = []
    for metric in model.metrics:
        found.extend(getattr(metric, "metrics", [metric]))
    return found


def update_metrics(model: keras.Model, y: Tensor, y_pred: Tensor, mask: Tensor, weights: Tensor) -> None:
    """Updates the compiled `metrics` with `mask` as their weights, and the `weighted_metrics` with `weights`.

    The public `compute_metrics` gives the former no weights at all.
    """
    compiled = model._compile_metrics
    if compiled is None:
        return
    if not compiled.built:
        compiled.build(y, y_pred)
    _update_each(compiled._flat_metrics, y, y_pred, mask)
    _update_each(compiled._flat_weighted_metrics, y, y_pred, weights)


def _update_each(metrics: list[keras.Metric | None] | None, y: Tensor, y_pred: Tensor, weights: Tensor) -> None:
    for metric in metrics or ():
        if metric:
            metric.update_state(y, y_pred, sample_weight=weights)


# Optimizers


def inner_optimizers(optimizer: keras.Optimizer | None) -> list[keras.Optimizer]:
    """The optimizers that update weights, inside `LossScaleOptimizer` and `MultiOptimizer`."""
    if optimizer is None:
        return []
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return list(optimizer.optimizers)
    return [optimizer]


def trained_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The variables that an optimizer was built for."""
    return list(getattr(optimizer, "_trainable_variables", ()))


def averages_of(optimizer: keras.Optimizer | None) -> list[tuple[keras.Variable, keras.Variable]]:
    """With `use_ema`, each variable that the optimizer or one inside it trains, and its moving average."""
    pairs: list[tuple[keras.Variable, keras.Variable]] = []
    for inner in inner_optimizers(optimizer):
        averages = getattr(inner, "_model_variables_moving_average", ())
        pairs.extend(zip(trained_by(inner), averages, strict=False))
    return [(variable, average) for variable, average in pairs if average is not None]


class SparseValueClipping:
    """Optimizer mixin. Keras's `clipvalue` makes a sparse gradient dense, and clipping has no public hook."""

    clipvalue: float | None

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        if not self.clipvalue or not is_backend():
            return super()._clip_gradients(grads)  # type: ignore[misc]
        return [tf.clip_by_value(gradient, -self.clipvalue, self.clipvalue) for gradient in grads]


def with_public_optimizers(config: Json) -> Json:
    """A copy of a config in which each optimizer is recorded under `keras.optimizers`.

    On PyTorch, Keras records them under private modules, whose classes work on no other backend.
    """
    if isinstance(config, list):
        return [with_public_optimizers(item) for item in config]
    if not isinstance(config, dict):
        return config
    copy = {key: with_public_optimizers(value) for key, value in config.items()}
    if ".backend.torch.optimizers." in str(config.get("module")):
        copy["module"] = "keras.optimizers"
    return copy


# The running program


def keep_hooks_in_step() -> None:
    """Inside a hook, makes Keras call the batch hooks of this `fit` between steps, and never from a thread.

    The public way is to define the hook. But with `callbacks=one`, and no list, Keras does not look at the callback,
    and uses threads on JAX and PyTorch.
    """
    callbacks = callback_list.current()
    if callbacks is not None:
        callbacks._async_train = False
        callbacks._async_test = False


def global_seed_generator() -> keras.random.SeedGenerator | None:
    """The generator that `keras.random` uses when it is given no seed, or None if it has not needed one yet."""
    module = sys.modules[keras.random.SeedGenerator.__module__]
    return module.global_state.get_global_attribute("global_seed_generator")


def ensure_global_seed_generator() -> keras.random.SeedGenerator:
    """Returns `global_seed_generator`, and makes it if there is none. Making it draws from Python's generator."""
    module = sys.modules[keras.random.SeedGenerator.__module__]
    return module.global_seed_generator()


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
