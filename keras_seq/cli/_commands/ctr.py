"""`keras-seq ctr`."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import pandas as pd

from keras_seq import callbacks, data, models, optimizers
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.files import as_cell, written_aside
from keras_seq._core.types import Config, Dataset
from keras_seq.cli._run import Request, Run, digest
from keras_seq.cli._settings import Ctr
from keras_seq.data.tables._files import table_files

_FREE = ("train", "validation", "retrain_epochs")
_PATIENCE = 2
_RATES = {"lazy_adam": 0.003, "adam": 0.001, "adagrad": 0.05, "sgd": 0.05}


def run(flags: Ctr) -> None:
    files = table_files(flags.train)
    held_out = table_files(flags.validation) if flags.validation else []
    key = digest(files)
    with Run(flags, _FREE, key).held() as folder:
        saved = folder.path / "encoder.json"
        # Once the search has begun, ids must keep their meaning, even if the data changes.
        encoder = (
            data.FieldEncoder.load(saved)
            if folder.facts.get("tables")
            else data.FieldEncoder(flags.min_count, flags.num_bins, flags.categorical, flags.hash_buckets)
        )
        table = _encoded(folder, "train", files, key, flags, encoder)
        valid = None
        if held_out:
            later = _encoded(folder, "validation", held_out, digest(held_out), flags, encoder)
            valid = data.hdf5_dataset(later, batch_size=max(2048, flags.batch_size))
        encoder.save(saved)

        print("Searching.")
        search = _search(flags, encoder, folder, table, valid)
        _write_interactions(search.interactions(), folder.path / "interactions.csv")

        keras.utils.set_random_seed(flags.seed)  # A resumed search has drawn other numbers than an unbroken one.
        model = search.pruned()
        print(f"Retraining with {len(model.interactions())} of {len(search.interactions())} interactions.")
        model.compile(_optimizer(flags))
        train, options = _training(flags, table, flags.seed + 1)
        extra = [] if flags.decay_rate == 1 else [callbacks.LearningRateDecay(flags.decay_rate)]
        extra += [] if valid is None else [keras.callbacks.EarlyStopping("val_auc", patience=_PATIENCE, mode="max")]
        folder.fit(model, train, valid, flags.retrain_epochs, extra, "val_auc", **options)
        if valid is not None and (best := folder.path / "best.keras").exists():
            model = keras.saving.load_model(best)
        results = folder.finish(model, valid, **({"preprocessing": encoder.to_keras()} if is_backend() else {}))
        _judge(results, search, valid, folder.path)


def _search(flags: Ctr, encoder: data.FieldEncoder, folder: Run, table: Path, valid: Dataset | None) -> models.AutoFM:
    deep: Config = {"hidden_units": flags.hidden_units} if flags.model == "autodeepfm" else {}
    kind = models.AutoDeepFM if deep else models.AutoFM
    model = kind(encoder.field_sizes_, flags.embedding_dim, flags.order, l2=flags.l2, **deep)
    gates = optimizers.GRDA(flags.gate_learning_rate, 0.16 if flags.grda_c is None else flags.grda_c, flags.grda_mu)
    model.compile(_optimizer(flags), gate_optimizer=gates)
    extra = [callbacks.Sparsity(flags.sparsity if flags.grda_c is None else None)] if len(model.interactions()) else []
    if flags.decay_rate != 1 or flags.gate_decay_rate != 1:
        extra.append(callbacks.LearningRateDecay({"weights": flags.decay_rate, "gates": flags.gate_decay_rate}))
    train, options = _training(flags, table, flags.seed)
    folder.fit(model, train, valid, flags.search_epochs, extra, stage="search", **options)
    return model


def _optimizer(flags: Ctr) -> keras.Optimizer:
    rate = flags.learning_rate or _RATES[flags.optimizer]
    if flags.optimizer == "adam":
        return keras.optimizers.Adam(rate, epsilon=1e-8)  # As in the paper.
    kinds = {"lazy_adam": optimizers.LazyAdam, "adagrad": keras.optimizers.Adagrad, "sgd": keras.optimizers.SGD}
    return kinds[flags.optimizer](rate)


def _training(flags: Ctr, table: Path, seed: int) -> tuple[Dataset, Config]:
    """The batches, and the arguments of `fit` that go with them."""
    options: Config = {} if flags.positive_weight == 1 else {"class_weight": {0: 1.0, 1: flags.positive_weight}}
    if repeat := flags.epoch_share < 1:
        steps = len(data.hdf5_dataset(table, batch_size=flags.batch_size))
        options["steps_per_epoch"] = math.ceil(steps * flags.epoch_share - 1e-9)
    return data.hdf5_dataset(table, batch_size=flags.batch_size, shuffle=True, seed=seed, repeat=repeat), options


def _judge(results: dict[str, float], search: keras.Model, valid: Dataset | None, path: Path) -> None:
    """Says so if pruning has cost something, or if nothing could tell."""
    if valid is None:
        print("With no --validation, nothing has stopped the training, and the model may have overfitted.")
    elif results["auc"] < (before := search.evaluate(valid, verbose=0, return_dict=True)["auc"]):
        with written_aside(path / "search.keras") as partial:
            search.save(partial)
        print(
            f"The retrained model is worse than the search's: its AUC is {results['auc']:.4f} against {before:.4f}. "
            f"The search's model is in {path / 'search.keras'}. Use that, or try a lower --sparsity."
        )


def _encoded(folder: Run, name: str, files: list[Path], key: str, flags: Ctr, encoder: data.FieldEncoder) -> Path:
    """The table of `files`, encoded again only if they have changed."""
    path, keys = folder.path / f"{name}.h5", folder.facts.setdefault("tables", {})
    if keys.get(name) != key or not path.exists():
        data.encode_table(files, path, flags.label, encoder, flags.positive, drop=flags.drop, **flags.layout())
        keys[name] = key
    return path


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
