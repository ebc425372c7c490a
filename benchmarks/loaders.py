"""Records, arrays and windows, beside the usual tf.data pipelines. TFRecords and tables have their own parts."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_seq as ks
from benchmarks._timing import consume, interleaved, report


def parse(record):
    values = tf.io.decode_raw(record, tf.uint8)
    return tf.reshape(values[1:], (1000, 2)), tf.cast(values[0], tf.int32)


def records(path):
    x, y = ks.datasets.make_signals(40_000, 1000, 2, 2)
    x = (128 + 30 * x).clip(0, 255).astype("uint8")
    ks.data.write_fixed_length(path, x, y)
    ours = ks.data.fixed_length_dataset(path, batch_size=200, shuffle=True)
    datasets = {
        "keras_seq": ours,
        "FixedLengthRecordDataset": tf.data.FixedLengthRecordDataset(str(path), 2001)
        .shuffle(40_000)
        .map(parse)
        .batch(200)
        .prefetch(2),
        "keras_seq, from arrays": ks.data.array_dataset(x, y, batch_size=200, shuffle=True),
        "from_tensor_slices": tf.data.Dataset.from_tensor_slices((x, y)).shuffle(40_000).batch(200).prefetch(2),
    }
    seconds = interleaved({name: consume(dataset) for name, dataset in datasets.items()}, 5)
    report("A shuffled pass over 40,000 records of 1000 x 2 bytes, batch 200", seconds)

    model = ks.models.Conv1DLSTM((1000, 2), 2, conv=[], units=200, l2=5e-5, dropout=0.0, readout="last")
    model.adapt(x[:1000])
    model.compile("adam")
    history = model.fit(ours.take(8), epochs=3, verbose=0).history
    print(f"    The classic configuration's accuracy in 3 x 8 steps on them: {np.round(history['accuracy'], 2)}")


def windows():
    inputs, targets = ks.datasets.make_delayed_sequences(200, 5000, 28, 8)
    ours = ks.data.window_dataset(inputs, targets, 100, batch_size=100, shuffle=True, drop_remainder=True)
    joined = np.concatenate([np.concatenate(inputs), np.concatenate(targets)], axis=1)
    stock = keras.utils.timeseries_dataset_from_array(joined, None, 100, 100, batch_size=100, shuffle=True)
    model = ks.models.DelayedLSTM(28, 8, 60, 20)
    model.compile()
    batch = next(iter(ours))

    def train():
        for _ in range(len(ours)):
            model.train_on_batch(*batch)

    candidates = {
        "keras_seq": consume(ours),
        "timeseries_dataset_from_array": consume(stock),
        "the classic model's steps": train,
    }
    report(f"{len(ours)} shuffled batches of 100 windows of 100 x (28 + 8)", interleaved(candidates, 3))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        records(Path(folder, "records"))
    windows()
