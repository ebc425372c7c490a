"""The inputs behind `version_1/pins.json`. The order in which they are drawn must not change."""

import numpy as np
import pandas as pd

import keras_seq as ks
from keras_seq.cli import main

RNG = np.random.RandomState(0)
SIZES = {"site": 4, "hour": 5, "os": 3}
SIGNALS, IDS = np.cumsum(RNG.normal(size=(4, 120, 2)), axis=1).astype("float32"), RNG.randint(3, size=(4, 3))
SIGNALS[0, 90:] = np.nan
MODELS = {
    "Conv1DLSTM": (lambda: ks.models.Conv1DLSTM((120, 2), 3), SIGNALS),
    "DelayedLSTM": (lambda: ks.models.DelayedLSTM(2, 1), SIGNALS[:, :6]),
    "AutoFM": (lambda: ks.models.AutoFM(SIZES), IDS),
    "AutoDeepFM": (lambda: ks.models.AutoDeepFM(SIZES), IDS),
}
LOG = pd.DataFrame(
    {
        "site": RNG.choice(["news", "shop", "café", "", "rare"], 160, p=[0.4, 0.3, 0.2, 0.08, 0.02]),
        "price": np.where(RNG.rand(160) < 0.1, np.nan, RNG.lognormal(size=160).round(3)),
        "hour": RNG.randint(6, size=160),
        "code": [f"{n:03d}" for n in RNG.randint(12, size=160)],
        "member": RNG.rand(160) < 0.5,
    }
)
CLICKED = (RNG.rand(160) < 0.2 + 0.5 * (LOG["site"] == "shop")).astype(int)
CTR = "ctr log.csv --label y --run_dir ctr --batch_size 32 --save_every 2 --search_epochs 2 --retrain_epochs 2".split()  # noqa: SIM905


def orders(folder):
    """The examples that each loader yields in its first two passes, or for a long pass every 9,973rd."""
    numbers, options = np.arange(40), {"batch_size": 16, "shuffle": True, "seed": 7}
    ks.data.write_fixed_length(folder / "records", np.zeros((40, 2, 1)), numbers)
    for compression in (None, "gzip"):
        ks.data.write_tfrecords(folder / str(compression), ({"x": 0, "y": n} for n in numbers), 15, compression)
    rows = np.arange(300_000)  # More than one window of the shuffle.
    pd.DataFrame({"high": rows // 1000, "low": rows % 1000}).to_parquet(folder / "rows.parquet")
    encoder = ks.data.FieldEncoder(num_bins=1000, kinds={"high": "number", "low": "number"})
    ks.data.encode_table(folder / "rows.parquet", folder / "rows.h5", None, encoder, verbose=False)
    labelled = {
        "array_dataset": ks.data.array_dataset(numbers, numbers, **options),
        "fixed_length_dataset": ks.data.fixed_length_dataset(folder / "records", (2, 1), **options),
        "tfrecord_dataset": ks.data.tfrecord_dataset(folder / "None", "y", **options),
        "tfrecord_dataset, gzip": ks.data.tfrecord_dataset(folder / "gzip", "y", **options),
        "window_dataset": ks.data.window_dataset(numbers, numbers, 2, **options),
    }
    found = {
        name: [np.concatenate([batch[1] for batch in data.as_numpy_iterator()]).ravel().tolist() for _ in range(2)]
        for name, data in labelled.items()
    }
    table = ks.data.hdf5_dataset(folder / "rows.h5", **{**options, "batch_size": 50_000})
    found["hdf5_dataset"] = [np.concatenate(list(table.as_numpy_iterator()))[::9973].tolist() for _ in range(2)]
    return found


def ctr_predictions():
    """Runs `ctr` to its end in the working directory."""
    LOG.assign(y=CLICKED).to_csv("log.csv", index=False)
    assert main(CTR) == main(["predict", "ctr", "log.csv"]) == 0
    return pd.read_csv("ctr/predictions.csv")["probability"].tolist()
