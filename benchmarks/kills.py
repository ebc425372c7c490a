"""Kills runs with SIGKILL at 1,000 random moments, and compares each end with that of a run that had no Checkpoint.

`python -m benchmarks.kills [BACKEND KILLS]`. The kills are spread evenly over the kinds of data that the tests use.
"""

import hashlib
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each start on TensorFlow or JAX compiles the model again, which takes most of the time.
KILLS = {"torch": 840, "tensorflow": 120, "jax": 40}
_MOST_STEPS = 3


def train(kind, epochs, folder, report):
    import keras

    import keras_seq as ks
    from tests.callbacks import kinds

    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: report.send("step")),
        keras.callbacks.EarlyStopping(patience=epochs),
        keras.callbacks.ReduceLROnPlateau(patience=3, factor=0.9),
        # It undoes most of the script's own decay, or the late epochs would change no weight.
        ks.callbacks.LearningRateDecay(1.1),
        *([ks.callbacks.Checkpoint(folder, every_steps=1, monitor="val_loss")] if folder else []),
    ]
    model = kinds.train(kinds.DATA[kind], kinds.normalised, *callbacks, epochs=epochs)
    report.send(hashlib.sha256(repr(kinds.outcome(model)).encode()).hexdigest())


def run(context, *arguments, steps=None, seconds=0.0):
    """The digest of the finished run, or None if it was killed `seconds` after making `steps`."""
    ours, theirs = context.Pipe()
    process = context.Process(target=train, args=(*arguments, theirs))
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


def main(backend, total):
    from tests.callbacks.kinds import DATA

    # Forking from a server that has imported the libraries saves most of each start.
    context, rng, all_equal = multiprocessing.get_context("forkserver"), random.Random(0), True
    context.set_forkserver_preload(["benchmarks._warm_start"])
    each = total // len(DATA)
    for kind, make in enumerate(DATA):
        with tempfile.TemporaryDirectory() as scratch:
            folder, kills, in_writes, epochs = Path(scratch), 0, 0, each + 2
            start = time.perf_counter()
            for _ in range(each):
                kills += (
                    run(context, kind, epochs, folder, steps=rng.randint(1, _MOST_STEPS), seconds=rng.uniform(0, 0.03))
                    is None
                )
                in_writes += any(folder.glob(".keras_seq-partial-*"))
            equal = run(context, kind, epochs, folder) == run(context, kind, epochs, None)
        counts = f"{kills:4} kills, {in_writes:3} in a write, {time.perf_counter() - start:4.0f} s"
        print(f"{backend:<11}{make.__name__:<18}{counts}. Equal: {equal}", flush=True)
        all_equal &= equal and kills == each
    return all_equal


if __name__ == "__main__":
    if sys.argv[1:]:
        os.environ["KERAS_BACKEND"] = sys.argv[1]
        sys.exit(not main(sys.argv[1], int(sys.argv[2])))
    calls = [[sys.executable, "-m", "benchmarks.kills", backend, str(total)] for backend, total in KILLS.items()]
    sys.exit(max(map(subprocess.call, calls)))
