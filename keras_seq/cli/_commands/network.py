"""`keras-seq network`: trains a network from a JSON layer list on TFRecords."""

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
from keras_seq._core.types import Config, Dataset, Logs, Tensor
from keras_seq.cli import _network_losses
from keras_seq.cli._run import PredictionRequest, RunDirectory, digest
from keras_seq.cli._settings import CATEGORICAL, SPARSE_CATEGORICAL, NetworkSettings
from keras_seq.data.tfrecords._folders import shards_in
from keras_seq.models._base.inputs import batches_of

_FREE_FLAGS = ("spec", "train", "validation", "epochs", "validate_every", "on_corrupt")
_RAW_BYTES_ADVICE = "If they are an array's raw bytes, give its dtype and shape in --features."
_TYPES_WITH_L2 = ("conv", "deconv", "dense")
_MAX_SHOWN_CLASSES = 20


def run(flags: NetworkSettings) -> None:
    feature = flags.feature or _only_feature(flags)
    train = _read_records(flags.train, flags, feature, flags.label, shuffle=True, seed=flags.seed)
    valid = None
    if flags.validation:
        valid = _read_records(flags.validation, flags, feature, flags.label)
    input_spec = train.element_spec[0]
    if input_spec.dtype.name == "string":
        raise ValueError(f"The feature {feature!r} holds bytes, and a network needs numbers. {_RAW_BYTES_ADVICE}")
    input_shape = list(input_spec.shape[1:])

    with RunDirectory(flags, _FREE_FLAGS, digest(shards_in(flags.train).files)).locked() as directory:
        facts = directory.facts
        _require_same_layer_list(flags.spec, facts)
        facts.update(feature=feature, input=[input_spec.dtype.name, input_shape])
        has_text_labels = train.element_spec[1].dtype.name == "string"
        if has_text_labels:
            train, valid = _number_the_labels(train, valid, flags.label, facts)

        model = models.sequential(flags.spec, input_shape, _layer_defaults(flags), flags.variables)
        loss_name = flags.loss or facts.get("loss") or _network_losses.default_loss(model, train)
        facts["loss"] = loss_name
        _network_losses.compile_with_loss(model, _optimizer(flags), loss_name, label_spec=train.element_spec[1])

        num_classes = _network_losses.number_of_classes(model, loss_name)
        _check_units_suffice(model, num_classes, flags.label, facts)
        _check_values(train, flags.train, feature, flags.label, num_classes)
        if flags.validation:
            _check_values(valid, flags.validation, feature, flags.label, num_classes)

        directory.fit(model, train, valid, flags.epochs, _own_callbacks(flags, valid), monitor="val_loss")
        directory.finish(model, valid)


def predict(model: keras.Model, flags: NetworkSettings, request: PredictionRequest) -> Iterator[pd.DataFrame]:
    feature = request.facts["feature"]
    # The dtype and shape that training inferred from its files are not inferred again from these.
    features = {feature: request.facts.get("input"), **(flags.features or {})}
    flags = dataclasses.replace(flags, features=features)
    for batch in _read_records(request.paths, flags, feature, label=None).as_numpy_iterator():
        x = batch[feature]
        _check_finite(feature, x)
        outputs = model.predict_on_batch(x.astype(model.input.dtype))
        table = pd.DataFrame(outputs.reshape(len(outputs), -1)).add_prefix("output_")
        predicted_classes = _predicted_classes(model, outputs, request.facts)
        if predicted_classes is not None:
            table.insert(0, "class", predicted_classes)
        yield table


def _predicted_classes(model: keras.Model, outputs: np.ndarray, facts: Config) -> np.ndarray | None:
    """Each example's class, for a classifier of several classes or of text labels. Otherwise None."""
    if outputs.ndim != 2:
        return None
    names = facts.get("classes")
    has_unit_for_each_class = facts["loss"] in (SPARSE_CATEGORICAL, CATEGORICAL)
    if not names:
        return outputs.argmax(axis=1) if has_unit_for_each_class else None
    if has_unit_for_each_class:
        class_numbers = outputs[:, : len(names)].argmax(axis=1)  # The list may end in more units than there are names.
        return np.array(names)[class_numbers]
    threshold = 0 if _network_losses.outputs_logits(model) else 0.5
    return np.where(outputs[:, 0] > threshold, names[-1], names[0])


# Stored checkpoints know this callback by the name of its class.
class _ShownValidate(callbacks.Validate):
    """A `Validate` that also prints each result."""

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        validations_before = len(self.history.get("step", ()))
        super().on_train_batch_end(batch, logs)
        has_validated = len(self.history.get("step", ())) > validations_before
        if has_validated:
            latest = {name: values[-1] for name, values in self.history.items()}
            step = latest.pop("step")
            scores = ", ".join(f"{name} {value:.4g}" for name, value in latest.items())
            print(f"\nStep {step}: {scores}", flush=True)


