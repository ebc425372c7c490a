"""The base of our models, which joins the parts of this package to `keras.Model`."""

import functools
import inspect
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_seq._backend import cluster, fast_path, pipelines
from keras_seq._backend.internals import DefaultSignature, with_public_optimizers
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.arrays import as_array
from keras_seq._core.files import folder_written_aside, local_path
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, Nest, PathLike, Tensor
from keras_seq.models._base import converters, export, feeding, inputs, replicas
from keras_seq.models._base.arguments import Untracked


class Model(DefaultSignature, keras.Model):
    """A model that is built on construction. `arguments` are its constructor's, checked, for the config."""

    def __init__(self, arguments: Config, **kwargs: Any) -> None:
        # Raw inputs must not be rounded to 16 bits before they are standardised.
        super().__init__(**{**kwargs, "autocast": False})
        self._arguments = Untracked(arguments)
        has_penalty = arguments.get("l2") or arguments.get("smoothness")
        self._penalty = keras.metrics.Mean(name="penalty") if has_penalty else None

    def _finish(self) -> None:
        """Ends a constructor. Like a functional model's, the layers are connected, so that each has an `output`."""
        self.built = True
        if type(self).call.__module__.startswith("keras_seq."):  # A user's subclass may not be ready yet.
            spec = self._signature()
            given = keras.Input(batch_shape=spec.shape, dtype=spec.dtype, name=spec.name)
            self._ends = Untracked({"input": given, "output": self.call(given)})

    @functools.cached_property  # Unlike a property, it leaves the name free for a subclass's layer.
    def inputs(self) -> list[keras.KerasTensor]:
        """The symbolic input, for `keras.Model(model.inputs, model.get_layer(name).output)`."""
        return [self._ends.value["input"]]

    @functools.cached_property
    def outputs(self) -> list[keras.KerasTensor]:
        return [self._ends.value["output"]]

    @property
    def input(self) -> keras.KerasTensor:
        """`inputs[0]`. Once the model is a layer of another, it is what that passes in, as for any layer."""
        return super().input if hasattr(super(), "input") else self._ends.value["input"]

    @property
    def output(self) -> keras.KerasTensor:
        return super().output if hasattr(super(), "output") else self._ends.value["output"]

    @property
    def _lookahead(self) -> int:
        """How many later frames an output depends on."""
        return 0

    def _check_inputs(self, x: Data) -> None:
        """Raises at a likely mistake in `x`, as it was passed, that Keras would miss or explain badly."""

    def _prepare(self, given: Config) -> None:
        """Readies the model for the training data. `given` are the arguments of `fit`."""

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        """Raises if the targets, or those in a dataset, cannot be trained on."""

    def _own_callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that `fit` puts before the user's."""
        return []

    def _check_data(self, x: Data, y: ArrayLike, name: str) -> None:
        self._check_inputs(x)
        shape = inputs.labelled_shape(x, y)
        if shape:
            self.compute_output_shape(shape)
        if self.compiled and pipelines.is_batched(x):
            self._check_targets(x, name)
        elif self.compiled and y is not None:
            self._check_targets(as_array(y), name)

    @functools.wraps(keras.Model.fit)
    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        call = inspect.signature(super().fit).bind(*args, **kwargs)
        has_chosen_order = "shuffle" in call.arguments
        call.apply_defaults()
        given = dict(call.arguments)
        self._check_data(given["x"], given["y"], "`y`")
        validation = given["validation_data"]
        if isinstance(validation, tuple | list) and len(validation) > 1:
            self._check_data(validation[0], validation[1], "`validation_data`")
        else:
            self._check_data(validation, None, "`validation_data`")
        if has_chosen_order and given["shuffle"]:
            feeding.check_can_shuffle(given["x"])
        given["x"] = self._variant_of(given["x"], given["steps_per_epoch"], bool(given["shuffle"]))
        given["validation_data"] = self._variant_of(validation, given["validation_steps"])
        with (
            pipelines.looking_ahead(given["x"], self._lookahead),
            pipelines.looking_ahead(given["validation_data"], self._lookahead),
        ):
            if self.compiled:
                self._prepare(given)
            return super().fit(**self._for_keras(given))

    def _variant_of(self, data: Data, steps: int | None, shuffle: bool = False) -> Data:
        """`data`, with our loader in it shuffled on request, and with its windows laid for this model's look-ahead.

        Windows stay where they lie if the caller has counted `steps` by them.
        """
        return pipelines.with_variant(data, shuffle, 0 if steps else self._lookahead)

    def _for_keras(self, given: Config) -> Config:
        """Returns the arguments of `fit` with our loader and our callbacks."""
        own = self._own_callbacks()
        if is_backend():
            given = feeding.through_loader(given)
        if pipelines.is_batched(given["x"]):
            given["shuffle"] = False  # Keras ignores it for a dataset, but warns unless it is False.
            own = [feeding.Rewind(given["x"]), *own]
        if own and not isinstance(given["callbacks"], keras.callbacks.CallbackList):
            given["callbacks"] = [*own, *keras.tree.flatten(given["callbacks"] or [])]
        return given

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, x: Data = None, y: ArrayLike = None, *args: Any, **kwargs: Any) -> Nest:
        if isinstance(kwargs.get("callbacks"), keras.callbacks.CallbackList):  # `fit` has seen to the data.
            return super().evaluate(x, y, *args, **kwargs)
        self._check_data(x, y, "`y`")
        variant = self._variant_of(x, kwargs.get("steps"))
        # No checkpoint knows the position of a variant, so it stays where it is.
        kept_in_place = None if variant is x else variant
        with pipelines.looking_ahead(variant, self._lookahead), pipelines.unmoved(kept_in_place):
            return super().evaluate(variant, y, *args, **kwargs)

    @functools.wraps(keras.Model.predict)
    def predict(self, x: Data, *args: Any, **kwargs: Any) -> Nest:
        self._check_inputs(x)
        return super().predict(x, *args, **kwargs)

    def _may_predict_directly(self, own_class: type) -> bool:
        """Whether the native kernel, given this model's weights, computes what its graph would.

        A subclass of `own_class` may compute anything.
        """
        is_float32 = all(layer.dtype_policy.name == "float32" for layer in (self, *self.layers))
        return type(self) is own_class and is_float32 and fast_path.is_native_at_once(self.weights[0])

    def compute_loss(
        self, x: Nest = None, y: Nest = None, y_pred: Nest = None, sample_weight: Nest = None, training: bool = True
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        # Read before the next line, at which replicas wait for each other and overwrite the layers' losses.
        layer_losses = self.losses if self._penalty is not None else []
        examples = cluster.share_of_total(ops.shape(y_pred)[0])
        if self._penalty is not None:
            penalty = sum(ops.cast(each, "float32") for each in layer_losses)
            self._penalty.update_state(penalty, examples)
        is_weighted_mean = getattr(self.loss, "reduction", None) == "mean_with_sample_weight"
        return replicas.weighted_by_share(loss, examples, sample_weight if is_weighted_mean else None)

    def get_compile_config(self) -> Config:
        """Keras would store JAX's default as `jit_compile=True`, which on the other backends turns the kernel off."""
        config = super().get_compile_config()
        if keras.backend.backend() == "jax" and config.get("jit_compile"):
            config["jit_compile"] = "auto"
        return config

    def compile_from_config(self, config: Config) -> None:
        """Restores the optimizer as it was saved, without the defaults that `compile` adds."""
        keras.Model.compile(self, **keras.saving.deserialize_keras_object(with_public_optimizers(config)))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
        **kwargs: Any,
    ) -> None:
        """Writes the model for a runtime that needs neither Keras nor keras_seq.

        Args:
            filepath: A folder for a SavedModel, or else a file.
            format: `"tf_saved_model"`, `"onnx"`, `"litert"`, or another of Keras's.
            verbose: False prints nothing.
            input_signature: A list of one `keras.InputSpec`, to fix the input's shape.
            **kwargs: `endpoint="step"` writes a recording model's streaming step to an ONNX or LiteRT file. ONNX also
                takes `opset_version`, and LiteRT its converter's attributes, such as `optimizations`. A click model's
                SavedModel takes raw columns with `preprocessing=encoder.to_keras()`.
        """
        if format in converters.FORMATS:
            converters.convert(self, filepath, format, verbose, input_signature, **kwargs)
        elif format == "tf_saved_model" and is_backend():
            export.write(self, filepath, self._endpoints(input_signature, **kwargs), verbose, kwargs.values())
        else:
            path = local_path("filepath", filepath)
            self._export_by_keras(path, format, input_signature or [self._signature()], kwargs)
            if verbose is not False:
                print(f"Saved {path}.")

    def _export_by_keras(self, path: Path, format: str, input_signature: Nest, options: Config) -> None:
        """Lets Keras write aside, so that a failed export leaves what was there."""
        if format == "tf_saved_model":
            with folder_written_aside(path) as folder:
                super().export(str(folder), format, False, input_signature, **options)
            return
        # Some formats have a second file beside the one that is named.
        with folder_written_aside(path.parent) as folder:
            super().export(str(folder / path.name), format, False, input_signature, **options)

    def _signature(self) -> keras.InputSpec:
        """The input of an exported model."""
        raise NotImplementedError

    def _endpoints(self, input_signature: Nest) -> dict[str, Endpoint]:
        """The functions of a SavedModel, by name."""
        return {"serve": (lambda x: self(x), input_signature or [self._signature()])}

    def _serving_function(self) -> object:
        spec = self._signature()
        return tf.function(
            lambda inputs: self(inputs), [tf.TensorSpec(spec.shape, spec.dtype, spec.name)], autograph=False
        )

    def _quantized_layers(self) -> Config:
        """The policy of each layer that `quantize` has changed."""
        changed = [layer for layer in self.layers if layer.quantization_mode]
        return {layer.name: keras.dtype_policies.serialize(layer.dtype_policy) for layer in changed}

    def _quantize_layers(self, policies: Config) -> None:
        for name, policy in policies.items():
            self.get_layer(name).dtype_policy = keras.dtype_policies.deserialize(policy)

    def get_config(self) -> Config:
        config = {"name": self.name, "trainable": self.trainable}
        quantized = self._quantized_layers()
        if quantized:
            config["quantized"] = quantized
        config["dtype"] = keras.dtype_policies.serialize(self.dtype_policy)
        return {**config, **self._arguments.value}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        model = cls(**{name: value for name, value in config.items() if name != "quantized"})
        model._quantize_layers(config.get("quantized", {}))
        return model


def needs_keras_loop(args: tuple[object, ...], kwargs: Config) -> bool:
    """Whether the arguments of `predict` after `x` ask for more than the outputs, as callbacks or a progress bar do."""
    asks_for_progress = kwargs.get("verbose", "auto") not in ("auto", 0)
    return bool(args) or asks_for_progress or not kwargs.keys() <= {"batch_size", "verbose"}
