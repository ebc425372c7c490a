"""Where a user waits for one answer or a first model.

`python -m benchmarks.waiting [recording] [signal] [first_model] [clicks]`
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import keras_seq as ks
from benchmarks._timing import interleaved, report


def _in_onnx_runtime(model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        model.export(path, format="onnx", verbose=False)
        # Threads that spin after a call would take a core from the other candidate's turn.
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, inputs)


def recording():
    model = ks.models.DelayedLSTM(28, 8, 60, 20)
    for length in 400, 4000:
        frames = np.random.default_rng(0).standard_normal((length, 28), "float32")
        candidates = {
            "keras_seq": lambda frames=frames: model.predict(frames),
            "ONNX Runtime": _in_onnx_runtime(model, {"frames": frames[None]}),
        }
        report(f"DelayedLSTM.predict on {length} frames of 28", interleaved(candidates, rounds=15, inner=50))


def signal():
    model = ks.models.Conv1DLSTM((500, 1), 2)
    x = np.random.default_rng(0).standard_normal((1, 500, 1), "float32")
    candidates = {"keras_seq": lambda: model.predict(x), "ONNX Runtime": _in_onnx_runtime(model, {"signals": x})}
    report("Conv1DLSTM.predict on one signal of 500 steps", interleaved(candidates, rounds=15, inner=50))


def first_model():
    from aeon.classification.convolution_based import MiniRocketClassifier

    x, y = ks.datasets.make_signals(175, length=463, channels=1)
    candidates = {
        "keras_seq": lambda: ks.estimators.SignalClassifier(random_state=0, verbose=0).fit(x, y),
        "MiniRocket": lambda: MiniRocketClassifier(n_jobs=2, random_state=0).fit(x.swapaxes(1, 2), y),
    }
    report("SignalClassifier.fit on 175 signals of 463 steps", interleaved(candidates, rounds=9))


def clicks():
    rng = np.random.default_rng(0)
    rows = 5000
    table = pd.DataFrame({f"id{i}": rng.integers(5 * 2**i, size=rows) for i in range(8)})
    y = rng.random(rows) < 0.3 + 0.2 * np.sin(table["id2"] * table["id1"])
    table = "v" + table.astype(str)
    estimator = ks.estimators.ClickClassifier(random_state=0, verbose=0).fit(table, y)
    candidates = {f"{n} rows": lambda n=n: estimator.predict_proba(table[:n]) for n in (128, 200, 1000, 4096)}
    report("ClickClassifier.predict_proba", interleaved(candidates, rounds=9, inner=5), ours="128 rows")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["recording", "signal", "first_model", "clicks"]:
        globals()[name]()
