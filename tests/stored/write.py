"""Writes one file of each kind that the installed release stores: `python -m tests.stored.write FOLDER`.

Run it once, on TensorFlow, when a release changes a format. `expected.json` holds what that release made of each file.
"""

import contextlib
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import keras_seq as ks
from keras_seq.cli import main
from tests.callbacks import runs

FIT_COMMANDS = {
    "windows": "fit sensors.csv --label gait --time t --by subject --window 12 --members quantiles",
    "recording": "fit sensors.csv --label warmth --time t --by subject --drop gait --members linear",
    "clicks": "fit clicks.csv --label click --members additive",
    "forecast": "fit sensors.csv --label warmth --time t --by subject --drop gait --horizon 4 --members smoothing",
}


def sensor_log():
    rng = np.random.RandomState(0)
    steps = np.arange(480)
    walks = steps % 48 < 24
    sway = np.sin(steps * np.where(walks, 1.2, 0.3)) + rng.normal(0, 0.2, len(steps))
    power = 20 + rng.normal(0, 2, len(steps))
    warmth = pd.Series(power).ewm(alpha=0.3).mean()
    columns = {"subject": steps // 160, "t": steps / 50, "sway": sway, "power": power, "warmth": warmth}
    return pd.DataFrame(columns).round(3).assign(gait=np.where(walks, "walk", "sit"))


def click_log():
    rng = np.random.RandomState(1)
    rows = 240
    log = pd.DataFrame(
        {
            "site": rng.choice(["News", "shop", "café", "", "rare"], rows, p=[0.4, 0.3, 0.2, 0.09, 0.01]),
            "price": np.where(rng.rand(rows) < 0.1, np.nan, rng.lognormal(size=rows).round(3)),
            "store": rng.randint(100, 112, rows),
            "user": [f"u{number}" for number in rng.randint(60, size=rows)],
            "member": rng.rand(rows) < 0.5,
            "tags": ["|".join(rng.choice(list("abcdef"), 2, replace=False)) for _ in range(rows)],
            "when": pd.date_range("2024-01-01", periods=rows, freq="41h").strftime("%Y-%m-%d %H:%M:%S"),
            "place": [str(pair) for pair in rng.normal(size=(rows, 2)).round(2).tolist()],
        }
    )
    return log.assign(click=(rng.rand(rows) < 0.2 + 0.5 * (log["site"] == "shop")).astype(int))


def estimator_data(folder):
    """Each estimator's `X` and `y`, from the two logs in `folder`."""
    sensors = pd.read_csv(folder / "sensors.csv")
    clicks = pd.read_csv(folder / "clicks.csv")
    channels = sensors[["sway", "power"]]
    signals = channels.to_numpy().reshape(-1, 12, 2)
    return {
        "SignalClassifier": (signals, sensors["gait"].to_numpy(str)[::12]),
        "SignalRegressor": (signals.swapaxes(1, 2), sensors["warmth"].to_numpy()[::12]),
        "SequenceClassifier": (channels, sensors["gait"]),
        "SequenceRegressor": (channels, sensors["warmth"]),
        "ClickClassifier": (clicks.drop(columns="click"), clicks["click"]),
        "Forecaster": (sensors[["subject", "power", "warmth"]].assign(step=np.arange(len(sensors)) % 160), "warmth"),
    }


def outputs_of(estimator, x):
    predict = getattr(estimator, "predict_proba", estimator.predict)
    outputs = predict(x)
    if isinstance(estimator, ks.estimators.Forecaster):
        outputs = outputs.filter(like="warmth")
    return np.asarray(outputs)[:20].tolist()


def write_estimators(folder):
    shared = {"random_state": 0, "verbose": 0, "max_minutes": 2}
    estimators = [
        ks.estimators.SignalClassifier(["quantiles", "network"], **shared),
        ks.estimators.SignalRegressor(["differences", "linear_quantiles"], data_format="channels_first", **shared),
        ks.estimators.SequenceClassifier(members=["linear"], **shared),
        ks.estimators.SequenceRegressor(2, members=["linear", "lags", "narrow", "state_space"], **shared),
        ks.estimators.ClickClassifier(["numbers", "statistics", "additive"], **shared),
        ks.estimators.Forecaster(4, time="step", by="subject", members=["smoothing", "linear", "short"], **shared),
    ]
    data = estimator_data(folder)
    expected = {}
    for estimator in estimators:
        name = type(estimator).__name__
        x, y = data[name]
        estimator.fit(x, y)
        assert len(estimator.members_) == len(estimator.members)
        estimator.save(folder / f"{name}.keras")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[name] = outputs_of(estimator, x)
    return expected


def write_encoders(folder):
    log = pd.read_csv(folder / "clicks.csv").drop(columns="click")
    table = folder / "table.h5"
    encoder = ks.data.FieldEncoder(2, kinds="auto")
    ks.data.encode_table(folder / "clicks.csv", table, "click", encoder, verbose=False)
    encoder.save(folder / "encoder.json")
    encoders = {
        "fitted": encoder,
        "hashed": ks.data.FieldEncoder(2, hash_buckets=7, kinds="auto").fit(log),
        "grown": ks.data.FieldEncoder(2, kinds="auto").fit(log[:60]).grow(log),
        "binned": ks.data.FieldEncoder().fit(log[["site", "price", "store", "member"]]),
        "half": ks.data.FieldEncoder(2, kinds="auto").partial_fit(log[:120]),
    }
    (folder / "encoders.pickle").write_bytes(pickle.dumps(encoders))
    expected = {name: each.transform(log[:20]).tolist() for name, each in encoders.items()}
    batch = next(ks.data.hdf5_dataset(table, shuffle=True, seed=1, batch_size=8).as_numpy_iterator())
    return {**expected, "shuffled table": batch[0].tolist()}


def write_checkpoint(folder):
    """A run that stopped within its second epoch, and the losses of one that did not stop."""
    with contextlib.suppress(ZeroDivisionError):
        runs.train(folder / "run", runs.Stop("crash", "train_batch_end", 11), checkpoint={"every_steps": 3, "keep": 1})
    return runs.train(None).history.history["val_loss"]


def write_fit_runs(folder):
    expected = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, command in FIT_COMMANDS.items():
            log = shutil.copy(folder / command.split()[1], ".")
            assert main([*command.split(), "--run_dir", name]) == 0
            assert main(["predict", name, log, "--output", "predictions.csv"]) == 0
            expected[name] = pd.read_csv("predictions.csv")[:20].to_dict("list")
            shutil.copytree(name, folder / "fit" / name, ignore=shutil.ignore_patterns("export"))
    return expected


def write(folder):
    folder.mkdir()
    sensor_log().to_csv(folder / "sensors.csv", index=False)
    click_log().to_csv(folder / "clicks.csv", index=False)
    expected = {
        "estimators": write_estimators(folder),
        "encoders": write_encoders(folder),
        "val_loss": write_checkpoint(folder),
        "fit": write_fit_runs(folder),
    }
    (folder / "expected.json").write_text(json.dumps(expected))
    for lock in folder.rglob(".*.lock"):
        lock.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
