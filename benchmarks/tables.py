"""Click logs: encoding against pandas with scikit-learn, memory at ten million rows, and the shuffled reader.

`python -m benchmarks.tables [speed] [scale] [reader] [sorted]`. The logs are made from the Criteo Labs sample in the
folder that KERAS_SEQ_DATA names, and take 2.7 GB of temporary space.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder

import keras_seq as ks
from benchmarks import _real_data
from benchmarks._timing import interleaved, peak_memory, report
from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.hdf5 import hdf5_dataset
from keras_seq.data.tables import encode_table

COUNTS, HASHES = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
NAMES = ["label", *COUNTS, *HASHES]
MILLION = 1_000_000


def write_logs(folder, millions):
    """Files of a million resampled rows. The six widest columns get Zipf ids, so the vocabulary keeps growing."""
    sample = pd.read_csv(_real_data.folder() / "criteo/train-10k.txt", sep="\t", names=NAMES, dtype=str)
    widest = sample[HASHES].nunique().nlargest(6).index
    sample, paths = pa.Table.from_pandas(sample), [folder / f"day_{n}.tsv" for n in range(millions)]
    for seed, path in enumerate(paths):
        if path.exists():
            continue
        rng = np.random.default_rng(seed)
        table = sample.take(rng.integers(len(sample), size=MILLION))
        for name in widest:
            ids = (rng.zipf(1.12, MILLION) * 2654435761).astype(np.uint32)
            text = pa.array(np.frombuffer(ids.tobytes().hex().encode(), "S8")).cast(pa.string())
            table = table.set_column(NAMES.index(name), name, text)
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        pyarrow.csv.write_csv(table, path, options)
    return paths


def encode(paths, output, hash_buckets=None):
    return encode_table(paths, output, "label", FieldEncoder(hash_buckets=hash_buckets), names=NAMES, verbose=False)


def with_pandas(path):
    frame = pd.read_csv(path, sep="\t", names=NAMES, dtype=dict.fromkeys(HASHES, str))
    for name in COUNTS:
        frame[name] = pd.qcut(frame[name], 20, labels=False, duplicates="drop")
    return OrdinalEncoder(min_frequency=5).fit_transform(frame[NAMES[1:]])


def speed(folder):
    (path,) = write_logs(folder, 1)
    candidates = {
        "keras_seq": lambda: encode(path, folder / "ids.h5"),
        "pandas and OrdinalEncoder": lambda: with_pandas(path),
    }
    report("Fitting and encoding a million Criteo-format rows", interleaved(candidates, rounds=2))


def measure_process(folder, millions, hash_buckets):
    paths, imported, start = write_logs(Path(folder), millions), peak_memory(), time.perf_counter()
    encoder = encode(paths, Path(folder, "scale.h5"), hash_buckets)
    print(json.dumps([time.perf_counter() - start, peak_memory(), imported, sum(encoder.field_sizes_.values())]))


def scale(folder):
    write_logs(folder, 10)
    print("Time and peak memory, each in a new process")
    for hash_buckets in None, 100_000:
        for millions in 1, 10:
            call = f"from benchmarks import tables; tables.measure_process{str(folder), millions, hash_buckets}"
            printed = subprocess.run([sys.executable, "-c", call], stdout=subprocess.PIPE, check=True).stdout
            seconds, peak, imported, ids = json.loads(printed)
            print(
                f"    {millions:2} million rows, hash_buckets={hash_buckets!s:<7}{seconds:7.1f} s {peak:6.0f} MB "
                f"({imported:.0f} MB of it imports) {ids:10,} ids",
                flush=True,
            )


def reader(folder):
    encode(write_logs(folder, 1), folder / "ids.h5")
    ids, labels = next(hdf5_dataset(folder / "ids.h5", batch_size=MILLION).as_numpy_iterator())
    datasets = {
        "keras_seq": hdf5_dataset(folder / "ids.h5", batch_size=2000, shuffle=True),
        "array_dataset, in memory": ks.data.array_dataset(ids, labels, batch_size=2000, shuffle=True),
    }
    seconds = interleaved({name: lambda d=d: sum(1 for _ in d) for name, d in datasets.items()}, rounds=5)
    report("A shuffled pass over a million rows of 39 fields, batch 2000", seconds)
    print(f"    {1 / seconds['keras_seq']:.1f} million rows a second")


def sorted_by_label(folder):
    ids, labels, _, _ = ks.datasets.make_clicks(MILLION + 100_000)
    frame = pd.DataFrame(ids).add_prefix("field")
    frame[:MILLION].assign(label=labels[:MILLION]).sort_values("label").to_parquet(folder / "sorted.parquet")
    encoder = FieldEncoder(categorical=list(frame))
    encode_table(folder / "sorted.parquet", folder / "sorted.h5", "label", encoder, verbose=False)
    ids = encoder.transform(frame)
    loaders = {
        "hdf5_dataset, sorted by label": lambda **order: hdf5_dataset(folder / "sorted.h5", **order),
        "a full shuffle in memory": lambda **order: ks.data.array_dataset(ids[:MILLION], labels[:MILLION], **order),
    }
    print("Held-out AUC of AutoFM after one pass over a million generated rows, three seeds")
    for name, loader in loaders.items():
        aucs = []
        for seed in range(3):
            keras.utils.set_random_seed(seed)
            model = ks.models.AutoFM(encoder.field_sizes_)
            model.compile()
            model.fit(loader(batch_size=2000, shuffle=True, seed=seed), verbose=0)
            aucs.append(roc_auc_score(labels[MILLION:], model.predict(ids[MILLION:], 10_000, verbose=0)))
        print(f"    {name:<34}{np.mean(aucs):.4f}")


def main(parts=()):
    known = {"speed": speed, "scale": scale, "reader": reader, "sorted": sorted_by_label}
    with tempfile.TemporaryDirectory() as folder:
        for part in parts or known:
            known[part](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
