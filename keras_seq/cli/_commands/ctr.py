"""`keras-seq ctr`: searches for the interactions in click logs, prunes the others, and retrains."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd

from keras_seq import callbacks, data, models, optimizers
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.files import as_cell, written_aside
from keras_seq._core.types import Config, Dataset
from keras_seq.cli._run import BEST_MODEL_FILE, PredictionRequest, RunDirectory, digest
from keras_seq.cli._settings import CtrSettings
from keras_seq.data.hdf5 import EncodedTable
from keras_seq.data.tables._files import table_files
from keras_seq.models._base import click_optimizer

_FREE_FLAGS = ("train", "validation", "retrain_epochs")
_ENCODER_FILE = "encoder.json"
_PATIENCE = 2
# That of `lazy_adam` is only for stored runs that are not "regularised".
_DEFAULT_LEARNING_RATES = {"lazy_adam": 0.003, "adam": 0.001, "adagrad": 0.05, "sgd": 0.05}
_DEFAULT_GRDA_C = 0.16
_SCORING_BATCH_SIZE = 2048
_PREDICTION_BATCH_SIZE = 8192
_READ_BLOCK_ROWS = 1 << 16
# With no --validation. Fewer rows than the minimum would judge at random, and more than the maximum add nothing.
_HELD_OUT_SHARE = 0.1
_MIN_HELD_OUT_ROWS = 50
_MAX_HELD_OUT_ROWS = 100_000
# Keeps a product such as 100 * 0.07, which is just above 7 in floating point, from being rounded up.
_ROUNDING_TOLERANCE = 1e-9


class _EncodedData(NamedTuple):
    """What the search and the retraining run on.

    Attributes:
        table: The file of the encoded training table.
        validation: The batches to validate on, if there are any.
        row_weights: Only if rows of the table are held out: 0 for those, and for each other the weight of its label.
    """

    table: Path
    validation: Dataset | None = None
    row_weights: np.ndarray | None = None


def run(flags: CtrSettings) -> None:
    training_files = table_files(flags.train)
    validation_files = table_files(flags.validation) if flags.validation else []
    training_digest = digest(training_files)
    with RunDirectory(flags, _FREE_FLAGS, training_digest).locked() as directory:
        encoder = _encoder(flags, directory)
        table = _encode("train", training_files, training_digest, encoder, flags, directory)
        encoded = _with_validation(table, validation_files, encoder, flags, directory)
        encoder.save(directory.path / _ENCODER_FILE)

        searched = _search(encoder, encoded, flags, directory)
        _write_interactions(searched.interactions(), directory.path / "interactions.csv")
        retrained = _retrain(searched, encoded, flags, directory)
        model = _better_model(searched, retrained, encoded.validation)
        export_options = {"preprocessing": encoder.to_keras()} if is_backend() else {}
        directory.finish(model, encoded.validation, **export_options)


def predict(model: keras.Model, flags: CtrSettings, request: PredictionRequest) -> Iterator[pd.DataFrame]:
    encoder = data.FieldEncoder.load(Path(flags.run_dir, _ENCODER_FILE))
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "ids.h5")
        data.encode_table(request.paths, table, None, encoder, **flags.read_options())
        for ids in data.hdf5_dataset(table, batch_size=_PREDICTION_BATCH_SIZE).as_numpy_iterator():
            yield pd.DataFrame({"probability": model.predict_on_batch(ids)[:, 0]})


def _encoder(flags: CtrSettings, directory: RunDirectory) -> data.FieldEncoder:
    """A new encoder for a new run. Once the search has begun, ids must keep their meaning, even in other data."""
    has_begun = "tables" in directory.facts
    if has_begun:
        return data.FieldEncoder.load(directory.path / _ENCODER_FILE)
    # Stored runs that lack this fact began without the default penalty and without held-out rows, and go on so.
    directory.facts["regularised"] = True
    return data.FieldEncoder(flags.min_count, flags.num_bins, flags.categorical, flags.hash_buckets)


def _encode(
    name: str,
    files: list[Path],
    files_digest: str,
    encoder: data.FieldEncoder,
    flags: CtrSettings,
    directory: RunDirectory,
) -> Path:
    """Encodes `files` into the run's table of this name, unless it holds them already. Returns the table's path."""
    path = directory.path / f"{name}.h5"
    digests = directory.facts.setdefault("tables", {})
    if digests.get(name) == files_digest and path.exists():
        return path
    digests[name] = None
    directory.write_facts()  # So that a run that ends in between does not take the new table for the old.
    data.encode_table(files, path, flags.label, encoder, flags.positive, drop=flags.drop, **flags.read_options())
    digests[name] = files_digest
    return path


def _with_validation(
    table: Path, validation_files: list[Path], encoder: data.FieldEncoder, flags: CtrSettings, directory: RunDirectory
) -> _EncodedData:
    """The training table, with the `--validation` files to validate on, or else with some of its own rows."""
    if validation_files:
        path = _encode("validation", validation_files, digest(validation_files), encoder, flags, directory)
        validation = data.hdf5_dataset(path, batch_size=max(_SCORING_BATCH_SIZE, flags.batch_size))
        return _EncodedData(table, validation)
    if directory.facts.get("regularised"):
        return _hold_out_rows(table, flags)
    return _EncodedData(table)


def _hold_out_rows(path: Path, flags: CtrSettings) -> _EncodedData:
    """Holds out random rows of the table, if it has enough."""
    table = EncodedTable(path)
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS / table.size)
    is_held_out = np.random.RandomState(flags.seed).random_sample(table.size) < share
    held_out_rows, labels = _read_rows_and_all_labels(table, is_held_out)
    held_out_labels = labels[is_held_out]

    has_both_labels = len(np.unique(held_out_labels)) >= 2
    if len(held_out_labels) < _MIN_HELD_OUT_ROWS or not has_both_labels:
        print("With no --validation, and too few rows or clicks to hold any out, all are trained on.")
        return _EncodedData(path)
    print(f"With no --validation, {len(held_out_labels):,} of the {table.size:,} rows are held out.")
    row_weights = np.where(labels == 1, flags.positive_weight, 1).astype("float32")
    row_weights[is_held_out] = 0
    validation = data.array_dataset(held_out_rows, held_out_labels, batch_size=_SCORING_BATCH_SIZE)
    return _EncodedData(path, validation, row_weights)


def _read_rows_and_all_labels(table: EncodedTable, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wanted rows, and the label of every row. It reads in blocks, as the table may be larger than memory."""
    wanted_rows = []
    labels = []
    start = 0
    for block_rows, block_labels in table.read(None, 0, _READ_BLOCK_ROWS):
        end = start + len(block_rows)
        wanted_rows.append(block_rows[is_wanted[start:end]])
        labels.append(block_labels)
        start = end
    return np.concatenate(wanted_rows), np.concatenate(labels)


