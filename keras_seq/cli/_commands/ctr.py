"""Search for the interactions in click logs, prune the others, and retrain."""

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import pandas as pd

from keras_seq import callbacks, data, models
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core.files import as_cell, written_aside
from keras_seq._core.types import Dataset
from keras_seq.cli import _flags
from keras_seq.cli._flags import flag
from keras_seq.cli._run import Request, Run, digest
from keras_seq.data.tables._files import table_files

_FREE = ("train", "validation", "retrain_epochs")
_PATIENCE = 2
_MODELS = {"autofm": models.AutoFM, "autodeepfm": models.AutoDeepFM}
_TEXT_OPTIONS = ("names", "sep", "skip_rows", "decimal", "encoding")


@dataclasses.dataclass(frozen=True)
class Settings(_flags.RunSettings):
    train: list[str] = _flags.positional("CSV, TSV (also gzip) or Parquet files", nargs="+")
    validation: list[str] | None = flag(str, None, "files of the same kind, on which the retraining stops", nargs="+")
    label: str = flag(str, None, "the label's column", required=True)
    positive: str | None = flag(str, None, "the label that counts as 1, if the labels are not 0 and 1")
    names: list[str] | None = flag(str, None, "the columns of files that have no header", nargs="+")
    drop: list[str] = flag(str, [], "columns to leave out", nargs="+")
    sep: str | None = flag(_flags.separator, None, "the separator, or tab")
    skip_rows: int = flag(_flags.whole, 0, "lines above the header")
    decimal: str = flag(str, ".", "the decimal mark", choices=[".", ","], metavar="MARK")
    encoding: str = flag(str, "utf-8", "of text files")
    categorical: list[str] = flag(str, [], "columns of numbers that are codes", nargs="+")
    min_count: int = flag(_flags.count, 5, "rarer values share one id")
    num_bins: int = flag(_flags.count, 20, "for a numeric column")
    hash_buckets: int | None = flag(_flags.count, None, "hash a column that has more values than this")
    model: str = flag(str.lower, "autofm", "the kind of model", choices=list(_MODELS))
    order: int = flag(int, 2, "3 searches triples too", choices=[2, 3])
    embedding_dim: int = flag(_flags.count, 8, "length of a value's vector")
    l2: float = flag(_flags.amount, 0.0, "penalty on the vectors")
    sparsity: float = flag(_flags.share, 0.7, "the share of the interactions to prune")
    search_epochs: int = flag(_flags.count, 5, "passes of the search")
    retrain_epochs: int = flag(_flags.count, 5, "most passes of the retraining")
    run_dir: str = _flags.run_dir("runs/ctr")
    batch_size: int = _flags.batch_size(256)


def run(flags: Settings) -> None:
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
        train = data.hdf5_dataset(table, batch_size=flags.batch_size, shuffle=True, seed=flags.seed)
        valid = None
        if held_out:
            later = _encoded(folder, "validation", held_out, digest(held_out), flags, encoder)
            valid = data.hdf5_dataset(later, batch_size=max(2048, flags.batch_size))
        encoder.save(saved)

        print("Searching.")
        search = _MODELS[flags.model](encoder.field_sizes_, flags.embedding_dim, flags.order, l2=flags.l2)
        search.compile()
        extra = [callbacks.Sparsity(flags.sparsity)] if len(search.interactions()) else []
        folder.fit(search, train, valid, flags.search_epochs, extra, stage="search")
        _write_interactions(search.interactions(), folder.path / "interactions.csv")

        keras.utils.set_random_seed(flags.seed)  # A resumed search has drawn other numbers than an unbroken one.
        model = search.pruned()
        print(f"Retraining with {len(model.interactions())} of {len(search.interactions())} interactions.")
        model.compile()
        train = data.hdf5_dataset(table, batch_size=flags.batch_size, shuffle=True, seed=flags.seed + 1)
        stop = keras.callbacks.EarlyStopping("val_auc", patience=_PATIENCE, mode="max")
        folder.fit(model, train, valid, flags.retrain_epochs, [] if valid is None else [stop], "val_auc")
        if valid is not None and (best := folder.path / "best.keras").exists():
            model = keras.saving.load_model(best)
        results = folder.finish(model, valid, **({"preprocessing": encoder.to_keras()} if is_backend() else {}))
        _judge(results, search, valid, folder.path)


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


def _encoded(folder: Run, name: str, files: list[Path], key: str, flags: Settings, encoder: data.FieldEncoder) -> Path:
    """The table of `files`, encoded again only if they have changed."""
    path, keys = folder.path / f"{name}.h5", folder.facts.setdefault("tables", {})
    if keys.get(name) != key or not path.exists():
        options = {option: getattr(flags, option) for option in _TEXT_OPTIONS}
        data.encode_table(files, path, flags.label, encoder, flags.positive, drop=flags.drop, **options)
        keys[name] = key
    return path


def _write_interactions(table: pd.DataFrame, path: Path) -> None:
    table["fields"] = [as_cell(" x ".join(fields)) for fields in table["fields"]]
    with written_aside(path) as partial:
        table.to_csv(partial, index=False)


def predict(model: keras.Model, flags: Settings, request: Request) -> Iterator[pd.DataFrame]:
    encoder = data.FieldEncoder.load(Path(flags.run_dir, "encoder.json"))
    options = {option: getattr(flags, option) for option in _TEXT_OPTIONS}
    options["names"] = request.names or flags.names
    with tempfile.TemporaryDirectory() as scratch:
        data.encode_table(request.paths, Path(scratch, "ids.h5"), None, encoder, **options)
        for ids in data.hdf5_dataset(Path(scratch, "ids.h5"), batch_size=8192).as_numpy_iterator():
            yield pd.DataFrame({"probability": model.predict_on_batch(ids)[:, 0]})
