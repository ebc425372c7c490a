"""What our models share: a default recipe that survives saving, and checks before `fit`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq import _checks, _cluster
from keras_seq._keras_private import with_public_optimizers
from keras_seq._order import Order, order_of, orders_in
from keras_seq.layers import FusedLSTM
from keras_seq.models._inputs import is_dataset


class RecipeModel(keras.Model):
    """A model that is built on construction. `arguments` are its constructor's, for the config."""

    def __init__(self, arguments: dict[str, Any], penalised: bool = False, **kwargs: Any) -> None:
        # Raw inputs must not be rounded to 16 bits before they are standardised.
        kwargs.pop("autocast", None)
        super().__init__(autocast=False, **kwargs)
        self._arguments = Untracked(arguments)
        self._penalty = keras.metrics.Mean(name="penalty") if penalised else None

    def _check_inputs(self, x: Any) -> None:
        """Raises at a likely mistake in `x`, as it was passed, that Keras would miss or explain badly."""

    def _check_scale(self, x: Any) -> None:
        """Warns if the training data needs an `adapt` that has not been called."""

    def _check_targets(self, y: Any, name: str) -> None:
        """Raises if the targets, an array or one of our loaders' `Order`, cannot be trained on."""

    @functools.wraps(keras.Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(super().fit).bind(*args, **kwargs)
        given = call.arguments
        if is_dataset(given.get("x")):
            given["shuffle"] = False  # Keras ignores it for a dataset, but warns unless it is False.
        if (orders := orders_in(given.get("x"))) and isinstance(given.get("callbacks") or [], list | tuple):
            given["callbacks"] = [_Rewind(orders), *(given.get("callbacks") or [])]
        self._check_data(given.get("x"), given.get("y"), "`y`")
        validation = given.get("validation_data")
        x, y = validation[:2] if isinstance(validation, tuple | list) and len(validation) > 1 else (validation, None)
        self._check_data(x, y, "`validation_data`")
        self._check_scale(given.get("x"))
        return super().fit(*call.args, **call.kwargs)

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(kwargs.get("callbacks"), keras.callbacks.CallbackList):  # Else `fit` has checked.
            self._check_data(x, y, "`y`")
        return super().evaluate(x, y, *args, **kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_inputs(x)
        return super().predict(x, *args, **kwargs)

    def _check_data(self, x: Any, y: Any, name: str) -> None:
        self._check_inputs(x)
        spec = x.element_spec if is_dataset(x) else None
        if hasattr(spec, "shape") or (isinstance(x, np.ndarray) and y is None):
            raise ValueError("The data has inputs but no targets. Pass both, to this call or to the loader.")
        # Inside the step, a wrong size shows as None once another size has been traced.
        shape = getattr(spec[0] if isinstance(spec, tuple) else x, "shape", None)
        if shape and shape[-1] is not None:
            self.compute_output_shape(tuple(shape))
        targets = order_of(x) or (None if y is None else ops.convert_to_numpy(y) if ops.is_tensor(y) else np.asarray(y))
        if targets is not None and self.compiled:
            self._check_targets(targets, name)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        penalty = None if self._penalty is None else sum(ops.cast(each, "float32") for each in self.losses)
        examples = _cluster.share_of_total(ops.shape(y_pred)[0])
        if self._penalty is not None:
            self._penalty.update_state(penalty, examples)
        if _cluster.replicas() == 1:
            return loss
        # Keras gives every replica the same weight in the gradient, although their shares of a batch may differ. In the
        # logs it weighs them by examples.
        by_weight = sample_weight is not None and getattr(self.loss, "reduction", None) == "mean_with_sample_weight"
        share = _cluster.share_of_total(ops.sum(sample_weight)) if by_weight else examples
        trained, logged = loss * share * _cluster.replicas(), loss * ops.divide_no_nan(share, examples)
        return trained + ops.stop_gradient(logged - trained)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        keras.Model.compile(self, **keras.saving.deserialize_keras_object(with_public_optimizers(config)))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    @functools.wraps(keras.Model.export)
    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        from keras_seq.models import _export

        if format == "tf_saved_model" and keras.backend.backend() == "tensorflow":
            _export.write(self, filepath, self._endpoints(input_signature, **kwargs), verbose, kwargs.values())
        else:
            super().export(filepath, format, verbose, input_signature or [self._signature()], **kwargs)

    def _signature(self) -> keras.InputSpec:
        """The input of an exported model."""
        raise NotImplementedError

    def _endpoints(self, input_signature: Any) -> dict[str, tuple[Callable[..., Any], Any]]:
        """The functions of a SavedModel by name, each with its input signature."""
        return {"serve": (lambda x: self(x), input_signature or [self._signature()])}

    def get_config(self) -> dict[str, Any]:
        common = {"name": self.name, "trainable": self.trainable}
        return {**common, "dtype": keras.dtype_policies.serialize(self.dtype_policy), **self._arguments.value}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return cls(**config)


class _Rewind(keras.callbacks.Callback):
    """On JAX, on PyTorch and under a strategy, `fit` first reads a batch to build the model, which uses up a pass."""

    def __init__(self, orders: list[Order]) -> None:
        super().__init__()
        self._starts = [(order, order.next_pass) for order in orders]

    def on_train_begin(self, logs: Any = None) -> None:
        for order, start in self._starts:
            order.seek(start)


class Untracked:
    """Holds what Keras should neither wrap in its tracking types nor save."""

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value


def checked_units(units: int | Sequence[int], name: str = "units") -> list[int]:
    """The widths of a stack of layers, from one width or a list."""
    widths = list(units) if isinstance(units, Sequence | np.ndarray) else [units]
    if not widths:
        raise ValueError(f"`{name}` must be an integer or a non-empty list of them. Received: {name}={units!r}")
    return [_checks.integer(name, width) for width in widths]


def lstm_stack(widths: list[int], shape: tuple[Any, ...], last_sequences: bool, **options: Any) -> list[FusedLSTM]:
    """Built LSTM layers, the first of which takes `shape`."""
    layers = []
    for i, width in enumerate(widths):
        layer = FusedLSTM(width, return_sequences=last_sequences or i < len(widths) - 1, name=f"lstm{i}", **options)
        layer.supports_masking = True  # Keras 3.16's recurrent layers use a mask, but warn that they do not.
        layer.build(shape)
        layers.append(layer)
        shape = (*shape[:2], width)
    return layers
