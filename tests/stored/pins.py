"""What a release promises, read off the installed package.

`python -m tests.stored.pins FOLDER` writes the pins of a new release, and `tests/test_stored.py` compares against them.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import pickle
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import keras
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


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def _is_public(path):
    return not any(part.startswith("_") for part in path.split("."))


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("keras_seq")


def interface():
    """Each public path, with its parameters if it can be called and its public bases if it is a class."""
    found = {}
    paths = [each.name for each in pkgutil.walk_packages(ks.__path__, "keras_seq.") if _is_public(each.name)]
    for module in map(importlib.import_module, paths):
        defined = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for name in filter(_is_public, getattr(module, "__all__", defined)):
            path, thing = f"{module.__name__}:{name}", getattr(module, name)
            found[path] = {"parameters": parameters(thing)}
            if not inspect.isclass(thing):
                continue
            exported = [base for base in thing.__mro__[1:] if not _is_ours(base) or _is_public(base.__module__)]
            found[path]["bases"] = [base.__name__ for base in exported if _is_ours(base) or base in thing.__bases__]
            for member in filter(_is_public, {key for base in filter(_is_ours, thing.__mro__) for key in vars(base)}):
                value = getattr(thing, member)
                found[f"{path}.{member}"] = {"parameters": parameters(value)} if inspect.isroutine(value) else {}
    return dict(sorted(found.items()))


def flags():
    """Each command's positional arguments in order, and each spelling of its flags."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:  # noqa: SIM117
        with contextlib.suppress(SystemExit):
            main([])
    found = {}
    for command, parser in parse.call_args.args[0]._actions[-1].choices.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            for name in action.option_strings or [positionals.index(action)]:
                facts = {key: getattr(action, key) for key in ("dest", "default", "nargs", "const", "required")}
                found[f"{command} {name}"] = {**facts, "choices": list(action.choices or ())}
    return found


def orders(folder):
    """The examples that each loader yields in its first two passes, or for a long pass every 9,973rd."""
    numbers, options = np.arange(40), {"batch_size": 16, "shuffle": True, "seed": 7}
    ks.data.write_fixed_length(folder / "records", np.zeros((40, 2, 1)), numbers)
    for compression in (None, "gzip"):
        ks.data.write_tfrecords(folder / str(compression), ({"x": 0, "y": n} for n in numbers), 15, compression)
    rows = np.arange(300_000)  # More than one window of the shuffle.
    pd.DataFrame({"high": rows // 1000, "low": rows % 1000}).to_parquet(folder / "rows.parquet")
    encoder = ks.data.FieldEncoder(num_bins=1000)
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


def _write_unfinished_ctr(target):
    """Stops in the retraining's first epoch, so that both stages have something to resume."""
    call = keras.callbacks.History.on_epoch_end

    def end_epoch(self, epoch, logs=None):
        if Path("ctr/interactions.csv").exists():
            raise OSError("stopped")
        call(self, epoch, logs)

    LOG.assign(y=CLICKED).to_csv("log.csv", index=False)
    with mock.patch.object(keras.callbacks.History, "on_epoch_end", end_epoch):
        assert main(CTR) == 2
    shutil.move("ctr", target)
    for stage in (target, target / "search"):
        for path in [*sorted(stage.glob("*.npz"))[:-1], *stage.glob(".*.lock")]:
            path.unlink()


def write(folder):
    pinned = {"interface": interface(), "flags": flags(), "outputs": {}}
    for name, (make, x) in MODELS.items():
        keras.utils.set_random_seed(0)
        model = make()
        model.set_weights([weight + RNG.uniform(0, 0.02, weight.shape) for weight in model.get_weights()])
        model.save_weights(folder / f"{name}.weights.h5")
        pinned["outputs"][name] = model.predict_on_batch(x).tolist()
    encoder = ks.data.FieldEncoder().fit(LOG)
    pinned["ids"] = encoder.transform(LOG).tolist()
    half = ks.data.FieldEncoder().partial_fit(LOG[:80])
    hashed = ks.data.FieldEncoder(hash_buckets=3).fit(LOG)
    pinned["hashed ids"] = hashed.transform(LOG).tolist()
    (folder / "encoders.pickle").write_bytes(pickle.dumps({"fitted": encoder, "half": half, "hashed": hashed}))
    pinned["encoding layer"] = keras.saving.serialize_keras_object(encoder.to_keras())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pinned["orders"] = orders(Path(scratch))
        _write_unfinished_ctr(folder / "ctr")
        pinned["ctr"] = ctr_predictions()
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pinned.items()]
    (folder / "pins.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
