"""The bytes of gradient that a replica contributes to each step, from which several-machines.md estimates scaling."""

import keras
import numpy as np
import tensorflow as tf

import keras_seq as ks
from benchmarks import clicks


def gradient_bytes(model, x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(x, training=True))
    sizes = {"dense": 0, "sparse": 0}
    for gradient in tape.gradient(loss, model.trainable_weights):
        parts = [gradient.values, gradient.indices] if isinstance(gradient, tf.IndexedSlices) else [gradient]
        sizes["sparse" if len(parts) > 1 else "dense"] += sum(part.numpy().nbytes for part in parts)
    return sizes


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    fields = clicks.field_sizes(645_000)
    ids = next(clicks.batches(fields))[0]
    cases = {
        "Conv1DLSTM, default": (ks.models.Conv1DLSTM((500, 1), 2), np.zeros((2, 500, 1))),
        "Conv1DLSTM, classic": (ks.models.Conv1DLSTM((1000, 2), 2, [], 200), np.zeros((2, 1000, 2))),
        "DelayedLSTM, classic": (ks.models.DelayedLSTM(28, 8, 60, 20), np.zeros((2, 100, 28))),
        "AutoFM, batch 2000": (ks.models.AutoFM(fields, clicks.DIM), ids),
        "AutoDeepFM, batch 2000": (ks.models.AutoDeepFM(fields, clicks.DIM, hidden_units=clicks.HIDDEN), ids),
    }
    for name, (model, x) in cases.items():
        print(
            f"{name:<26}" + "".join(f"{size / 1e6:8.2f} MB {kind}" for kind, size in gradient_bytes(model, x).items())
        )
