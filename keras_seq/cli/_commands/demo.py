"""`keras-seq demo`: trains a signal classifier on generated data."""

import keras
import numpy as np

from keras_seq import callbacks, data, datasets, models
from keras_seq.cli._run import MODEL_FILE, RunDirectory
from keras_seq.cli._settings import DemoSettings

_NUM_SIGNALS = 3000
_NUM_TRAINING_SIGNALS = 2400
_NUM_CLASSES = 5
_SCORING_BATCH_SIZE = 200


def run(flags: DemoSettings) -> None:
    x, y = datasets.make_signals(_NUM_SIGNALS, length=200, num_classes=_NUM_CLASSES, noise=2.0)
    x_train, x_valid = np.split(x, [_NUM_TRAINING_SIGNALS])
    y_train, y_valid = np.split(y, [_NUM_TRAINING_SIGNALS])
    train = data.array_dataset(x_train, y_train, batch_size=flags.batch_size, shuffle=True, seed=flags.seed)
    valid = data.array_dataset(x_valid, y_valid, batch_size=_SCORING_BATCH_SIZE)

    print("Telling five frequencies apart in noisy signals. Interrupt it and start it again, and it carries on.")
    with RunDirectory(flags, free_flags=["epochs"], data_digest="generated").locked() as directory:
        model = models.Conv1DLSTM(x.shape[1:], num_classes=_NUM_CLASSES)
        model.adapt(x_train)
        model.compile()
        own_callbacks = [callbacks.AUC(valid), callbacks.LearningRateDecay(0.9)]
        directory.fit(model, train, valid, flags.epochs, own_callbacks, monitor="val_auc")
        directory.finish(model, valid)
        reloaded = keras.saving.load_model(directory.path / MODEL_FILE)

    probabilities = reloaded.predict(x_valid, batch_size=_SCORING_BATCH_SIZE, verbose=0)
    accuracy = np.mean(probabilities.argmax(axis=1) == y_valid)
    print(f"Reloaded, its held-out accuracy is {accuracy:.4g}.")
