"""Train a network from a JSON layer list on TFRecords."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._core.files import existing_file, find_files
from keras_seq._core.labels import check_class_labels
from keras_seq._core.types import Config, Dataset, Json, Logs, Tensor
from keras_seq.cli import _flags
from keras_seq.cli._flags import flag
from keras_seq.cli._run import Request, Run, digest

_FREE = ("spec", "train", "validation", "epochs", "validate_every")
_CLASSES, _BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"
_KEEP_VALUES = (keras.layers.Dropout, keras.layers.Flatten, keras.layers.Reshape)


@dataclasses.dataclass(frozen=True)
class Settings(_flags.RunSettings):
    spec: str = _flags.positional("the layer list, a JSON file")
    train: list[str] = _flags.positional("TFRecord files or folders", nargs="+")
    validation: list[str] | None = flag(str, None, "TFRecord files or folders", nargs="+")
    label: str = flag(str, None, "the feature to predict", required=True)
    feature: str | None = flag(str, None, "the feature that is the input, if there are several")
    features: Json = flag(_flags.nest, None, 'dtypes and shapes, as JSON: {"image": ["float32", [28, 28, 1]]}')
    pad_value: float | None = flag(float, None, "fills short or absent values")
    defaults: Json = flag(_flags.nest, {}, "options by layer type, as JSON")
    variables: Json = flag(_flags.nest, {}, "values of the list's $names, as JSON")
    loss: str | None = flag(str, None, "by default from the label", choices=[_CLASSES, _BINARY, "mse", "mae"])
    optimizer: str = flag(str.lower, "adam", "the optimizer", choices=["adam", "sgd", "momentum"])
    momentum: float = flag(_flags.share, 0.9, "of the optimizer momentum")
    learning_rate: float = flag(_flags.positive, 0.001, "at the start")
    decay_rate: float = flag(_flags.positive, 1.0, "multiplies the learning rate after each period")
    decay_examples: int | None = flag(_flags.count, None, "examples in that period (default: an epoch's)")
    clip_value: float | None = flag(_flags.positive, None, "limit of each entry of the gradient")
    clip_norm: float | None = flag(_flags.positive, None, "limit of the gradient's norm")
    l2: float = flag(_flags.amount, 0.0, "penalty on the kernels of conv, deconv and dense")
    validate_every: int | None = flag(_flags.count, None, "steps between validations, besides each epoch's")
    epochs: int = flag(_flags.count, 10, "passes over the training data")
    run_dir: str = _flags.run_dir("runs/network")
    batch_size: int = _flags.batch_size(32)


def run(flags: Settings) -> None:
    if flags.validate_every and not flags.validation:
        raise ValueError("--validate_every needs --validation files.")
    if flags.clip_value and flags.clip_norm:
        raise ValueError("Give one of --clip_value and --clip_norm.")
    if not isinstance(flags.features, dict | None):
        raise ValueError(f"--features must be a JSON object. Received: {flags.features!r}")
    feature = flags.feature or _only_feature(flags)
    train = _records(flags.train, flags, feature, flags.label, shuffle=True, seed=flags.seed)
    valid = _records(flags.validation, flags, feature, flags.label) if flags.validation else None
    x, y = train.element_spec
    for name, spec in ((feature, x), (flags.label, y)):
        if spec.dtype.name == "string":
            raise ValueError(
                f"The feature {name!r} holds bytes, and a network needs numbers. If they are an array's raw bytes, "
                "give its dtype and shape in --features. If they are text, write the records again with numbers."
            )
    with Run(flags, _FREE, digest(find_files(flags.train))).held() as folder:
        layers = digest([existing_file(flags.spec)])
        if folder.facts.setdefault("spec", layers) != layers:
            raise ValueError(f"{flags.spec} has changed since the run began. Choose another --run_dir.")
        folder.facts["feature"] = feature
        model = models.sequential(flags.spec, list(x.shape[1:]), _defaults(flags), flags.variables)
        folder.facts["loss"] = _compile(model, flags, y)
        classes = {_CLASSES: model.output_shape[-1], _BINARY: 2}.get(folder.facts["loss"])
        for paths in filter(None, (flags.train, flags.validation)):
            _check_values(paths, flags, feature, classes)
        period: Config = {
            "every_examples": flags.decay_examples,
            "batch_size": flags.decay_examples and flags.batch_size,
        }
        extra: list[keras.callbacks.Callback] = [callbacks.LearningRateDecay(flags.decay_rate, **period)]
        extra += [_ShownValidate(valid, flags.validate_every)] if flags.validate_every else []
        folder.fit(model, train, valid, flags.epochs, extra, "val_loss")
        folder.finish(model, valid)


class _ShownValidate(callbacks.Validate):
    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        before = len(self.history.get("step", ()))
        super().on_train_batch_end(batch, logs)
        if len(self.history.get("step", ())) > before:
            step, *scores = ((name, values[-1]) for name, values in self.history.items())
            print(f"\nStep {step[1]}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores), flush=True)


def _only_feature(flags: Settings) -> str:
    names = [name for name in flags.features or () if name != flags.label]
    if not names:
        known = list(data.describe_tfrecords(flags.train).index)
        if flags.label not in known:
            raise ValueError(f"--label {flags.label!r} is not among the features {known}.")
        names = [name for name in known if name != flags.label]
    if len(names) != 1:
        raise ValueError(f"A layer list has one input. Choose it from {names} with --feature.")
    return names[0]


def _records(paths: list[str], flags: Settings, feature: str, label: str | None, **order: Any) -> Dataset:
    features = {name: (flags.features or {}).get(name) for name in (feature, label) if name is not None}
    return data.tfrecord_dataset(paths, label, features, flags.pad_value, batch_size=flags.batch_size, **order)


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The feature {name!r} holds NaN or infinity, which a layer list cannot take. NaN also fills short and "
            "absent values, unless the run is trained with another fill, such as --pad_value 0."
        )
    return values


def _check_values(paths: list[str], flags: Settings, feature: str, classes: int | None) -> None:
    labels = []
    for x, y in _records(paths, flags, feature, flags.label).as_numpy_iterator():
        _finite(feature, x)
        _finite(flags.label, y)
        labels += [y.ravel()] if classes else []
    if classes:
        check_class_labels(np.concatenate(labels), classes, " ".join(paths))


def _defaults(flags: Settings) -> Config:
    if not isinstance(flags.defaults, dict) or not all(isinstance(each, dict) for each in flags.defaults.values()):
        raise ValueError(f"--defaults must be a JSON object of objects. Received: {flags.defaults!r}")
    penalised = ("conv", "deconv", "dense") if flags.l2 else ()
    return flags.defaults | {kind: {"l2": flags.l2, **flags.defaults.get(kind, {})} for kind in penalised}


def _gives_logits(model: keras.Model) -> bool:
    """Lists from TensorFlow 1 usually end in logits."""
    last = next(layer for layer in reversed(model.layers) if not isinstance(layer, _KEEP_VALUES))
    squashes = getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid)
    return not (squashes or isinstance(last, keras.layers.Softmax))


def _compile(model: keras.Model, flags: Settings, y: Tensor) -> str:
    """Returns the name of the loss."""
    output = model.output_shape
    one_per_output = y.shape.is_compatible_with(output) or (output[-1] == 1 and y.shape.is_compatible_with(output[:-1]))
    name = flags.loss or ("mse" if y.dtype.is_floating else _BINARY if one_per_output else _CLASSES)
    if not (y.shape.is_compatible_with(output[:-1]) if name == _CLASSES else one_per_output):
        raise ValueError(f"The network's output, {output}, does not suit labels of shape {y.shape} under {name}.")
    logits, loss, metrics = _gives_logits(model), name, []
    if name == _CLASSES:
        loss, metrics = keras.losses.SparseCategoricalCrossentropy(logits), ["accuracy"]
    elif name == _BINARY:
        loss = keras.losses.BinaryCrossentropy(logits)
        metrics = [keras.metrics.BinaryAccuracy("accuracy", threshold=1e-30 if logits else 0.5)]
    print(f"The loss is {name}{', on logits' if metrics and logits else ''}.")
    options = {"learning_rate": flags.learning_rate, "clipvalue": flags.clip_value, "global_clipnorm": flags.clip_norm}
    if flags.optimizer == "adam":
        optimizer = keras.optimizers.Adam(**options)
    else:
        optimizer = keras.optimizers.SGD(momentum=flags.momentum if flags.optimizer == "momentum" else 0.0, **options)
    model.compile(optimizer, loss, metrics=metrics)
    return name


def predict(model: keras.Model, flags: Settings, request: Request) -> Iterator[pd.DataFrame]:
    for batch in _records(request.paths, flags, request.facts["feature"], None).as_numpy_iterator():
        outputs = model.predict_on_batch(
            _finite(request.facts["feature"], batch[request.facts["feature"]]).astype(model.input.dtype)
        )
        table = pd.DataFrame(outputs.reshape(len(outputs), -1)).add_prefix("output_")
        if request.facts["loss"] == _CLASSES and outputs.ndim == 2:
            table.insert(0, "class", outputs.argmax(axis=1))
        yield table
