import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from tests.helpers import numpy, run_python, tensorflow_only

SERVER = """
import json, pathlib, sys
sys.modules["keras_seq"] = None
import tensorflow as tf

folder = pathlib.Path(sys.argv[1])
answers = []
for name, signature, inputs in json.loads((folder / "requests.json").read_text()):
    graph = (folder / name / "saved_model.pb").read_bytes()
    assert b"Cudnn" not in graph and b"_XlaMustCompile\\x12\\x02(\\x01" not in graph, name
    loaded = tf.saved_model.load(str(folder / name))
    function = loaded.signatures[signature]
    specs = function.structured_input_signature[1]
    inputs = inputs if isinstance(inputs, dict) else dict.fromkeys(specs, inputs)
    outputs = function(**{key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()})
    answers.append({key: value.numpy().tolist() for key, value in outputs.items()})
print(json.dumps(answers))
"""


@pytest.mark.slow
def test_every_export_serves_with_tensorflow_alone(tmp_path):
    rng = np.random.default_rng(0)
    signals = rng.normal(5, 2, (3, 9, 2)).astype("float32")
    signals[0, 6:] = np.nan
    frame = pd.DataFrame({"site": ["a", "b", "a", ""], "price": [1.0, 2.5, np.nan, 9.0], "os": ["x", "x", "y", "z"]})
    encoder = ks.data.FieldEncoder(min_count=1, num_bins=2).fit(frame)
    ids = encoder.transform(frame)
    models = {
        "classifier": (ks.models.Conv1DLSTM((None, 2), 3, units=3), signals),
        "regressor": (ks.models.DelayedLSTM(2, 1, [3, 2], delay=2), signals),
        "deep": (ks.models.AutoDeepFM(encoder.field_sizes_, order=3), ids),
        "raw": (ks.models.AutoFM(encoder.field_sizes_), ids),
        "list": (ks.models.sequential([["lstm", {"units": 3}]], (9, 2)), np.nan_to_num(signals)),
    }
    requests = []
    expected = []
    for name, (model, x) in models.items():
        model.set_weights([weight + rng.uniform(0, 0.3, weight.shape) for weight in model.get_weights()])
        takes_raw_columns = name == "raw"
        options = {"preprocessing": encoder.to_keras()} if takes_raw_columns else {}
        model.export(tmp_path / name, verbose=False, **options)
        outputs = model.predict(x, verbose=0)
        for rows in (slice(None), slice(1, 2)):
            inputs = frame[rows].to_dict("list") if takes_raw_columns else x[rows].tolist()
            requests.append([name, "serving_default", inputs])
            if name == "classifier":
                expected.append({"classes": outputs[rows].argmax(axis=-1), "probabilities": outputs[rows]})
            else:
                expected.append({"output_0": outputs[rows]})

    # The step does not shift: its output `t + delay` is the prediction for frame `t`.
    regressor, _ = models["regressor"]
    _, state = regressor._network(signals[1:, :4], None)
    _, final_state = regressor._network(signals[1:], None)
    requests.append(["regressor", "step", {"frames": signals[1:, 4:].tolist(), "state": numpy(state).tolist()}])
    expected.append({"outputs": numpy(regressor(signals[1:]))[:, 2:-2], "state": numpy(final_state)})

    (tmp_path / "requests.json").write_text(json.dumps(requests))
    answers = json.loads(run_python("-c", SERVER, tmp_path))
    for answer, wanted in zip(answers, expected, strict=True):
        assert answer.keys() == wanted.keys()
        for key, value in answer.items():
            np.testing.assert_allclose(value, wanted[key], atol=1e-5)


@tensorflow_only
def test_an_export_that_fails_leaves_the_earlier_one(tmp_path, monkeypatch):
    def half_written(archive, path, **options):
        Path(path, "saved_model.pb").write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "saved_model.pb").write_bytes(b"earlier")
    monkeypatch.setattr(type(keras.export.ExportArchive()), "write_out", half_written)
    with pytest.raises(OSError, match="No space"):
        ks.models.AutoFM([2], interactions=[]).export(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]
