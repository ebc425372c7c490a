"""`keras-seq network`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._backend.tensorflow import tf
from keras_seq._core.files import existing_file
from keras_seq._core.labels import check_class_labels
from keras_seq._core.types import Config, Dataset, Logs, Shape, Tensor
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._settings import BINARY, CLASSES, ONE_HOT, Network
from keras_seq.data.tfrecords._folders import shards_in
from keras_seq.models._base.inputs import batches_of

_FREE = ("spec", "train", "validation", "epochs", "validate_every", "on_corrupt")
_RAW = "If they are an array's raw bytes, give its dtype and shape in --features."
_KEEP_VALUES = (keras.layers.Dropout, keras.layers.Flatten, keras.layers.Reshape)


def run(flags: Network) -> None:
    feature = flags.feature or _only_feature(flags)
    train = _records(flags.train, flags, feature, flags.label, shuffle=True, seed=flags.seed)
    valid = _records(flags.validation, flags, feature, flags.label) if flags.validation else None
    x = train.element_spec[0]
    if x.dtype.name == "string":
        raise ValueError(f"The feature {feature!r} holds bytes, and a network needs numbers. {_RAW}")
    with Run(flags, _FREE, digest(shards_in(flags.train).files)).held() as folder:
        layers = digest([existing_file(flags.spec)])
        if folder.facts.setdefault("spec", layers) != layers:
            raise ValueError(f"{flags.spec} has changed since the run began. Choose another --run_dir.")
        folder.facts.update(feature=feature, input=[x.dtype.name, list(x.shape[1:])])
        if train.element_spec[1].dtype.name == "string":
            found = _words(train, flags.label)
            words = folder.facts.setdefault("classes", found)
            if unknown := {*found, *([] if valid is None else _words(valid, flags.label))} - {*words}:
                raise ValueError(f"The label {min(unknown)!r} is not one of the run's classes, {words[:20]}.")
            train, valid = _numbered(train, words), None if valid is None else _numbered(valid, words)
        model = models.sequential(flags.spec, list(x.shape[1:]), _defaults(flags), flags.variables)
        loss = folder.facts["loss"] = flags.loss or folder.facts.get("loss") or _usual_loss(model, train)
        _compile(model, flags, loss, train.element_spec[1])
        classes = {CLASSES: model.output_shape[-1], BINARY: 2}.get(loss)
        if len(words := folder.facts.get("classes", ())) > (classes or 0):
            raise ValueError(
                f"The label {flags.label!r} has {len(words)} classes, {words[:20]}, so the list must end in as many "
                f"units, under a cross-entropy. Its output is {model.output_shape}, and the loss {loss}."
            )
        for batches, paths in ((train, flags.train), (valid, flags.validation)):
            if paths:
                _check_values(batches, " ".join(paths), (feature, flags.label), classes)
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


def _only_feature(flags: Network) -> str:
    names = [name for name in flags.features or () if name != flags.label]
    if not names:
        known = list(data.describe_tfrecords(flags.train, on_corrupt=flags.on_corrupt).index)
        if flags.label not in known:
            raise ValueError(f"--label {flags.label!r} is not among the features {known}.")
        names = [name for name in known if name != flags.label]
    if len(names) != 1:
        raise ValueError(f"A layer list has one input. Choose it from {names} with --feature.")
    return names[0]


def _records(paths: list[str], flags: Network, feature: str, label: str | None, **order: Any) -> Dataset:
    features = {name: (flags.features or {}).get(name) for name in (feature, label) if name is not None}
    return data.tfrecord_dataset(
        paths, label, features, flags.pad_value, flags.on_corrupt, batch_size=flags.batch_size, **order
    )


def _words(batches: Dataset, label: str) -> list[str]:
    """The different labels, sorted."""
    found = sorted({word for _, y in batches_of(batches) for word in y.ravel()})
    words = [word.decode(errors="replace") for word in found]
    if not all(word.isprintable() and "\ufffd" not in word for word in words):
        raise ValueError(f"The label {label!r} holds bytes that are not text. {_RAW}")
    if "" in words:
        raise ValueError(f"The label {label!r} is missing from some records.")
    return words


def _numbered(batches: Dataset, words: list[str]) -> Dataset:
    return batches.map(lambda x, y: (x, tf.argmax(tf.cast(y[..., None] == words, "int32"), axis=-1)))


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The feature {name!r} holds NaN or infinity, which a layer list cannot take. NaN also fills short and "
            "absent values, unless the run is trained with another fill, such as --pad_value 0."
        )
    return values


def _check_values(batches: Dataset, place: str, names: tuple[str, str], classes: int | None) -> None:
    labels = []
    for x, y in batches_of(batches):
        _finite(names[0], x)
        _finite(names[1], y)
        labels += [y.ravel()] if classes else []
    if classes:
        check_class_labels(np.concatenate(labels), classes, place)


def _defaults(flags: Network) -> Config:
    penalised = ("conv", "deconv", "dense") if flags.l2 else ()
    return flags.defaults | {kind: {"l2": flags.l2, **flags.defaults.get(kind, {})} for kind in penalised}


def _squashing(model: keras.Model) -> str | None:
    """The last activation, if it gives probabilities. Lists from TensorFlow 1 usually end in logits."""
    last = next(layer for layer in reversed(model.layers) if not isinstance(layer, _KEEP_VALUES))
    names = {keras.activations.softmax: "softmax", keras.activations.sigmoid: "sigmoid"}
    return "softmax" if isinstance(last, keras.layers.Softmax) else names.get(getattr(last, "activation", None))


def _has_one_per_output(y: Tensor, output: Shape) -> bool:
    return y.shape.is_compatible_with(output) or (output[-1] == 1 and y.shape.is_compatible_with(output[:-1]))


def _usual_loss(model: keras.Model, batches: Dataset) -> str:
    y, output = batches.element_spec[1], model.output_shape
    may_be_one_hot = y.shape.is_compatible_with(output) and output[-1] > 1 and _squashing(model) != "sigmoid"
    if may_be_one_hot and all(np.isin(y, [0, 1]).all() and (y.sum(-1) == 1).all() for _, y in batches_of(batches)):
        return ONE_HOT
    return "mse" if y.dtype.is_floating else BINARY if _has_one_per_output(y, output) else CLASSES


def _compile(model: keras.Model, flags: Network, name: str, y: Tensor) -> None:
    output = model.output_shape
    if not (y.shape.is_compatible_with(output[:-1]) if name == CLASSES else _has_one_per_output(y, output)):
        raise ValueError(f"The network's output, {output}, does not suit labels of shape {y.shape} under {name}.")
    logits, loss, metrics = not _squashing(model), name, []
    if name == CLASSES:
        loss, metrics = keras.losses.SparseCategoricalCrossentropy(logits), ["accuracy"]
    elif name == ONE_HOT:
        loss, metrics = keras.losses.CategoricalCrossentropy(logits), ["accuracy"]
    elif name == BINARY:
        loss = keras.losses.BinaryCrossentropy(logits)
        metrics = [keras.metrics.BinaryAccuracy("accuracy", threshold=1e-30 if logits else 0.5)]
    print(f"The loss is {name}{', on logits' if metrics and logits else ''}.")
    options = {"learning_rate": flags.learning_rate, "clipvalue": flags.clip_value, "global_clipnorm": flags.clip_norm}
    if flags.optimizer == "adam":
        optimizer = keras.optimizers.Adam(**options)
    else:
        optimizer = keras.optimizers.SGD(momentum=flags.momentum if flags.optimizer == "momentum" else 0.0, **options)
    model.compile(optimizer, loss, metrics=metrics)


def predict(model: keras.Model, flags: Network, request: Request) -> Iterator[pd.DataFrame]:
    feature, loss, words = request.facts["feature"], request.facts["loss"], request.facts.get("classes")
    # What training inferred from its files is not inferred again from these.
    flags = dataclasses.replace(flags, features={feature: request.facts.get("input"), **(flags.features or {})})
    for batch in _records(request.paths, flags, feature, None).as_numpy_iterator():
        outputs = model.predict_on_batch(_finite(feature, batch[feature]).astype(model.input.dtype))
        table = pd.DataFrame(outputs.reshape(len(outputs), -1)).add_prefix("output_")
        if loss in (CLASSES, ONE_HOT) and outputs.ndim == 2:
            best = outputs[:, : len(words) if words else None].argmax(axis=1)
            table.insert(0, "class", np.array(words)[best] if words else best)
        elif words and outputs.ndim == 2:
            table.insert(0, "class", np.where(outputs[:, 0] > (0.5 if _squashing(model) else 0), words[-1], words[0]))
        yield table