def _own_callbacks(flags: NetworkSettings, valid: Dataset | None) -> list[keras.callbacks.Callback]:
    batch_size = flags.batch_size if flags.decay_examples else None
    decay = callbacks.LearningRateDecay(flags.decay_rate, every_examples=flags.decay_examples, batch_size=batch_size)
    if flags.validate_every:
        return [decay, _ShownValidate(valid, flags.validate_every)]
    return [decay]


def _optimizer(flags: NetworkSettings) -> keras.Optimizer:
    options = {"learning_rate": flags.learning_rate, "clipvalue": flags.clip_value, "global_clipnorm": flags.clip_norm}
    if flags.optimizer == "adam":
        return keras.optimizers.Adam(**options)
    momentum = flags.momentum if flags.optimizer == "momentum" else 0.0
    return keras.optimizers.SGD(momentum=momentum, **options)


def _layer_defaults(flags: NetworkSettings) -> Config:
    """`--defaults`, with `--l2` for each type that takes it and has none there."""
    defaults = dict(flags.defaults)
    if flags.l2:
        for kind in _TYPES_WITH_L2:
            defaults[kind] = {"l2": flags.l2, **defaults.get(kind, {})}
    return defaults


def _require_same_layer_list(path: str, facts: Config) -> None:
    list_digest = digest([existing_file(path)])
    first_digest = facts.setdefault("spec", list_digest)
    if list_digest != first_digest:
        raise ValueError(f"{path} has changed since the run began. Choose another --run_dir.")


def _only_feature(flags: NetworkSettings) -> str:
    """The one feature besides the label: in `--features` if that names any, and else in the training files."""
    candidates = [name for name in flags.features or () if name != flags.label]
    if not candidates:
        in_files = list(data.describe_tfrecords(flags.train, on_corrupt=flags.on_corrupt).index)
        if flags.label not in in_files:
            raise ValueError(f"--label {flags.label!r} is not among the features {in_files}.")
        candidates = [name for name in in_files if name != flags.label]
    if len(candidates) != 1:
        raise ValueError(f"A layer list has one input. Choose it from {candidates} with --feature.")
    return candidates[0]


def _read_records(paths: list[str], flags: NetworkSettings, feature: str, label: str | None, **order: Any) -> Dataset:
    """Batches of the feature and the label. `order` holds the loader's `shuffle` and `seed`."""
    declared = flags.features or {}
    features = {name: declared.get(name) for name in (feature, label) if name is not None}
    return data.tfrecord_dataset(
        paths, label, features, flags.pad_value, flags.on_corrupt, batch_size=flags.batch_size, **order
    )


def _number_the_labels(
    train: Dataset, valid: Dataset | None, label: str, facts: Config
) -> tuple[Dataset, Dataset | None]:
    """Replaces text labels by class numbers. A run keeps the classes of its first training data, in `facts`."""
    found = _distinct_labels(train, label)
    classes = facts.setdefault("classes", found)
    unknown = set(found) - set(classes)
    if valid is not None:
        unknown |= set(_distinct_labels(valid, label)) - set(classes)
    if unknown:
        raise ValueError(f"The label {min(unknown)!r} is not one of the run's classes, {classes[:_MAX_SHOWN_CLASSES]}.")

    def with_class_numbers(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        one_hot = tf.cast(y[..., None] == classes, "int32")
        return x, tf.argmax(one_hot, axis=-1)

    if valid is not None:
        valid = valid.map(with_class_numbers)
    return train.map(with_class_numbers), valid


def _distinct_labels(batches: Dataset, label: str) -> list[str]:
    """The different text labels, sorted."""
    encoded = {value for _, y in batches_of(batches) for value in y.ravel()}
    names = [value.decode(errors="replace") for value in sorted(encoded)]
    are_text = all(name.isprintable() and "\N{REPLACEMENT CHARACTER}" not in name for name in names)
    if not are_text:
        raise ValueError(f"The label {label!r} holds bytes that are not text. {_RAW_BYTES_ADVICE}")
    if "" in names:
        raise ValueError(f"The label {label!r} is missing from some records.")
    return names


def _check_units_suffice(model: keras.Model, num_classes: int | None, label: str, facts: Config) -> None:
    """Raises if there are more text labels than the `num_classes` that the model can tell apart."""
    names = facts.get("classes", ())
    if len(names) > (num_classes or 0):
        raise ValueError(
            f"The label {label!r} has {len(names)} classes, {names[:_MAX_SHOWN_CLASSES]}, so the list must end in as "
            f"many units, under a cross-entropy. Its output is {model.output_shape}, and the loss {facts['loss']}."
        )


def _check_values(batches: Dataset, paths: list[str], feature: str, label: str, num_classes: int | None) -> None:
    """Reads all batches, and raises at a value that is not finite, or at a label that is no class number."""
    labels = []
    for x, y in batches_of(batches):
        _check_finite(feature, x)
        _check_finite(label, y)
        if num_classes:
            labels.append(y.ravel())
    if num_classes:
        check_class_labels(np.concatenate(labels), num_classes, " ".join(paths))


def _check_finite(name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            f"The feature {name!r} holds NaN or infinity, which a layer list cannot take. NaN also fills short and "
            "absent values, unless the run is trained with another fill, such as --pad_value 0."
        )
