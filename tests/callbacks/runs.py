"""A small stock model and its training run. As a script: `runs.py DIRECTORY [HOW HOOK COUNT]`, which stops there."""

import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np

import keras_seq as ks
from keras_seq._core import files
from tests.helpers import weights_digest as digest

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 4, 3)).astype("float32")
Y = (X.sum(axis=(1, 2)) + RNG.normal(0, 4, 70) > 0).astype("float32")


class Stop(keras.callbacks.Callback):
    """Breaks off a run the `count`th time that `hook` is called.

    Args:
        how: "stop" sets `stop_training`, "raise" raises `KeyboardInterrupt`, "crash" raises `ZeroDivisionError`, and
            the name of a signal sends that.
        hook: A hook's name without its `on_`, or "save" for the moment before a file is committed.
    """

    def __init__(self, how, hook, count):
        super().__init__()
        self.how = how
        self.count = int(count)
        if hook == "save":
            self._tick_before_each_commit()
        else:
            setattr(self, f"on_{hook}", self.tick)

    def _tick_before_each_commit(self):
        commit = files.commit

        def tick_and_commit(*paths):
            self.tick()
            commit(*paths)

        files.commit = tick_and_commit

    def tick(self, *_, **__):
        self.count -= 1
        if self.count != 0:
            return
        if self.how == "stop":
            self.model.stop_training = True
        elif self.how == "raise":
            raise KeyboardInterrupt
        elif self.how == "crash":
            raise ZeroDivisionError("crash")
        else:
            os.kill(os.getpid(), getattr(signal, self.how))


def make_model(recurrent=False, optimizer=None, steps_per_execution=1, seed=0, activation="tanh"):
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    first = layers.LSTM(4, dropout=0.2, recurrent_dropout=0.2) if recurrent else layers.Flatten()
    hidden = [layers.Dense(6, activation), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = keras.Sequential([keras.Input((4, 3)), first, *hidden, layers.Dense(1, "sigmoid")])
    model.compile(
        optimizer or keras.optimizers.Adam(0.05),
        "binary_crossentropy",
        metrics=["accuracy"],
        steps_per_execution=steps_per_execution,
    )
    return model


def train(directory, *extra, model=None, data=None, reverse=False, epochs=4, patience=9, checkpoint=None, **options):
    """Trains on 7 batches an epoch, of which the last is short, and returns the model.

    Unless `directory` is None there is a Checkpoint, with the arguments in `checkpoint`. `reverse` lists it first.
    """
    model = model or make_model()
    if data is None:
        data = ks.data.array_dataset(X[:50], Y[:50], batch_size=8, shuffle=True, repeat="steps_per_epoch" in options)
    callbacks = [
        ks.callbacks.LearningRateDecay(0.9, every_examples=24, batch_size=8),
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.95),
        keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5, min_delta=0.5),
        *extra,
    ]
    if directory is not None:
        checkpoint = ks.callbacks.Checkpoint(directory, **{"monitor": "val_loss", **(checkpoint or {})})
        callbacks = [checkpoint, *callbacks] if reverse else [*callbacks, checkpoint]
    valid = ks.data.array_dataset(X[50:], Y[50:], batch_size=8, shuffle=True)
    model.fit(
        data, validation_data=valid, epochs=epochs, verbose=0, callbacks=callbacks, **{"shuffle": False, **options}
    )
    return model


def outcome(model, directory=None):
    """All that must be the same, bit for bit."""
    result = {"model": digest(model.variables), "optimizer": digest(model.optimizer.variables)}
    result["history"] = repr((model.history.epoch, sorted(model.history.history.items())))
    if directory is not None:
        result["best"] = digest(keras.saving.load_model(Path(directory, "best.keras")).weights)
        result["csv"] = Path(directory, "history.csv").read_text()
    return result


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    directory, *stop = sys.argv[1:]
    extra = []
    if stop == ["TimeLimit"]:
        extra = [ks.callbacks.TimeLimit(0)]
    elif stop:
        extra = [Stop(*stop)]
    trained = train(directory, *extra, model=make_model(recurrent=True), checkpoint={"every_steps": 3})
    if not stop:
        print(outcome(trained, directory))
