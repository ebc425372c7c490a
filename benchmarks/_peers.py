"""Runs each candidate in a process of its own, so that backends and peak memory do not mix, and interleaves them."""

import importlib
import itertools
import multiprocessing
import os
import time

from benchmarks._timing import interleaved, peak_memory


def _serve(connection, module, builder, arguments, backend):
    os.environ.update(KERAS_BACKEND=backend, TF_CPP_MIN_LOG_LEVEL="3")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        train, predict = getattr(importlib.import_module(module), builder)(**arguments)
        start = time.perf_counter()
        train()
        connection.send(time.perf_counter() - start)
        while True:
            job, count = connection.recv()
            for _ in range(count):
                {"train": train, "predict": predict}[job]()
            connection.send(peak_memory())
    except Exception as error:
        connection.send(error)


class Peer:
    """`module.builder(**arguments)` returns two functions: one training step, and one prediction."""

    def __init__(self, module, builder, backend="tensorflow", **arguments):
        context = multiprocessing.get_context("spawn")
        self.connection, child = context.Pipe()
        self.process = context.Process(target=_serve, args=(child, module, builder, arguments, backend), daemon=True)
        self.process.start()

    def reply(self):
        reply = self.connection.recv()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def run(self, job, count):
        self.connection.send((job, count))
        self.memory = self.reply()


def compare(title, candidates, rounds=7):
    """Prints a table for a dict of `Peer` arguments. Ratios are against the first."""
    peers, first = {}, {}
    for name, arguments in candidates.items():
        peers[name] = Peer(**arguments)
        first[name] = peers[name].reply()
    seconds, memory = {}, {}
    for job in ("train", "predict"):
        # Each turn lasts long enough for the previous peer's threads to stop spinning.
        once = interleaved({name: lambda p=peer, j=job: p.run(j, 1) for name, peer in peers.items()}, 1)
        counts = {name: max(1, round(0.4 / once[name])) for name in peers}
        turns = {name: lambda p=peer, j=job, n=counts[name]: p.run(j, n) for name, peer in peers.items()}
        seconds[job] = {name: value / counts[name] for name, value in interleaved(turns, rounds).items()}
        memory = memory or {name: peer.memory for name, peer in peers.items()}
    print(title)
    print(f"    {'':<26}{'train ms':>10}{'ratio':>7}{'predict ms':>12}{'ratio':>7}{'first s':>9}{'peak MB':>9}")
    for name, peer in peers.items():
        peer.process.terminate()
        train, predict = (f"{t[name] * 1e3:10.1f}{t[name] / next(iter(t.values())):7.2f}" for t in seconds.values())
        print(f"    {name:<26}{train}  {predict}{first[name]:9.1f}{memory[name]:9.0f}", flush=True)
    return seconds["train"]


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
