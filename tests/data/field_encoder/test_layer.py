import json
import pickle
import unicodedata

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import FieldEncoder, encode_table
from tests.helpers import ROOT, run_python, tensorflow_only

pytestmark = tensorflow_only

ASKED = pd.DataFrame(
    {
        "emp.var.rate": [1.1, -0.0, 0.5, np.nan, np.inf, 1 / 3, -np.inf],
        "Unit price (€)": [1.7e9 + 3, 1.7e9 + 49.5, -np.inf, np.nan, np.inf, 0, 1.7e9 + 77],
        "site/name": ["a", " b\t", "new", "", unicodedata.normalize("NFD", "é"), "TRUE", "7.00"],
        "1user": ["u1", " u1 ", "日本", "", "x" * 300, "12.0", "12"],
        "all rare": ["a", "", "", "", "", "", ""],
    }
)


@pytest.fixture(scope="module")
def encoder():
    n = np.arange(100)
    frame = {
        "emp.var.rate": np.resize([1.1, 0, 1 / 3], 100),
        "Unit price (€)": 1.7e9 + n,
        "site/name": np.resize(["a", "b", "é", "true", "7"], 100),
        "1user": [f"u{i}" for i in n],
        "all rare": None,
    }
    return FieldEncoder(hash_buckets=61, kinds={"Unit price (€)": "number"}).fit(pd.DataFrame(frame))


@pytest.fixture(scope="module")
def layer(encoder):
    return encoder.to_keras()


@pytest.fixture(scope="module")
def traced(layer):
    return tf.function(layer, input_signature=[layer.input_signature])


def tensors(frame, layer):
    return {name: tf.constant(frame[name].tolist(), spec.dtype) for name, spec in layer.input_signature.items()}


@pytest.mark.parametrize("rows", [slice(None), slice(3, 4), slice(0)])
def test_gives_the_ids_of_transform(encoder, layer, traced, rows):
    frame = ASKED[rows]
    for ids in layer(tensors(frame, layer)), traced(tensors(frame, layer)):
        assert ids.dtype == tf.float32
        np.testing.assert_array_equal(ids, encoder.transform(frame))
    assert encoder.transform(ASKED)[:, 2].tolist() == [4, 5, 0, 1, 6, 2, 3]


words = st.text() | st.text(" \t\n\v\f\r\0\xa0.-07abÉİΣß\u0301\ufeff") | st.sampled_from(["N/A", "True", "10:00:00.50"])
numbers = st.floats() | st.floats(1.7e9, 1.7e9 + 100)


@pytest.mark.filterwarnings("ignore:`X` is unlike")
@given(st.lists(st.tuples(numbers, numbers, words, words, words), min_size=1))
def test_agrees_on_any_values(encoder, layer, traced, rows):
    frame = pd.DataFrame(rows, columns=ASKED.columns)
    np.testing.assert_array_equal(traced(tensors(frame, layer)), encoder.transform(frame))


def test_takes_numpy_and_integers(encoder, layer):
    frame = ASKED.assign(**{"site/name": 7, "1user": np.arange(7) - 2**62, "emp.var.rate": 0})
    np.testing.assert_array_equal(layer({name: frame[name].to_numpy() for name in frame}), encoder.transform(frame))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"emp.var.rate": tf.zeros(7)}, "must be float64 or integers"),
        ({"1user": tf.zeros(7)}, "must be strings or integers"),
        ({"1user": tf.fill((7, 1), "a")}, r"shape \(batch,\)"),
    ],
)
def test_bad_columns(layer, change, message):
    with pytest.raises(ValueError, match=message):
        layer(tensors(ASKED, layer) | change)
    with pytest.raises(ValueError, match="no column"):
        layer(change | {"emp.var.rate": np.zeros(7)})


def test_survives_a_keras_file(encoder, layer, tmp_path):
    inputs = {name: keras.Input((), dtype=spec.dtype.name) for name, spec in layer.input_signature.items()}
    keras.Model(list(inputs.values()), layer(inputs)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(list(tensors(ASKED, layer).values())), encoder.transform(ASKED))


