"""Chooses the loss and the metric of `keras-seq network`, from the labels and from the network's last layer."""

import keras
import numpy as np

from keras_seq._core.types import Dataset, Shape, Tensor
from keras_seq.cli._settings import BINARY, CATEGORICAL, SPARSE_CATEGORICAL
from keras_seq.models._base.inputs import batches_of

# After these, probabilities are still probabilities.
_PASS_THROUGH_LAYERS = (keras.layers.Dropout, keras.layers.Flatten, keras.layers.Reshape)
# Stands for 0, which `BinaryAccuracy` refuses as a threshold.
_LOGIT_THRESHOLD = 1e-30


def default_loss(model: keras.Model, batches: Dataset) -> str:
    """The name of the loss that suits the labels in `batches`."""
    label_spec = batches.element_spec[1]
    output_shape = model.output_shape
    has_label_for_each_unit = label_spec.shape.is_compatible_with(output_shape) and output_shape[-1] > 1
    may_be_one_hot = has_label_for_each_unit and _last_activation(model) is not keras.activations.sigmoid
    if may_be_one_hot and all(_is_one_hot(y) for _, y in batches_of(batches)):
        return CATEGORICAL
    if label_spec.dtype.is_floating:
        return "mse"
    if _has_one_label_per_output(label_spec, output_shape):
        return BINARY
    return SPARSE_CATEGORICAL


def compile_with_loss(model: keras.Model, optimizer: keras.Optimizer, loss_name: str, label_spec: Tensor) -> None:
    """Compiles the model, with `accuracy` for a classifier. Raises if its output does not suit the labels."""
    _check_label_shape(label_spec, model.output_shape, loss_name)
    from_logits = outputs_logits(model)
    if loss_name == SPARSE_CATEGORICAL:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits)
        metrics = ["accuracy"]
    elif loss_name == CATEGORICAL:
        loss = keras.losses.CategoricalCrossentropy(from_logits)
        metrics = ["accuracy"]
    elif loss_name == BINARY:
        loss = keras.losses.BinaryCrossentropy(from_logits)
        threshold = _LOGIT_THRESHOLD if from_logits else 0.5
        metrics = [keras.metrics.BinaryAccuracy("accuracy", threshold=threshold)]
    else:
        loss = loss_name
        metrics = []

    is_classifier = bool(metrics)
    remark = ", on logits" if is_classifier and from_logits else ""
    print(f"The loss is {loss_name}{remark}.")
    model.compile(optimizer, loss, metrics=metrics)


def number_of_classes(model: keras.Model, loss_name: str) -> int | None:
    """How many classes the model tells apart, if its labels are class numbers. Otherwise None."""
    if loss_name == SPARSE_CATEGORICAL:
        return model.output_shape[-1]
    if loss_name == BINARY:
        return 2
    return None


def outputs_logits(model: keras.Model) -> bool:
    """Whether the model lacks a final softmax or sigmoid, as lists from TensorFlow 1 usually do."""
    return _last_activation(model) not in (keras.activations.softmax, keras.activations.sigmoid)


def _last_activation(model: keras.Model) -> object:
    """The activation of the last layer that changes values, or None if that has none."""
    layers = [layer for layer in model.layers if not isinstance(layer, _PASS_THROUGH_LAYERS)]
    if isinstance(layers[-1], keras.layers.Softmax):
        return keras.activations.softmax
    return getattr(layers[-1], "activation", None)


def _check_label_shape(label_spec: Tensor, output_shape: Shape, loss_name: str) -> None:
    if loss_name == SPARSE_CATEGORICAL:
        suits = label_spec.shape.is_compatible_with(output_shape[:-1])
    else:
        suits = _has_one_label_per_output(label_spec, output_shape)
    if not suits:
        raise ValueError(
            f"The network's output, {output_shape}, does not suit labels of shape {label_spec.shape} under {loss_name}."
        )


def _has_one_label_per_output(label_spec: Tensor, output_shape: Shape) -> bool:
    """For a single output, the labels may lack the last axis."""
    if label_spec.shape.is_compatible_with(output_shape):
        return True
    return output_shape[-1] == 1 and label_spec.shape.is_compatible_with(output_shape[:-1])


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, [0, 1]).all() and (labels.sum(axis=-1) == 1).all())
