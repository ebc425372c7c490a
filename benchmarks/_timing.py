"""Interleaved timing. A machine's speed drifts, so only ratios from one run mean anything."""

import statistics
import time


def interleaved(candidates, rounds, inner=1):
    """Median seconds a call for each of a dict of functions. They take turns, after one call each to warm up."""
    times = {name: [] for name in candidates}
    for function in candidates.values():
        function()
    for _ in range(rounds):
        for name, function in candidates.items():
            start = time.perf_counter()
            for _ in range(inner):
                function()
            times[name].append((time.perf_counter() - start) / inner)
    return {name: statistics.median(values) for name, values in times.items()}


def consume(dataset):
    """Reads a pass inside a graph, as `fit` does."""
    import tensorflow as tf

    return tf.function(lambda: dataset.reduce(0, lambda count, _: count + 1), autograph=False)


def report(title, seconds, ours="keras_seq"):
    """Prints each time, and how many times as long it is as ours."""
    print(title)
    for name, value in seconds.items():
        print(f"    {name:<34}{value * 1e3:10.2f} ms {value / seconds[ours]:7.2f}x", flush=True)


def peak_memory():
    """This process's highest resident size so far, in MB. Linux only: `ru_maxrss` would include the parent's peak."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
