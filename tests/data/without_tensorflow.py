"""Where TensorFlow is not installed, our loaders give the same batches, and a run on them resumes exactly."""

import contextlib
import itertools
import json
import tempfile

import keras
import numpy as np

import keras_seq as ks
from tests.callbacks.runs import Stop
from tests.helpers import weights_digest

NUMBERS = np.arange(22, dtype="float32")


def batches_in_fit(options, **fit_options):
    """The batches that a stock model's `fit` gets, with its default of shuffle=True."""
    seen = []

    class Listener(keras.Model):
        def call(self, x):
            return x

        def train_step(self, *state_and_data):
            seen.append(keras.ops.convert_to_numpy(state_and_data[-1][0]).tolist())
            logs = {"loss": 0.0}
            is_stateless = len(state_and_data) == 2  # JAX passes the state in, and takes it back.
            if is_stateless:
                return logs, state_and_data[0]
            return logs

    model = Listener()
    model.compile("sgd", "mse", run_eagerly=True)
    data = ks.data.array_dataset(NUMBERS, NUMBERS, **options)
    model.fit(data, epochs=2, verbose=0, **fit_options)
    return seen


def trained(folder, repeat, steps, stop=None):
    """A model's weights and history after a run. It checkpoints to `folder` and crashes at step `stop`, if given."""
    keras.utils.set_random_seed(0)
    model = ks.models.DelayedLSTM(1, 1, 2, delay=1)
    model.compile()
    data = ks.data.window_dataset(NUMBERS, NUMBERS, 3, lookahead=1, batch_size=3, shuffle=True, repeat=repeat)
    callbacks = []
    if folder:
        callbacks.append(ks.callbacks.Checkpoint(folder, every_steps=1))
    if stop:
        callbacks.append(Stop("crash", "train_batch_end", stop))
    validation = ks.data.window_dataset(NUMBERS, NUMBERS, 22)
    model.fit(data, validation_data=validation, epochs=4, steps_per_epoch=steps, verbose=0, callbacks=callbacks)
    return weights_digest(model.weights), model.history.history


def main(options):
    for repeat, steps in (True, 3), (False, None):
        with tempfile.TemporaryDirectory() as folder:
            with contextlib.suppress(ZeroDivisionError):
                trained(folder, repeat, steps, stop=8)
            assert trained(folder, repeat, steps) == trained(None, repeat, steps)
    endless = ks.data.array_dataset(NUMBERS, **options, repeat=True)
    found = {
        "repeating": [batch.tolist() for batch in itertools.islice(endless, 12)],
        "epochs": batches_in_fit(options),
        "steps": batches_in_fit({**options, "repeat": True}, steps_per_epoch=4),
    }
    print(json.dumps(found))
