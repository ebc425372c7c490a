"""Kills a run with SIGKILL at 50 random moments, and compares its end with an unbroken run's."""

import hashlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KILLS, EPOCHS = 50, 60


def train(folder, report):
    import keras

    import keras_seq as ks

    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    keras.utils.set_random_seed(0)
    x, y = ks.datasets.make_signals(300, length=6)
    layers = keras.layers
    hidden = [layers.LSTM(8, dropout=0.2, recurrent_dropout=0.2), layers.BatchNormalization(), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((6, 2)), *hidden, layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: report.send("step")),
        ks.callbacks.LearningRateDecay(0.99),
        keras.callbacks.EarlyStopping(patience=EPOCHS, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(patience=3, factor=0.9),
        ks.callbacks.Checkpoint(folder, every_steps=2, monitor="val_loss"),
    ]
    data = ks.data.array_dataset(x[:200], y[:200], batch_size=20, shuffle=True)
    model.fit(data, validation_data=(x[200:], y[200:]), epochs=EPOCHS, shuffle=False, verbose=0, callbacks=callbacks)
    variables = [*model.variables, *model.optimizer.variables, *keras.saving.load_model(folder / "best.keras").weights]
    content = b"".join(np.array(variable.numpy()).tobytes() for variable in variables)
    report.send(hashlib.sha256(content + (folder / "history.csv").read_bytes()).hexdigest())


def run(context, folder, steps=None, seconds=0.0):
    """The digest of the finished run, or None if it was killed `seconds` after making `steps`."""
    ours, theirs = context.Pipe()
    process = context.Process(target=train, args=(folder, theirs))
    process.start()
    theirs.close()
    made = 0
    while (message := ours.recv()) == "step":
        if (made := made + 1) == steps:
            time.sleep(seconds)
            process.kill()
            break
    process.join()
    return None if message == "step" else message


if __name__ == "__main__":
    # Forking from a server that has imported Keras saves most of each start.
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["keras_seq"])
    with tempfile.TemporaryDirectory() as scratch:
        expected, folder, kills, in_writes = run(context, Path(scratch, "unbroken")), Path(scratch, "killed"), 0, 0
        for _ in range(KILLS):
            kills += run(context, folder, rng.randint(1, 10), rng.uniform(0, 0.05)) is None
            in_writes += any(folder.glob(".keras_seq-partial-*"))
        same = run(context, folder) == expected
    print(
        f"{kills} kills, {in_writes} of them in a write. Weights, optimizer, history and best model are equal: {same}"
    )
    sys.exit(not same or kills < KILLS)
