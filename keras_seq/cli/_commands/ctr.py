"""`keras-seq ctr`."""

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
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._settings import Ctr
from keras_seq.data.hdf5 import EncodedTable
from keras_seq.data.tables._files import table_files
from keras_seq.models._base import click_optimizer

_FREE = ("train", "validation", "retrain_epochs")
_PATIENCE = 2
_RATES = {"lazy_adam": 0.003, "adam": 0.001, "adagrad": 0.05, "sgd": 0.05}
_GRDA_C = 0.16
_SCORING_BATCH = 2048
# With no --validation. Fewer rows than the least would judge at random, and more than the most add nothing.
_HELD_OUT_SHARE = 0.1
_FEWEST_HELD_OUT = 50
_MOST_HELD_OUT = 100_000
_BLOCK_ROWS = 1 << 16


class _Data(NamedTuple):
    table: Path
    #: For each row of the table, where some are held out: 0 for those, and otherwise the weight of its label.
    weights: np.ndarray | None
    validation: Dataset | None


def run(flags: Ctr) -> None:
    files = table_files(flags.train)
    validation_files = table_files(flags.validation) if flags.validation else []
    key = digest(files)
    with Run(flags, _FREE, key).held() as folder:
        saved = folder.path / "encoder.json"
        if "tables" in folder.facts:  # Once the search has begun, ids must keep their meaning, even in other data.
            encoder = data.FieldEncoder.load(saved)
        else:
            encoder = data.FieldEncoder(flags.min_count, flags.num_bins, flags.categorical, flags.hash_buckets)
            folder.facts["regularised"] = True  # A run that began without the penalty and held-out rows goes on so.
        given = _Data(_encoded(folder, "train", files, key, flags, encoder), None, None)
        if validation_files:
            table = _encoded(folder, "validation", validation_files, digest(validation_files), flags, encoder)
            batches = data.hdf5_dataset(table, batch_size=max(_SCORING_BATCH, flags.batch_size))
            given = given._replace(validation=batches)
        elif folder.facts.get("regularised"):
            given = _with_rows_held_out(given.table, flags)
        encoder.save(saved)

        search = _searched(flags, encoder, folder, given)
        _write_interactions(search.interactions(), folder.path / "interactions.csv")
        model = _better(search, _retrained(flags, search, folder, given), given.validation)
        export_options = {"preprocessing": encoder.to_keras()} if is_backend() else {}
        folder.finish(model, given.validation, **export_options)


def _encoded(folder: Run, name: str, files: list[Path], key: str, flags: Ctr, encoder: data.FieldEncoder) -> Path:
    """The table of `files`, encoded again only if they have changed."""
    path = folder.path / f"{name}.h5"
    keys = folder.facts.setdefault("tables", {})
    if keys.get(name) == key and path.exists():
        return path
    keys[name] = None
    folder.write_facts()  # So that a run that ends in between does not take the new table for the old.
    data.encode_table(files, path, flags.label, encoder, flags.positive, drop=flags.drop, **flags.layout())
    keys[name] = key
    return path


def _with_rows_held_out(path: Path, flags: Ctr) -> _Data:
    """Holds out random rows of the table, if it has enough."""
    table = EncodedTable(path)
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / table.size)
    is_held_out = np.random.RandomState(flags.seed).random_sample(table.size) < share
    held_rows = []
    labels = []
    for number, (rows, block_labels) in enumerate(table.read(None, 0, _BLOCK_ROWS)):
        held_rows.append(rows[is_held_out[number * _BLOCK_ROWS :][:_BLOCK_ROWS]])
        labels.append(block_labels)
    y = np.concatenate(labels)
    held_labels = y[is_held_out]
    if len(held_labels) < _FEWEST_HELD_OUT or len(np.unique(held_labels)) < 2:
        print("With no --validation, and too few rows or clicks to hold any out, all are trained on.")
        return _Data(path, None, None)
    print(f"With no --validation, {len(held_labels):,} of the {table.size:,} rows are held out.")
    weights = np.where(y == 1, flags.positive_weight, 1).astype("float32") * ~is_held_out
    validation = data.array_dataset(np.concatenate(held_rows), held_labels, batch_size=_SCORING_BATCH)
    return _Data(path, weights, validation)


