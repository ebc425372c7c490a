"""Trains models under a strategy. As a script: `cluster_jobs.py STRATEGY FOLDER JOB...`."""

import json
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import keras_seq as ks
from keras_seq._native import library
from tests.callbacks.runs import Stop

# The last batch is short, so the replicas' shares differ. That of the clicks leaves one replica nothing.
BATCHES = {"batch_size": 16, "shuffle": True, "seed": 0}


def signals():
    x, y = ks.datasets.make_signals(43, length=8, num_classes=2)
    x[::3, 5:] = np.nan
    return (
        ks.models.Conv1DLSTM((8, 2), 2, [(3, 3), ("max", 2, 2)], 3, 0.01, 0.0),
        ks.data.array_dataset(x, y, **BATCHES),
        [],
    )


def regress():
    inputs, targets = ks.datasets.make_delayed_sequences(3, 120)
    return ks.models.DelayedLSTM(3, 2, 3, 1), ks.data.window_dataset(inputs, targets, 8, warmup=2, **BATCHES), []


def clicks():
    x, y, _, _ = ks.datasets.make_clicks(33, 4, 12, 1)
    model = ks.models.AutoDeepFM([12] * 4, 2, order=3, l2=0.01, hidden_units=3)
    return model, ks.data.array_dataset(x, y, **BATCHES), [ks.callbacks.AUC((x, y)), ks.callbacks.Sparsity(0.5)]


JOBS = {job.__name__: job for job in (signals, regress, clicks)}


def train(job, strategy, *callbacks):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model, data, extra = job()
        model.compile(ks.optimizers.LazyAdam(0.01, epsilon=1e-4))
    with mock.patch.object(library, "run", wraps=library.run) as kernel:
        model.fit(data, epochs=2, verbose=0, callbacks=[*extra, *callbacks])
    if job is not clicks:
        assert any(call.args == ("recurrence_backward",) for call in kernel.call_args_list) == library.is_on()
    return {"weights": np.concatenate([w.ravel() for w in model.get_weights()]).tolist(), **model.history.history}


def main(kind, folder, *jobs):
    """Besides those in JOBS, the jobs "killed" and "resumed" train on clicks with a checkpoint."""
    if kind == "mirrored":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy, name = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), kind
    else:
        strategy = ks.distribute.MultiWorkerStrategy()
        name = f"worker {strategy.cluster_resolver.task_id}"
    results = {job: train(JOBS[job], strategy) for job in jobs if job in JOBS}
    if {"killed", "resumed"} & set(jobs):
        stop = [Stop("SIGKILL", "train_batch_end", 5)] if "killed" in jobs and name == "worker 1" else []
        checkpoint = ks.callbacks.Checkpoint(Path(folder, "run"), every_steps=1, monitor="loss")
        results["resumed"] = train(clicks, strategy, *stop, ks.callbacks.ETA(), checkpoint)
    Path(folder, f"{name}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