def _search(
    encoder: data.FieldEncoder, encoded: _EncodedData, flags: CtrSettings, directory: RunDirectory
) -> models.AutoFM:
    """Trains a model with all interactions, whose gates GRDA closes."""
    model = _new_model(encoder, flags)
    c = _DEFAULT_GRDA_C if flags.grda_c is None else flags.grda_c
    gate_optimizer = optimizers.GRDA(flags.gate_learning_rate, c, flags.grda_mu)
    model.compile(_optimizer(flags, directory), gate_optimizer=gate_optimizer)
    retraining_has_begun = directory.has_checkpoint()
    if retraining_has_begun:  # The search is then over, and only the retraining takes up other data.
        directory.checkpoint(stage="search").restore(model)
        return model

    own_callbacks: list[keras.callbacks.Callback] = []
    if len(model.interactions()):
        target = flags.sparsity if flags.grda_c is None else None
        own_callbacks.append(callbacks.Sparsity(target))
    if flags.decay_rate != 1 or flags.gate_decay_rate != 1:
        own_callbacks.append(callbacks.LearningRateDecay({"weights": flags.decay_rate, "gates": flags.gate_decay_rate}))
    print("Searching.")
    train = _training_batches(encoded, flags, flags.seed)
    options = _fit_options(encoded, flags)
    directory.fit(model, train, encoded.validation, flags.search_epochs, own_callbacks, stage="search", **options)
    return model