def _searched(flags: Ctr, encoder: data.FieldEncoder, folder: Run, given: _Data) -> models.AutoFM:
    arguments = (encoder.fields_, flags.embedding_dim, flags.order)
    if flags.model == "autodeepfm":
        model: models.AutoFM = models.AutoDeepFM(*arguments, l2=flags.l2, hidden_units=flags.hidden_units)
    else:
        model = models.AutoFM(*arguments, l2=flags.l2)
    steers_sparsity = flags.grda_c is None
    c = _GRDA_C if flags.grda_c is None else flags.grda_c
    gates = optimizers.GRDA(flags.gate_learning_rate, c, flags.grda_mu)
    model.compile(_optimizer(flags, folder), gate_optimizer=gates)
    if any(folder.path.glob("checkpoint-*.npz")):  # The retraining has begun, and only it takes up other data.
        folder.checkpoint(stage="search").restore(model)
        return model
    extra: list[keras.callbacks.Callback] = []
    if len(model.interactions()):
        extra.append(callbacks.Sparsity(flags.sparsity if steers_sparsity else None))
    if flags.decay_rate != 1 or flags.gate_decay_rate != 1:
        extra.append(callbacks.LearningRateDecay({"weights": flags.decay_rate, "gates": flags.gate_decay_rate}))
    print("Searching.")
    train, options = _training(flags, given, flags.seed)
    folder.fit(model, train, given.validation, flags.search_epochs, extra, stage="search", **options)
    return model


def _retrained(flags: Ctr, search: models.AutoFM, folder: Run, given: _Data) -> models.AutoFM:
    """The pruned model, as it was after its best epoch."""
    keras.utils.set_random_seed(flags.seed)  # A resumed search has drawn other numbers than an unbroken one.
    model = search.pruned()
    print(f"Retraining with {len(model.interactions())} of {len(search.interactions())} interactions.")
    model.compile(_optimizer(flags, folder))
    extra: list[keras.callbacks.Callback] = []
    if flags.decay_rate != 1:
        extra.append(callbacks.LearningRateDecay(flags.decay_rate))
    if given.validation is not None:
        extra.append(keras.callbacks.EarlyStopping("val_auc", patience=_PATIENCE, mode="max"))
    train, options = _training(flags, given, flags.seed + 1)
    folder.fit(model, train, given.validation, flags.retrain_epochs, extra, "val_auc", **options)
    best = folder.path / "best.keras"
    if given.validation is not None and best.exists():
        return keras.saving.load_model(best)
    return model


def _better(search: models.AutoFM, retrained: models.AutoFM, validation: Dataset | None) -> models.AutoFM:
    """The model with the higher held-out AUC. In a tie it is the retrained one, which is smaller."""
    if validation is None:
        return retrained
    before, after = (model.evaluate(validation, verbose=0, return_dict=True)["auc"] for model in (search, retrained))
    if before > after:
        print(f"The search's model is kept: its held-out AUC is {before:.4f}, and the retrained one's {after:.4f}.")
        return search
    return retrained


def _optimizer(flags: Ctr, folder: Run) -> keras.Optimizer:
    if flags.optimizer == "lazy_adam" and folder.facts.get("regularised"):
        return click_optimizer.default_optimizer(flags.learning_rate or click_optimizer.LEARNING_RATE)
    rate = flags.learning_rate or _RATES[flags.optimizer]
    if flags.optimizer == "adam":
        return keras.optimizers.Adam(rate, epsilon=1e-8)  # As in the paper.
    kinds = {"lazy_adam": optimizers.LazyAdam, "adagrad": keras.optimizers.Adagrad, "sgd": keras.optimizers.SGD}
    return kinds[flags.optimizer](rate)


def _training(flags: Ctr, given: _Data, seed: int) -> tuple[Dataset, Config]:
    """The batches, and the arguments of `fit` that go with them."""
    options: Config = {}
    if flags.positive_weight != 1 and given.weights is None:
        options["class_weight"] = {0: 1.0, 1: flags.positive_weight}
    repeat = flags.epoch_share < 1
    if repeat:
        steps = len(data.hdf5_dataset(given.table, batch_size=flags.batch_size))
        options["steps_per_epoch"] = math.ceil(steps * flags.epoch_share - 1e-9)
    batches = data.hdf5_dataset(
        given.table, sample_weight=given.weights, batch_size=flags.batch_size, shuffle=True, seed=seed, repeat=repeat
    )
    return batches, options


def _write_interactions(table: pd.DataFrame, path: Path) -> None:
    table["fields"] = [as_cell(" x ".join(fields)) for fields in table["fields"]]
    with written_aside(path) as partial:
        table.to_csv(partial, index=False)


def predict(model: keras.Model, flags: Ctr, request: Request) -> Iterator[pd.DataFrame]:
    encoder = data.FieldEncoder.load(Path(flags.run_dir, "encoder.json"))
    with tempfile.TemporaryDirectory() as scratch:
        data.encode_table(request.paths, Path(scratch, "ids.h5"), None, encoder, **flags.layout())
        for ids in data.hdf5_dataset(Path(scratch, "ids.h5"), batch_size=8192).as_numpy_iterator():
            yield pd.DataFrame({"probability": model.predict_on_batch(ids)[:, 0]})
