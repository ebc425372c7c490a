"""Train a network from a JSON layer list on TFRecords."""

import argparse
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_seq import _files, _labels, callbacks, data, models
from keras_seq.cli import _flags
from keras_seq.cli._run import Run, digest

_FREE = ("spec", "train", "validation", "epochs", "validate_every")
_CLASSES, _BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"
_KEEP_VALUES = (keras.layers.Dropout, keras.layers.Flatten, keras.layers.Reshape)


def add_flags(parser: _flags.Parser) -> None:
    parser.add_argument("spec", help="the layer list, a JSON file")
    parser.add_argument("train", nargs="+", help="TFRecord files or folders")
    parser.flag("validation", str, None, "TFRecord files or folders", nargs="+")
    parser.flag("label", str, None, "the feature to predict", required=True)
    parser.flag("feature", str, None, "the feature that is the input, if there are several")
    parser.flag("features", _flags.nest, None, 'dtypes and shapes, as JSON: {"image": ["float32", [28, 28, 1]]}')
    parser.flag("pad_value", float, None, "fills short or absent values")
    parser.flag("defaults", _flags.nest, {}, "options by layer type, as JSON")
    parser.flag("variables", _flags.nest, {}, "values of the list's $names, as JSON")
    parser.flag("loss", str, None, "by default from the label", choices=[_CLASSES, _BINARY, "mse", "mae"])
    parser.flag("optimizer", str.lower, "adam", "the optimizer", choices=["adam", "sgd", "momentum"])
    parser.flag("momentum", _flags.share, 0.9, "of the optimizer momentum")
    parser.flag("learning_rate", _flags.positive, 0.001, "at the start")
    parser.flag("decay_rate", _flags.positive, 1.0, "multiplies the learning rate after each period")
    parser.flag("decay_examples", _flags.count, None, "examples in that period (default: an epoch's)")
    parser.flag("clip_value", _flags.positive, None, "limit of each entry of the gradient")
    parser.flag("clip_norm", _flags.positive, None, "limit of the gradient's norm")
    parser.flag("l2", _flags.amount, 0.0, "penalty on the kernels of conv, deconv and dense")
    parser.flag("validate_every", _flags.count, None, "steps between validations, besides each epoch's")
    parser.flag("epochs", _flags.count, 10, "passes over the training data")
    _flags.add_run_flags(parser, "runs/network", batch_size=32)


def run(flags: argparse.Namespace) -> None:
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
    with Run(flags, _FREE, digest(_files.find_files(flags.train))).held() as folder:
        layers = digest([_files.existing_file(flags.spec)])
        if folder.facts.setdefault("spec", layers) != layers:
            raise ValueError(f"{flags.spec} has changed since the run began. Choose another --run_dir.")
        folder.facts["feature"] = feature
        model = models.sequential(flags.spec, list(x.shape[1:]), _defaults(flags), flags.variables)
        folder.facts["loss"] = _compile(model, flags, y)
        classes = {_CLASSES: model.output_shape[-1], _BINARY: 2}.get(folder.facts["loss"])
        for paths in filter(None, (flags.train, flags.validation)):
            _check_values(paths, flags, feature, classes)
        period = {"every_examples": flags.decay_examples, "batch_size": flags.decay_examples and flags.batch_size}
        extra: list[Any] = [callbacks.LearningRateDecay(flags.decay_rate, **period)]
        extra += [_ShownValidate(valid, flags.validate_every)] if flags.validate_every else []
        folder.fit(
            model, train, extra, None if valid is None else "val_loss", validation_data=valid, epochs=flags.epochs
        )
        folder.finish(model, valid)


class _ShownValidate(callbacks.Validate):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        before = len(self.history.get("step", ()))
        super().on_train_batch_end(batch, logs)
        if len(self.history.get("step", ())) > before:
            step, *scores = ((name, values[-1]) for name, values in self.history.items())
            print(f"\nStep {step[1]}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores), flush=True)


def _only_feature(flags: argparse.Namespace) -> str:
    names = [name for name in flags.features or () if name != flags.label]
    if not names:
        known = list(data.describe_tfrecords(flags.train).index)
        if flags.label not in known:
            raise ValueError(f"--label {flags.label!r} is not among the features {known}.")
        names = [name for name in known if name != flags.label]
    if len(names) != 1:
        raise ValueError(f"A layer list has one input. Choose it from {names} with --feature.")
    return names[0]


def _records(paths: list[str], flags: argparse.Namespace, feature: str, label: str | None, **order: Any) -> Any:
    features = {name: (flags.features or {}).get(name) for name in (feature, label) if name is not None}
    return data.tfrecord_dataset(paths, label, features, flags.pad_value, batch_size=flags.batch_size, **order)


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The feature {name!r} holds NaN or infinity, which a layer list cannot take. NaN also fills short and "
            "absent values, unless the run is trained with another fill, such as --pad_value 0."
        )
    return values


def _check_values(paths: list[str], flags: argparse.Namespace, feature: str, classes: int | None) -> None:
    labels = []
    for x, y in _records(paths, flags, feature, flags.label).as_numpy_iterator():
        _finite(feature, x)
        _finite(flags.label, y)
        labels += [y.ravel()] if classes else []
    if classes:
        _labels.check_class_labels(np.concatenate(labels), classes, " ".join(paths))


def _defaults(flags: argparse.Namespace) -> dict[str, Any]:
    if not isinstance(flags.defaults, dict) or not all(isinstance(each, dict) for each in flags.defaults.values()):
        raise ValueError(f"--defaults must be a JSON object of objects. Received: {flags.defaults!r}")
    penalised = ("conv", "deconv", "dense") if flags.l2 else ()
    return flags.defaults | {kind: {"l2": flags.l2, **flags.defaults.get(kind, {})} for kind in penalised}


def _gives_logits(model: keras.Model) -> bool:
    """Lists from TensorFlow 1 usually end in logits."""
    last = next(layer for layer in reversed(model.layers) if not isinstance(layer, _KEEP_VALUES))
    squashes = getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid)
    return not (squashes or isinstance(last, keras.layers.Softmax))


def _compile(model: keras.Model, flags: argparse.Namespace, y: Any) -> str:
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


def predict(model: Any, flags: argparse.Namespace, facts: dict[str, Any], paths: list[str]) -> Iterator[pd.DataFrame]:
    for batch in _records(paths, flags, facts["feature"], None).as_numpy_iterator():
        outputs = model.predict_on_batch(_finite(facts["feature"], batch[facts["feature"]]).astype(model.input.dtype))
        table = pd.DataFrame(outputs.reshape(len(outputs), -1)).add_prefix("output_")
        if facts["loss"] == _CLASSES and outputs.ndim == 2:
            table.insert(0, "class", outputs.argmax(axis=1))
        yield table
