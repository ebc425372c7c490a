"""Reading TFRecords against TFRecordDataset with parse_single_example; memory; many small files."""

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks._timing import consume, interleaved, peak_memory, report
from keras_seq.data.tfrecords import describe_tfrecords, tfrecord_dataset, write_tfrecords

RECORDS = 60_000  # As many as MNIST has.


def signals(count, width):
    rng = np.random.default_rng(0)
    return ({"x": rng.random(width, "float32"), "y": i % 10} for i in range(count))


def clicks(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        ids, numbers = rng.integers(10_000, size=26), rng.random(14, "float32")
        yield {f"C{i}": value for i, value in enumerate(ids)} | {f"I{i}": value for i, value in enumerate(numbers)}


def peer(shards, table, compression, shuffle, batch_size, parallel):
    spec = {name: tf.io.FixedLenFeature(row["shape"], row["dtype"]) for name, row in table.iterrows()}
    records = tf.data.TFRecordDataset(list(map(str, shards)), "GZIP" if compression else "", buffer_size=1 << 18)
    parse = tf.autograph.experimental.do_not_convert(lambda record: tf.io.parse_single_example(record, spec))
    records = records.shuffle(10_000) if shuffle else records
    return records.map(parse, num_parallel_calls=parallel).batch(batch_size).prefetch(2)


def speed(title, examples, compression=None):
    with tempfile.TemporaryDirectory() as folder:
        shards = write_tfrecords(folder, examples, compression=compression)
        table = describe_tfrecords(folder)
        for batch_size, shuffle in [(32, False), (256, True)]:
            theirs = functools.partial(peer, shards, table, compression, shuffle, batch_size)
            candidates = {
                "keras_seq": consume(tfrecord_dataset(folder, batch_size=batch_size, shuffle=shuffle)),
                "parse_single_example": consume(theirs(None)),
                "parse_single_example, parallel": consume(theirs(tf.data.AUTOTUNE)),
            }
            order = "shuffled" if shuffle else "in order"
            report(f"{RECORDS:,} records, {title}, batch {batch_size}, {order}: one pass", interleaved(candidates, 3))
        start = time.perf_counter()
        tfrecord_dataset(folder)
        print(f"    Not counted above: keras_seq's one scan up front, {(time.perf_counter() - start) * 1e3:.0f} ms")


def read_and_print_memory(folder):
    consume(tfrecord_dataset(folder, batch_size=256, shuffle=True))()
    print(peak_memory())


def memory(compression):
    print(f"Peak memory of a process that scans and reads a shuffled pass, compression={compression}")
    for count in [20_000, 200_000]:
        with tempfile.TemporaryDirectory() as folder:
            shards = write_tfrecords(folder, signals(count, 256), shard_size=count // 2, compression=compression)
            code = f"from benchmarks.tfrecords import read_and_print_memory as run; run({folder!r})"
            peak = float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
            size = sum(shard.stat().st_size for shard in shards) / 2**20
            print(f"    {count:>8,} records, {size:4.0f} MB on disk {peak:10.0f} MB", flush=True)


def small_files(count=10_000):
    with tempfile.TemporaryDirectory() as folder:
        for i in range(count):
            example = tf.train.Example()
            example.features.feature["feature1"].bytes_list.value.append(np.float32([i, -i]).tobytes())
            example.features.feature["feature2"].int64_list.value.append(i)
            with tf.io.TFRecordWriter(str(Path(folder, f"samples[{i}].tfrecords"))) as writer:
                writer.write(example.SerializeToString())
        start = time.perf_counter()
        dataset = tfrecord_dataset(folder, "feature2", {"feature1": ("float32", (2,))}, shuffle=True)
        scanned = time.perf_counter()
        read = sum(len(y) for _, y in dataset)
        print(f"{read:,} one-record files: scan {scanned - start:.2f} s, pass {time.perf_counter() - scanned:.2f} s")


def main():
    speed("16 floats", signals(RECORDS, 16))
    speed("784 floats", signals(RECORDS, 784))
    speed("40 scalar features", clicks(RECORDS))
    speed("16 floats, gzip", signals(RECORDS, 16), "gzip")
    speed("784 floats, gzip", signals(RECORDS, 784), "gzip")
    memory(None)
    memory("gzip")
    small_files()


if __name__ == "__main__":
    main()
