"""Search for the interactions in click logs, prune the others, and retrain."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from keras_seq import _files, callbacks, data, models
from keras_seq.cli import _flags
from keras_seq.cli._run import Run, digest

_FREE = ("train", "validation", "retrain_epochs")
_MODELS = {"autofm": models.AutoFM, "autodeepfm": models.AutoDeepFM}
_TEXT_OPTIONS = ("names", "sep", "skip_rows", "decimal", "encoding")


def add_flags(parser: _flags.Parser) -> None:
    parser.add_argument("train", nargs="+", help="CSV, TSV (also gzip) or Parquet files")
    parser.flag("validation", str, None, "files of the same kind", nargs="+")
    parser.flag("label", str, None, "the label's column", required=True)
    parser.flag("positive", str, None, "the label that counts as 1, if the labels are not 0 and 1")
    parser.flag("names", str, None, "the columns of files that have no header", nargs="+")
    parser.flag("drop", str, [], "columns to leave out", nargs="+")
    parser.flag("sep", lambda text: "\t" if text in ("\\t", "tab") else text, None, "the separator, or tab")
    parser.flag("skip_rows", _flags.whole, 0, "lines above the header")
    parser.flag("decimal", str, ".", "the decimal mark", choices=[".", ","], metavar="MARK")
    parser.flag("encoding", str, "utf-8", "of text files")
    parser.flag("categorical", str, [], "columns of numbers that are codes", nargs="+")
    parser.flag("min_count", _flags.count, 5, "rarer values share one id")
    parser.flag("num_bins", _flags.count, 20, "for a numeric column")
    parser.flag("hash_buckets", _flags.count, None, "hash a column that has more values than this")
    parser.flag("model", str.lower, "autofm", "the kind of model", choices=list(_MODELS))
    parser.flag("order", int, 2, "3 searches triples too", choices=[2, 3])
    parser.flag("embedding_dim", _flags.count, 8, "length of a value's vector")
    parser.flag("l2", _flags.amount, 0.0, "penalty on the vectors")
    parser.flag("sparsity", _flags.share, 0.7, "the share of the interactions to prune")
    parser.flag("search_epochs", _flags.count, 5, "passes of the search")
    parser.flag("retrain_epochs", _flags.count, 5, "passes of the retraining")
    _flags.add_run_flags(parser, "runs/ctr", batch_size=256)


def run(flags: argparse.Namespace) -> None:
    files = _files.find_files(flags.train)
    held_out = _files.find_files(flags.validation) if flags.validation else []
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
            table = _encoded(folder, "validation", held_out, digest(held_out), flags, encoder)
            valid = data.hdf5_dataset(table, batch_size=max(2048, flags.batch_size))
        encoder.save(saved)
        monitor = None if valid is None else "val_auc"

        print("Searching.")
        search = _MODELS[flags.model](encoder.field_sizes_, flags.embedding_dim, flags.order, l2=flags.l2)
        search.compile()
        extra = [callbacks.Sparsity(flags.sparsity)] if len(search.interactions()) else []
        folder.fit(search, train, extra, None, "search", validation_data=valid, epochs=flags.search_epochs)
        _write_interactions(search.interactions(), folder.path / "interactions.csv")

        keras.utils.set_random_seed(flags.seed)  # A resumed search has drawn other numbers than an unbroken one.
        model = search.pruned()
        print(f"Retraining with {len(model.interactions())} of {len(search.interactions())} interactions.")
        model.compile()
        train = data.hdf5_dataset(
            folder.path / "train.h5", batch_size=flags.batch_size, shuffle=True, seed=flags.seed + 1
        )
        folder.fit(model, train, [], monitor, validation_data=valid, epochs=flags.retrain_epochs)
        serves_text = keras.backend.backend() == "tensorflow"
        folder.finish(model, valid, **({"preprocessing": encoder.to_keras()} if serves_text else {}))


def _encoded(
    folder: Run, name: str, files: list[Path], key: str, flags: argparse.Namespace, encoder: data.FieldEncoder
) -> Path:
    """The table of `files`, encoded again only if they have changed."""
    path, keys = folder.path / f"{name}.h5", folder.facts.setdefault("tables", {})
    if keys.get(name) != key or not path.exists():
        options = {option: getattr(flags, option) for option in _TEXT_OPTIONS}
        data.encode_table(files, path, flags.label, encoder, flags.positive, drop=flags.drop, **options)
        keys[name] = key
    return path


def _write_interactions(table: pd.DataFrame, path: Path) -> None:
    table["fields"] = [_files.as_cell(" x ".join(fields)) for fields in table["fields"]]
    with _files.written_aside(path) as partial:
        table.to_csv(partial, index=False)


def predict(model: Any, flags: argparse.Namespace, facts: dict[str, Any], paths: list[str]) -> Iterator[pd.DataFrame]:
    encoder = data.FieldEncoder.load(Path(flags.run_dir, "encoder.json"))
    options = {option: getattr(flags, option) for option in _TEXT_OPTIONS}
    with tempfile.TemporaryDirectory() as scratch:
        data.encode_table(paths, Path(scratch, "ids.h5"), None, encoder, **options)
        for ids in data.hdf5_dataset(Path(scratch, "ids.h5"), batch_size=8192).as_numpy_iterator():
            yield pd.DataFrame({"probability": model.predict_on_batch(ids)[:, 0]})
