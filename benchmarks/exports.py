"""The size of each exported file, and the latency of one prediction in its runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_seq as ks
from benchmarks._timing import interleaved


def runners(model, folder, inputs, endpoint):
    paths = {"onnx": folder / "model.onnx", "litert": folder / "model.tflite", "tf_saved_model": folder / "saved"}
    for format, path in paths.items():
        model.export(path, format=format, verbose=False, **({"endpoint": endpoint} if path.suffix else {}))
    session, saved = onnxruntime.InferenceSession(paths["onnx"]), tf.saved_model.load(paths["tf_saved_model"])
    lite = Interpreter(str(paths["litert"])).get_signature_runner()
    calls = {
        "onnx": lambda: session.run(None, inputs),
        "litert": lambda: lite(**inputs),
        "tf_saved_model": lambda: getattr(saved, endpoint)(*inputs.values()),
    }
    return paths, calls


def main():
    rng = np.random.default_rng(0)
    x, y = ks.datasets.make_signals(100, length=500, channels=1)
    regressor, frames = ks.models.DelayedLSTM(28, 8, 60, 20), rng.standard_normal((1, 100, 28), "float32")
    cases = {
        "SignalClassifier, 500 steps": (ks.estimators.SignalClassifier(verbose=0).fit(x, y), {"signals": x[:1]}),
        "Conv1DLSTM, 500 steps": (ks.models.Conv1DLSTM((500, 1), 2), {"signals": x[:1]}),
        "DelayedLSTM, 100 frames of 28": (regressor, {"frames": frames}),
        "DelayedLSTM, one step": (regressor, {"frames": frames[:, :1], "state": np.zeros((1, 120), "float32")}),
        "AutoDeepFM, 24 fields of 1000 ids": (ks.models.AutoDeepFM([1000] * 24), {"ids": np.ones((1, 24), "int32")}),
    }
    for name, (model, inputs) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            paths, calls = runners(model, Path(folder), inputs, "step" if "state" in inputs else "serve")
            print(name)
            for format, seconds in interleaved(calls, rounds=7, inner=10).items():
                size = sum(file.stat().st_size for file in [paths[format], *paths[format].rglob("*")] if file.is_file())
                print(f"    {format:<16}{size / 1e3:8.0f} kB{seconds * 1e3:9.2f} ms", flush=True)


if __name__ == "__main__":
    main()