def test_signature_names_are_distinct_identifiers():
    layer = FieldEncoder().fit(pd.DataFrame([[1, "a", 2, 3]], columns=["a.b", "a_b", "class", 0])).to_keras()
    assert {key: (spec.name, spec.dtype.name) for key, spec in layer.input_signature.items()} == {
        "a.b": ("a_b_", "float64"),
        "a_b": ("a_b", "string"),
        "class": ("class_", "float64"),
        "0": ("x0", "float64"),
    }


SERVE = """
import json, sys
sys.modules["keras_seq"] = None
import tensorflow as tf
loaded = tf.saved_model.load(sys.argv[1])
raw = json.loads(sys.argv[2])
columns = {name: tf.constant(x, tf.string if isinstance(x[0], str) else tf.float64) for name, x in raw.items()}
served = loaded.signatures["serving_default"](**dict(zip(sys.argv[3:], columns.values())))
print(json.dumps([loaded.serve(columns).numpy().tolist(), *(x.numpy().tolist() for x in served.values())]))
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_serves_from_a_saved_model_with_tensorflow_alone(encoder, tmp_path):
    layer = encoder.to_keras()
    model = keras.Sequential([keras.Input((5,)), keras.layers.Identity()])
    archive = keras.export.ExportArchive()
    archive.track(layer)
    archive.track(model)
    archive.add_endpoint("serve", lambda columns: model(layer(columns)), [layer.input_signature])
    archive.write_out(str(tmp_path), verbose=False)
    names = ["emp_var_rate", "Unit_price____", "site_name", "x1user", "all_rare"]
    printed = run_python("-c", SERVE, tmp_path, json.dumps(ASKED.to_dict("list")), *names)
    assert json.loads(printed) == [encoder.transform(ASKED).tolist()] * 2


def served(encoder, cells):
    """The codes that the encoder's layer gives in a graph, for a column called "c"."""
    layer = encoder.to_keras()
    return tf.function(layer, input_signature=[layer.input_signature])({"c": tf.constant(cells)}).numpy()


def test_tokens_in_any_spelling():
    encoder = FieldEncoder(1, kinds={"c": "tokens"}).fit(pd.DataFrame({"c": ["a|B c|é", "it's|7"]}))
    cells = ["b  C| É|", "['A', None, \"it's\"]", "[np.int64(7) 'é']", "(a, 7.0)", "[]", "N/A", "", "a||new"]
    np.testing.assert_array_equal(served(encoder, cells), encoder.transform(pd.DataFrame({"c": cells})))
    with pytest.raises(tf.errors.InvalidArgumentError, match="a list without escapes"):
        served(encoder, [json.dumps(["é"])])


def test_the_codes_for_missing_are_served_too(tmp_path):
    (tmp_path / "log.csv").write_text("c,n\n" + "a,1\nb,3\nunknown,-99.5\n" * 5)
    options = {"na_values": ["unknown", -99.5], "verbose": False}
    encoder = encode_table(tmp_path / "log.csv", tmp_path / "t.h5", None, **options)
    frame = pd.DataFrame({"c": ["unknown", "-99,50", "b"], "n": [-99.5, 2, 3]})
    layer = encoder.to_keras()
    assert layer(tensors(frame, layer)).numpy().tolist() == encoder.transform(frame).tolist()
    assert encoder.transform(frame).tolist() == [[1, 1], [1, 2.5], [3, 3]]


@pytest.mark.parametrize("name", ["fitted", "hashed", "binned"])
def test_an_older_encoder_is_served_with_its_own_ids(name):
    stored = ROOT / "tests/stored/version_2"
    encoder = pickle.loads((stored / "encoders.pickle").read_bytes())[name]
    log = pd.read_csv(stored / "clicks.csv")[:20]
    layer = encoder.to_keras()
    columns = {}
    for column, spec in layer.input_signature.items():
        if spec.shape.rank == 2:
            columns[column] = np.array(log[column].map(json.loads).tolist())
        elif spec.dtype == tf.string:
            columns[column] = log[column].fillna("").to_numpy(str)
        else:
            columns[column] = log[column].to_numpy("float64")
    expected = json.loads((stored / "expected.json").read_text())["encoders"][name]
    np.testing.assert_allclose(layer(columns), expected, atol=1e-6)
