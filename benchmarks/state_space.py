"""SOAP and StateSpace with plain `model.fit`, as the mean of three seeds.

`python -m benchmarks.state_space [silverbox] [wiener_hammerstein] [emps]`

The settings were chosen by the error on the last fifth of the training rows, after training on the rest.
"""

import sys
import time

import keras
import numpy as np

import keras_seq as ks
from benchmarks import _real_data
from benchmarks.quality import over_seeds
from benchmarks.recordings import TRAINING

WARMUP_STEPS = 50


def error(model, inputs, outputs, unscored):
    """RMSE, in thousandths of the outputs' unit."""
    return 1000 * np.sqrt(np.mean((model.predict(inputs) - outputs)[unscored:] ** 2))


def train(model, inputs, outputs, optimizer_class, rate, steps, **windows):
    """Trains with a warm-up and a cosine decay, and returns the CPU seconds, which include tracing."""
    start = time.process_time()
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - WARMUP_STEPS, warmup_target=rate, warmup_steps=WARMUP_STEPS
    )
    model.adapt(inputs, outputs)
    optimizer = optimizer_class(schedule, beta_2=0.99, global_clipnorm=10.0)
    model.compile(optimizer, steps_per_execution=50)
    data = ks.data.window_dataset(inputs, outputs, **windows, stride=1, shuffle=True, repeat=True, drop_remainder=True)
    model.fit(data, steps_per_epoch=steps, verbose=0)
    return time.process_time() - start


def lstm_on_silverbox(seed, optimizer_class):
    inputs, outputs = _real_data.silverbox()
    model = ks.models.DelayedLSTM(1, 1, 24)
    windows = {"length": 300, "warmup": 100, "batch_size": 16, "seed": seed}
    seconds = train(model, inputs[TRAINING], outputs[TRAINING], optimizer_class, 0.03, 2000, **windows)
    yield "CPU seconds", seconds
    for name, rows in _real_data.SILVERBOX_TESTS.items():
        yield f"{name}, mV", error(model, inputs[rows], outputs[rows], 50)


def filters_on_wiener_hammerstein(seed):
    inputs, outputs, test_inputs, test_outputs = _real_data.wiener_hammerstein()
    model = ks.models.StateSpace(1, 1, poles=8, depth=3, memory=10)
    windows = {"length": 384, "warmup": 80, "batch_size": 8, "seed": seed}
    yield "CPU seconds", train(model, inputs, outputs, ks.optimizers.SOAP, 0.03, 3000, **windows)
    yield "mV", error(model, test_inputs, test_outputs, 50)


def filters_on_emps(seed):
    """The carriage's position integrates the force, so the one window is the whole recording."""
    inputs, outputs = _real_data.emps("DATA_EMPS")
    model = ks.models.StateSpace(1, 1, poles=8, memory=10_000)
    windows = {"length": len(inputs), "batch_size": 1, "seed": seed}
    yield "CPU seconds", train(model, inputs, outputs, ks.optimizers.SOAP, 0.01, 1000, **windows)
    yield "mm", error(model, *_real_data.emps("DATA_EMPS_PULSES"), 20)


def silverbox():
    over_seeds("DelayedLSTM with Adam on Silverbox", lstm_on_silverbox, keras.optimizers.Adam)
    over_seeds("DelayedLSTM with SOAP on Silverbox", lstm_on_silverbox, ks.optimizers.SOAP)


def wiener_hammerstein():
    over_seeds("StateSpace on Wiener-Hammerstein", filters_on_wiener_hammerstein)


def emps():
    over_seeds("StateSpace on EMPS", filters_on_emps)


PARTS = {"silverbox": silverbox, "wiener_hammerstein": wiener_hammerstein, "emps": emps}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
