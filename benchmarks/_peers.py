"""Runs each candidate in a process of its own, so that backends and peak memory do not mix, and interleaves them."""

import functools
import importlib
import io
import itertools
import multiprocessing
import os
import time

from benchmarks._timing import interleaved, peak_memory

JOBS = ("train", "predict")
# A turn lasts long enough for the previous peer's threads to stop spinning.
_TURN_SECONDS = 0.4


def _serve(connection, module, builder, arguments, backend):
    os.environ.update(KERAS_BACKEND=backend, TF_CPP_MIN_LOG_LEVEL="3")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        functions = getattr(importlib.import_module(module), builder)(**arguments)
        jobs = {job: function for job, function in zip(JOBS, functions, strict=True) if function}
        start = time.perf_counter()
        next(iter(jobs.values()))()
        connection.send((list(jobs), time.perf_counter() - start))
        while True:
            job, count = connection.recv()
            for _ in range(count):
                jobs[job]()
            connection.send(peak_memory())
    except Exception as error:
        connection.send(error)


class Peer:
    """`module.builder(**arguments)` returns two functions: one training step, or None, and one prediction."""

    def __init__(self, module, builder, backend="tensorflow", **arguments):
        context = multiprocessing.get_context("spawn")
        self.connection, child = context.Pipe()
        self.process = context.Process(target=_serve, args=(child, module, builder, arguments, backend), daemon=True)
        self.process.start()
        self.jobs, self.first_seconds = self._reply()

    def run(self, job, count):
        self.connection.send((job, count))
        self.memory = self._reply()

    def _reply(self):
        reply = self.connection.recv()
        if isinstance(reply, Exception):
            raise reply
        return reply


def compare(title, candidates, rounds=7):
    """Prints a table for a dict of `Peer` arguments, with ratios against the first. Returns the training times."""
    peers = {name: Peer(**arguments) for name, arguments in candidates.items()}
    seconds = {job: _time(job, peers, rounds) for job in JOBS}
    print(title)
    print(f"    {'':<26}{'train ms':>10}{'ratio':>7}{'predict ms':>12}{'ratio':>7}{'first s':>9}{'peak MB':>9}")
    for name, peer in peers.items():
        peer.process.terminate()
        train, predict = (_cells(seconds[job], name) for job in JOBS)
        print(f"    {name:<26}{train}  {predict}{peer.first_seconds:9.1f}{peer.memory:9.0f}", flush=True)
    return seconds["train"]


def _time(job, peers, rounds):
    """Median seconds a call, for the peers that have this job."""
    peers = {name: peer for name, peer in peers.items() if job in peer.jobs}
    once = interleaved({name: functools.partial(peer.run, job, 1) for name, peer in peers.items()}, 1)
    counts = {name: max(1, round(_TURN_SECONDS / once[name])) for name in peers}
    turns = {name: functools.partial(peer.run, job, counts[name]) for name, peer in peers.items()}
    return {name: seconds / counts[name] for name, seconds in interleaved(turns, rounds).items()}


def _cells(seconds, name):
    if name not in seconds:
        return " " * 17
    ours = next(iter(seconds.values()))
    return f"{seconds[name] * 1e3:10.2f}{seconds[name] / ours:7.2f}"


def keras_peers(module, **arguments):
    """The usual candidates, for a module that has `with_keras` and `with_torch`."""
    stock = {"module": module, "builder": "with_keras", **arguments}
    return {
        "keras_seq": {**stock, "ours": True},
        "stock Keras": stock,
        "stock Keras, XLA": {**stock, "jit_compile": True},
        "Keras on JAX": {**stock, "backend": "jax"},
        "PyTorch": {**stock, "builder": "with_torch"},
        "keras_seq on JAX": {**stock, "ours": True, "backend": "jax"},
        "keras_seq on PyTorch": {**stock, "ours": True, "backend": "torch"},
    }


def keras_steps(model, *batches):
    """The pair of functions for a compiled Keras model, cycling through `batches` of `(x, y)`."""
    turns = itertools.cycle(batches)
    return lambda: model.train_on_batch(*next(turns)), lambda: model.predict_on_batch(next(turns)[0])


def torch_steps(module, loss, optimizers, *batches):
    """The same for a PyTorch module."""
    import torch

    turns = itertools.cycle([tuple(map(torch.from_numpy, batch)) for batch in batches])

    def train():
        x, y = next(turns)
        module.train().zero_grad()
        loss(module(x), y).backward()
        for optimizer in optimizers:
            optimizer.step()

    def predict():
        with torch.inference_mode():
            module.eval()(next(turns)[0]).numpy()

    return train, predict


def onnx_steps(module, x):
    """No training step, and a prediction in ONNX Runtime, for a PyTorch module that is exported for this very shape."""
    import onnxruntime
    import torch

    file = io.BytesIO()
    torch.onnx.export(module.eval(), (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return None, lambda: session.run(None, {"x": x})
