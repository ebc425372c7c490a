"""What the callbacks add to a step, and how near ETA's estimate is a fifth of the way through."""

import contextlib
import io
import statistics
import sys
import tempfile
import time

import keras
import numpy as np

import keras_seq as ks

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((25_600, 512), "float32"), RNG.integers(2, size=25_600)
TRAIN, VALID = (
    ks.data.array_dataset(X, Y, batch_size=512, shuffle=True),
    ks.data.array_dataset(X[:5120], Y[:5120], batch_size=512),
)


class Clock(keras.callbacks.Callback):
    """Splits the time from one step to the next into the step and what happens around it."""

    def __init__(self):
        super().__init__()
        self.steps, self.gaps = [], []

    def wrap(self, model):
        model.make_train_function()
        function, self.ended = model.train_function, time.perf_counter()

        def timed(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            self.gaps.append(start - self.ended)
            self.ended = time.perf_counter()
            self.steps.append(self.ended - start)
            return result

        model.train_function = timed
        return function

    def on_train_batch_end(self, batch, logs=None):
        """Keeps Keras from moving the hooks to a thread, so that both runs are timed alike."""


def network():
    hidden = [keras.layers.Dense(640, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((512,)), *hidden, keras.layers.Dense(1, "sigmoid")])
    model.compile(ks.optimizers.GRDA(), "binary_crossentropy", metrics=[ks.metrics.PreciseAUC()])
    return model


def overhead():
    model, clocks = network(), {"with": Clock(), "without": Clock()}
    for name in ["with", "without"] * 3:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            every = [
                ks.callbacks.AUC(VALID),
                ks.callbacks.ETA(),
                ks.callbacks.LearningRateDecay(0.9, every_examples=10**5, batch_size=512),
                ks.callbacks.Validate(VALID, 10**6),
                ks.callbacks.TimeLimit(60),
                ks.callbacks.Sparsity(),
                ks.callbacks.Checkpoint(folder),
            ]
            original = clocks[name].wrap(model)
            callbacks = [clocks[name], *(every if name == "with" else [])]
            model.fit(TRAIN, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
            model.train_function = original
    # Gaps between epochs hold the saves and evaluations.
    gaps = {name: np.mean(np.reshape(clock.gaps, (-1, len(TRAIN)))[:, 1:]) for name, clock in clocks.items()}
    added, step = gaps["with"] - gaps["without"], statistics.median(clocks["without"].steps)
    print(
        f"All seven callbacks add {added * 1e3:.3f} ms to a step of {step * 1e3:.1f} ms: {added / 0.02:.1%} of 20 ms."
    )


def estimate(folder, epochs, title):
    eta, seen = ks.callbacks.ETA(), {}

    class Note(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch
            seen.setdefault("first", epoch)

        def on_train_batch_end(self, batch, logs=None):
            if (self.epoch - seen["first"], batch) == (4, 0):
                seen.update(left=eta._seconds_left(), at=time.perf_counter())

    with contextlib.redirect_stdout(io.StringIO()):
        callbacks = [eta, Note(), ks.callbacks.Checkpoint(folder)]
        network().fit(TRAIN, validation_data=VALID, epochs=epochs, shuffle=False, verbose=0, callbacks=callbacks)
    truth = time.perf_counter() - seen["at"]
    print(f"ETA, {title}: {seen['left']:.1f} s estimated, {truth:.1f} s in truth ({seen['left'] / truth - 1:+.1%}).")


def estimates():
    with tempfile.TemporaryDirectory() as directory:
        estimate(directory, 20, "a new run")
        estimate(directory, 40, "a resumed run")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["overhead", "estimates"]:
        {"overhead": overhead, "estimates": estimates}[part]()