def _new_model(encoder: data.FieldEncoder, flags: CtrSettings) -> models.AutoFM:
    arguments = (encoder.fields_, flags.embedding_dim, flags.order)
    if flags.model == "autodeepfm":
        return models.AutoDeepFM(*arguments, l2=flags.l2, hidden_units=flags.hidden_units)
    return models.AutoFM(*arguments, l2=flags.l2)


def _retrain(
    searched: models.AutoFM, encoded: _EncodedData, flags: CtrSettings, directory: RunDirectory
) -> models.AutoFM:
    """Trains a new model with only the kept interactions, and returns it as it was after its best epoch."""
    keras.utils.set_random_seed(flags.seed)  # A resumed search has drawn other numbers than an unbroken one.
    model = searched.pruned()
    print(f"Retraining with {len(model.interactions())} of {len(searched.interactions())} interactions.")
    model.compile(_optimizer(flags, directory))

    own_callbacks: list[keras.callbacks.Callback] = []
    if flags.decay_rate != 1:
        own_callbacks.append(callbacks.LearningRateDecay(flags.decay_rate))
    if encoded.validation is not None:
        own_callbacks.append(keras.callbacks.EarlyStopping("val_auc", patience=_PATIENCE, mode="max"))
    train = _training_batches(encoded, flags, flags.seed + 1)
    options = _fit_options(encoded, flags)
    directory.fit(model, train, encoded.validation, flags.retrain_epochs, own_callbacks, "val_auc", **options)

    best = directory.path / BEST_MODEL_FILE
    if encoded.validation is not None and best.exists():
        return keras.saving.load_model(best)
    return model


def _better_model(searched: models.AutoFM, retrained: models.AutoFM, validation: Dataset | None) -> models.AutoFM:
    """The model with the higher held-out AUC. In a tie it is the retrained one, which is smaller."""
    if validation is None:
        return retrained
    searched_auc = searched.evaluate(validation, verbose=0, return_dict=True)["auc"]
    retrained_auc = retrained.evaluate(validation, verbose=0, return_dict=True)["auc"]
    if searched_auc > retrained_auc:
        print(
            f"The search's model is kept: its held-out AUC is {searched_auc:.4f}, and the retrained one's "
            f"{retrained_auc:.4f}."
        )
        return searched
    return retrained


def _optimizer(flags: CtrSettings, directory: RunDirectory) -> keras.Optimizer:
    """The optimizer of all weights but the gates."""
    if flags.optimizer == "lazy_adam" and directory.facts.get("regularised"):
        return click_optimizer.default_optimizer(flags.learning_rate or click_optimizer.LEARNING_RATE)
    learning_rate = flags.learning_rate or _DEFAULT_LEARNING_RATES[flags.optimizer]
    if flags.optimizer == "adam":
        return keras.optimizers.Adam(learning_rate, epsilon=1e-8)  # As in the paper.
    classes = {"lazy_adam": optimizers.LazyAdam, "adagrad": keras.optimizers.Adagrad, "sgd": keras.optimizers.SGD}
    return classes[flags.optimizer](learning_rate)


def _training_batches(encoded: _EncodedData, flags: CtrSettings, seed: int) -> Dataset:
    return data.hdf5_dataset(
        encoded.table,
        sample_weight=encoded.row_weights,
        batch_size=flags.batch_size,
        shuffle=True,
        seed=seed,
        repeat=flags.epoch_share < 1,
    )


def _fit_options(encoded: _EncodedData, flags: CtrSettings) -> Config:
    """The arguments of `fit` for `--positive_weight` and `--epoch_share`."""
    options: Config = {}
    if flags.positive_weight != 1 and encoded.row_weights is None:  # Row weights include it already.
        options["class_weight"] = {0: 1.0, 1: flags.positive_weight}
    if flags.epoch_share < 1:
        steps_per_pass = len(data.hdf5_dataset(encoded.table, batch_size=flags.batch_size))
        options["steps_per_epoch"] = math.ceil(steps_per_pass * flags.epoch_share - _ROUNDING_TOLERANCE)
    return options


def _write_interactions(table: pd.DataFrame, path: Path) -> None:
    table["fields"] = [as_cell(" x ".join(fields)) for fields in table["fields"]]
    with written_aside(path) as partial:
        table.to_csv(partial, index=False)
