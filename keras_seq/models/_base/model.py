"""The base of our models, which joins the parts of this package to `keras.Model`."""

import functools
import inspect
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_seq._backend import cluster
from keras_seq._backend.internals import with_public_optimizers
from keras_seq._backend.tensorflow import is_backend, is_dataset
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, Nest, PathLike, Tensor
from keras_seq.models._base import export, feeding, inputs, replicas
from keras_seq.models._base.arguments import Untracked


class Model(keras.Model):
    """A model that is built on construction. `arguments` are its constructor's, checked, for the config."""

    def __init__(self, arguments: Config, **kwargs: Any) -> None:
        # Raw inputs must not be rounded to 16 bits before they are standardised.
        super().__init__(**{**kwargs, "autocast": False})
        self._arguments = Untracked(arguments)
        self._penalty = (
            keras.metrics.Mean(name="penalty") if arguments.get("l2") or arguments.get("smoothness") else None
        )

    def _check_inputs(self, x: Data) -> None:
        """Raises at a likely mistake in `x`, as it was passed, that Keras would miss or explain badly."""

    def _check_scale(self, x: Data) -> None:
        """Warns if the training data needs an `adapt` that has not been called."""

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        """Raises if the targets, or those in a dataset, cannot be trained on."""

    def _own_callbacks(self) -> list[keras.callbacks.Callback]:
        """Those that `fit` puts before the user's."""
        return []

    def _check_data(self, x: Data, y: ArrayLike, name: str) -> None:
        self._check_inputs(x)
        if shape := inputs.labelled_shape(x, y):
            self.compute_output_shape(shape)
        if self.compiled and (is_dataset(x) or y is not None):
            self._check_targets(x if is_dataset(x) else inputs.as_array(y), name)

    @functools.wraps(keras.Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        call = inspect.signature(super().fit).bind(*args, **kwargs)
        call.apply_defaults()
        given = dict(call.arguments)
        self._check_data(given["x"], given["y"], "`y`")
        validation = given["validation_data"]
        x, y = validation[:2] if isinstance(validation, tuple | list) and len(validation) > 1 else (validation, None)
        self._check_data(x, y, "`validation_data`")
        self._check_scale(given["x"])
        if (own := self._own_callbacks()) and not isinstance(given["callbacks"], keras.callbacks.CallbackList):
            given["callbacks"] = [*own, *keras.tree.flatten(given["callbacks"] or [])]
        if is_backend():
            given = feeding.through_loader(given)
        if is_dataset(given["x"]):
            given["shuffle"] = False  # Keras ignores it for a dataset, but warns unless it is False.
            if not isinstance(given["callbacks"], keras.callbacks.CallbackList):
                given["callbacks"] = [feeding.Rewind(given["x"]), *keras.tree.flatten(given["callbacks"] or [])]
        return super().fit(**given)

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, x: Data = None, y: ArrayLike = None, *args: Any, **kwargs: Any) -> Nest:
        if not isinstance(kwargs.get("callbacks"), keras.callbacks.CallbackList):  # Else `fit` has checked.
            self._check_data(x, y, "`y`")
        return super().evaluate(x, y, *args, **kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(self, x: Data, *args: Any, **kwargs: Any) -> Nest:
        self._check_inputs(x)
        return super().predict(x, *args, **kwargs)

    def compute_loss(
        self, x: Nest = None, y: Nest = None, y_pred: Nest = None, sample_weight: Nest = None, training: bool = True
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        # Read before the next line, at which replicas wait for each other and overwrite the layers' losses.
        penalty = None if self._penalty is None else sum(ops.cast(each, "float32") for each in self.losses)
        examples = cluster.share_of_total(ops.shape(y_pred)[0])
        if self._penalty is not None:
            self._penalty.update_state(penalty, examples)
        by_weight = getattr(self.loss, "reduction", None) == "mean_with_sample_weight"
        return replicas.weighted_by_share(loss, examples, sample_weight if by_weight else None)

    def compile_from_config(self, config: Config) -> None:
        """Restores the optimizer as it was saved, without the defaults that `compile` adds."""
        keras.Model.compile(self, **keras.saving.deserialize_keras_object(with_public_optimizers(config)))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    @functools.wraps(keras.Model.export)
    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
        **kwargs: Any,
    ) -> None:
        if format == "tf_saved_model" and is_backend():
            export.write(self, filepath, self._endpoints(input_signature, **kwargs), verbose, kwargs.values())
        else:
            super().export(filepath, format, verbose, input_signature or [self._signature()], **kwargs)

    def _signature(self) -> keras.InputSpec:
        """The input of an exported model."""
        raise NotImplementedError

    def _endpoints(self, input_signature: Nest) -> dict[str, Endpoint]:
        """The functions of a SavedModel, by name."""
        return {"serve": (lambda x: self(x), input_signature or [self._signature()])}

    def get_config(self) -> Config:
        common = {"name": self.name, "trainable": self.trainable}
        return {**common, "dtype": keras.dtype_policies.serialize(self.dtype_policy), **self._arguments.value}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        return cls(**config)
