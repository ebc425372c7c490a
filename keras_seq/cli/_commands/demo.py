"""`keras-seq demo`."""

import keras
import numpy as np

from keras_seq import callbacks, data, datasets, models
from keras_seq.cli._run import MODEL, Run
from keras_seq.cli._settings import Demo


def run(flags: Demo) -> None:
    x, y = datasets.make_signals(3000, length=200, num_classes=5, noise=2.0)
    train = data.array_dataset(x[:2400], y[:2400], batch_size=flags.batch_size, shuffle=True, seed=flags.seed)
    valid = data.array_dataset(x[2400:], y[2400:], batch_size=200)
    print("Telling five frequencies apart in noisy signals. Interrupt it and start it again, and it carries on.")
    with Run(flags, ["epochs"], "generated").held() as folder:
        model = models.Conv1DLSTM(x.shape[1:], num_classes=5)
        model.adapt(x[:2400])
        model.compile()
        extra = [callbacks.AUC(valid), callbacks.LearningRateDecay(0.9)]
        folder.fit(model, train, valid, flags.epochs, extra, "val_auc")
        folder.finish(model, valid)
        reloaded = keras.saving.load_model(folder.path / MODEL)
    accuracy = np.mean(reloaded.predict(x[2400:], batch_size=200, verbose=0).argmax(axis=1) == y[2400:])
    print(f"Reloaded, its held-out accuracy is {accuracy:.4g}.")
