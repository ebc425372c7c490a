import copy
import json
import sys

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.layers.fused_lstm import FusedLSTM
from keras_seq.models.layer_list import sequential
from tests.helpers import numpy, run_python, tensorflow_only

portable = pytest.mark.portable
RNG = np.random.default_rng(0)
FLAT, SIGNAL, IMAGE = (RNG.normal(size=(4, *shape)).astype("float32") for shape in [(6,), (7, 2), (6, 5, 2)])
L = keras.layers


def run(model, x, **kwargs):
    return numpy(model(x, **kwargs))


def single_layer(kind, options, x):
    return sequential([[kind, options]], x.shape[1:])


def leaky(slope):
    return lambda x: keras.ops.where(x > 0, x, slope * x)


def batch_norm(**options):
    return L.BatchNormalization(**{"momentum": 0.9, **options})


def convolution_cases(kind, one_d, two_d):
    def stock(layer=one_d, **options):
        return layer(**{"filters": 2, "kernel_size": 3, "padding": "same", **options})

    return [
        (kind, {}, SIGNAL, lambda: [stock()]),
        (kind, {"filters": 5, "strides": 2}, SIGNAL, lambda: [stock(filters=5, strides=2)]),
        (kind, {"kernel_size": [2, 4]}, IMAGE, lambda: [stock(two_d, kernel_size=(2, 4))]),
        (kind, {"padding": "VALID", "use_bias": False}, SIGNAL, lambda: [stock(padding="valid", use_bias=False)]),
        (kind, {"activation": "tanh", "l2": 0.1}, SIGNAL, lambda: [stock(activation="tanh", **L2)]),
        (kind, {"activation": "leaky_relu", "negative_slope": 0.4}, SIGNAL, lambda: [stock(activation=leaky(0.4))]),
        (kind, {"batch_norm": True, "activation": "relu"}, SIGNAL, lambda: [stock(), batch_norm(), L.ReLU()]),
    ]


L2 = {"kernel_regularizer": keras.regularizers.L2(0.1)}
CASES = [
    *convolution_cases("conv", L.Conv1D, L.Conv2D),
    *convolution_cases("deconv", L.Conv1DTranspose, L.Conv2DTranspose),
    ("conv", {"padding": "causal"}, SIGNAL, lambda: [L.Conv1D(2, 3, padding="causal")]),
    ("pool", {}, IMAGE, lambda: [L.MaxPooling2D(2, 2, "same")]),
    ("pool", {"pool_size": 3}, SIGNAL, lambda: [L.MaxPooling1D(3, 2, "same")]),
    ("pool", {"strides": 1, "padding": "valid"}, SIGNAL, lambda: [L.MaxPooling1D(2, 1, "valid")]),
    ("dense", {"units": 3}, SIGNAL, lambda: [L.Dense(3)]),
    ("dense", {"units": 2, "activation": "softmax", "l2": 0.1}, FLAT, lambda: [L.Dense(2, "softmax", **L2)]),
    ("dense", {"units": 5, "activation": "leaky_relu", "negative_slope": 0.4}, FLAT, lambda: [L.Dense(5, leaky(0.4))]),
    ("lstm", {"units": 3}, SIGNAL, lambda: [L.LSTM(3)]),
    ("lstm", {"units": 2, "return_sequences": True}, SIGNAL, lambda: [L.LSTM(2, return_sequences=True)]),
    ("batch_norm", {}, SIGNAL, lambda: [batch_norm()]),
    ("batch_norm", {"momentum": 0.5, "axis": 1}, SIGNAL, lambda: [batch_norm(momentum=0.5, axis=1)]),
    ("Cropping1D", {"cropping": [1, 2]}, SIGNAL, lambda: [L.Cropping1D((1, 2))]),
]


@portable
@pytest.mark.parametrize(("kind", "options", "x", "stock"), CASES, ids=[f"{c[0]}-{'-'.join(c[1])}" for c in CASES])
def test_equal_to_stock_layers(kind, options, x, stock):
    ours = single_layer(kind, options, x)
    theirs = keras.Sequential([keras.Input(x.shape[1:]), *stock()])
    weights = [np.abs(w) + 1 if w.ndim == 1 else w for w in theirs.get_weights()]
    ours.set_weights(weights)
    theirs.set_weights(weights)
    for training in [True, False]:  # The second pass shows what the first did to the moving averages.
        expected = run(theirs, x, training=training)
        np.testing.assert_allclose(run(ours, x, training=training), expected, atol=1e-5, strict=True)
    assert [numpy(loss) for loss in ours.losses] == [numpy(loss) for loss in theirs.losses]


@portable
@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("activation", {}, np.maximum(SIGNAL, 0)),
        ("activation", {"activation": "tanh"}, np.tanh(SIGNAL)),
        ("activation", {"activation": "leaky_relu"}, np.maximum(SIGNAL, 0.2 * SIGNAL)),
        ("activation", {"activation": "leaky_relu", "negative_slope": 0.5}, np.maximum(SIGNAL, 0.5 * SIGNAL)),
        ("normalize", {}, SIGNAL),
        ("normalize", {"mean": 3, "variance": 4}, (SIGNAL - 3) / 4),
        ("normalize", {"mean": [1, 2], "scale": [-2, 1e-9]}, (SIGNAL - [1, 2]) / [-2, 1e-9]),
        ("reshape", {}, SIGNAL.reshape(4, 14)),
        ("reshape", {"shape": [-1, 2, 7]}, SIGNAL.reshape(4, 2, 7)),
        ("reshape", {"shape": [100, -1, 1]}, SIGNAL.reshape(4, 14, 1)),
    ],
)
def test_equal_to_numpy(kind, options, expected):
    np.testing.assert_allclose(run(single_layer(kind, options, SIGNAL), SIGNAL), expected, rtol=1e-5)


@portable
@pytest.mark.parametrize(("options", "rate"), [({}, 0.5), ({"rate": 0.2}, 0.2)])
def test_dropout(options, rate):
    x = np.ones((100, 100), "float32")
    model = single_layer("dropout", options, x)
    assert np.mean(run(model, x, training=True) == 0) == pytest.approx(rate, abs=0.02)
    np.testing.assert_array_equal(run(model, x), x)


SHORT = {"chan": 3, "window": 2, "stride": 2, "bias": False, "act": "leaky_relu", "alpha": 0.5}
LONG = {"filters": 3, "kernel_size": 2, "strides": 2, "use_bias": False}
LEAKY = {"activation": "leaky_relu", "negative_slope": 0.5}


@pytest.mark.parametrize(
    ("kind", "short", "long"),
    [
        ("conv", SHORT, LONG | LEAKY),
        ("deconv", SHORT, LONG | LEAKY),
        ("pool", {"window": 3, "stride": 1}, {"pool_size": 3, "strides": 1}),
        ("dense", {"units": 2, "act": "leaky_relu", "alpha": 0.5}, {"units": 2} | LEAKY),
        ("activation", {"func": "leaky_relu", "alpha": 0.5}, LEAKY),
        ("batch_norm", {"batch_norm_momentum": 0.5}, {"momentum": 0.5}),
        ("dropout", {"pr": 0.1}, {"rate": 0.1}),
    ],
)
def test_aliases(kind, short, long):
    def outputs(options):
        keras.utils.set_random_seed(0)
        model = single_layer(kind, options, SIGNAL)
        return run(model, SIGNAL, training=True), run(model, SIGNAL)

    np.testing.assert_array_equal(outputs(short), outputs(long))


def test_defaults_variables_and_names_leave_the_arguments_unchanged():
    def meddling(x, name, sizes):
        sizes.clear()
        return L.Identity(name=name)(x)

    spec = [
        ["conv"],
        ("conv", {"filters": "$wide", "act": "tanh", "batch_norm": True}),
        ["meddling", {"sizes": [1]}],
        ["meddling"],
        ["lstm", {"units": "$narrow", "name": "memory"}],
        ["reshape", {"shape": [-1, 1, "$narrow"]}],
    ]
    defaults = {"conv": {"chan": 4, "activation": "leaky_relu", "alpha": 0.1}, "meddling": {"sizes": "$sizes"}}
    arguments = spec, (7, 2), defaults, {"wide": 8, "narrow": 3, "sizes": [1]}, {"meddling": meddling}
    before = copy.deepcopy(arguments)
    model = sequential(*arguments, name="net")
    assert arguments == before
    assert [(layer.name, layer.output.shape[1:]) for layer in model.layers[1:]] == [
        ("conv0", (7, 4)),
        *[(name, (7, 8)) for name in ["conv1_linear", "conv1_batch_norm", "conv1", "meddling2", "meddling3"]],
        ("memory", (3,)),
        ("reshape5", (1, 3)),
    ]
    assert (model.name, type(model.get_layer("memory"))) == ("net", FusedLSTM)
    assert model.get_layer("conv1").activation is keras.activations.tanh


def test_own_types():
    def residual(x, name, **options):
        return L.Add(name=name)([x, L.Rescaling(**options)(x)])

    spec = [["residual", {"scale": 2.0}], ["pool", {"window": 7}]]
    model = sequential(spec, (7, 2), layers={"residual": residual, "pool": L.AveragePooling1D})
    np.testing.assert_allclose(run(model, SIGNAL), 3 * SIGNAL.mean(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_file_and_integer_input(tmp_path, encoding):
    text = json.dumps([["Embedding", {"input_dim": 5, "output_dim": "$n"}], ["conv"]])
    (tmp_path / "net.json").write_text(text, encoding)
    model = sequential(tmp_path / "net.json", (None,), variables={"n": 3}, input_dtype="int32")
    assert (model.input.dtype, model.output_shape, model.layers[1].name) == ("int32", (None, None, 3), "Embedding0")


SERIALIZED = {"module": "this", "class_name": "function", "config": "s"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (["convv"], "Unknown type. Did you mean 'conv'"),
        (["LayerNormalisation"], "Did you mean 'LayerNormalization'"),
        (["conv", {"filter": 2}], "Unknown option 'filter'. Did you mean 'filters'"),
        (["Dense", {"unit": 2}], "Unknown option 'unit'. Did you mean 'units'"),
        (["dropout"], r"Unknown option 'rat' in `defaults\['dropout'\]`. Did you mean 'rate'"),
        (["conv", {"chan": 2, "filters": 3}], "mean the same"),
        (["dense"], "'units' is required"),
        (["dense", {"units": "$widht"}], r"'\$widht' is not in `variables`. Did you mean '\$width'"),
        (["dense", {"units": "2 * 4"}], "`units` must be an integer"),
        (["dense", {"units": 2, "act": "rellu"}], "Did you mean 'relu'"),
        (["dense", {"units": 2, "act": "relu", "alpha": 0.1}], "only if `activation` is 'leaky_relu'"),
        (["dense", {"units": 2, "l2": -1}], "`l2` must be a number"),
        (["conv", {"bias": "false"}], "`use_bias` must be one of"),
        (["conv", {"window": [3, 3]}], "a list of 1"),
        (["conv", {"window": 9, "padding": "valid"}], r"on input \(None, 7, 2\)"),
        (["pool", {"window": 8, "padding": "valid"}], r"on input \(None, 7, 2\)"),
        (["Conv2D", {"filters": 1, "kernel_size": 1}], r"on input \(None, 7, 2\)"),
        (["reshape", {"shape": [7, 2]}], r"must hold 14 values.* Did you mean \[-1, 7, 2\]"),
        (["normalize", {"mean": [1, 2, 3]}], "match the input's last axes"),
        (["normalize", {"scale": 0}], "`scale` not 0"),
        (["batch_norm", {"axis": 0}], "`axis` must be one of"),
        (["pool", {"name": "activation0"}], "taken by entry 0"),
        (["pool", 3], "options must be a dict"),
        ("pool", r"must be \[type\] or"),
        (["Lambda", {"function": "lambda x: x"}], "this type runs code"),
        (["TFSMLayer", {"filepath": "model"}], "this type runs code"),
        (["this.s"], "Unknown type"),
        (["activation", {"func": "this.s"}], "must name a Keras activation"),
        (["activation", {"func": SERIALIZED}], "may not hold a serialized object"),
        (["Dense", {"units": 1, "kernel_initializer": SERIALIZED}], "may not hold a serialized object"),
        (["reshape", {"shape": json.loads("[" * 20 + "]" * 20)}], "nested up to 16 deep"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(ValueError, match=f"(?s)^Entry 1 .*{message}"):
        sequential([["activation"], entry], (7, 2), {"dropout": {"rat": 0.1}}, {"width": 2})
    assert "this" not in sys.modules


@pytest.mark.parametrize("entry", [["conv"], ["pool"], ["lstm", {"units": 1}]])
def test_a_wrong_rank_is_named(entry):
    with pytest.raises(ValueError, match=r"Entry 1 .* on input \(None, 14\): The input must be .* 'reshape' first"):
        sequential([["reshape"], entry], (7, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spec": []}, "1 to 250 entries"),
        ({"spec": [["pool"]] * 251}, "1 to 250 entries"),
        ({"input_shape": 7}, "`input_shape` must be"),
        ({"defaults": {"pol": {}}}, "unknown type 'pol'. Did you mean 'pool'"),
        ({"variables": [1]}, "`variables` must be a dict"),
        ({"layers": {"pool": "MaxPooling1D"}}, "must be a Keras layer class"),
        ({"layers": {"pool": lambda x, name: None}}, "Entry 0 .* must return a Keras tensor"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        sequential(**{"spec": [["pool"]], "input_shape": (7, 2), **arguments})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[["pool"],\n]', "not a layer list in JSON.* line 2"),
        (b'[["pool", {"window": 2, "window": 3}]]', "'window' is repeated"),
        (b'[["p\xff"]]', "not a layer list in JSON"),
        (b"[" * 100_000, "not a layer list in JSON"),
        (b" " * (2**20 + 1), "has more"),
        (b'[["pol"]]', "Did you mean 'pool'"),
    ],
    ids=["syntax", "repeat", "encoding", "deep", "huge", "type"],
)
def test_a_bad_file_is_named(tmp_path, data, message):
    (tmp_path / "net.json").write_bytes(data)
    with pytest.raises(ValueError, match=rf"net\.json.*{message}"):
        sequential(tmp_path / "net.json", (7, 2))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 4) | st.floats() | st.sampled_from(["relu", "valid", "$n", "$m", ""]),
    lambda values: st.lists(values, max_size=3),
    max_leaves=3,
)
OPTIONS = {
    "conv": [*SHORT, "padding", "batch_norm", "l2"],
    "deconv": [*SHORT, "padding"],
    "pool": ["window", "stride", "padding"],
    "dense": ["units", "act"],
    "batch_norm": ["axis", "momentum"],
    "normalize": ["mean", "scale"],
    "reshape": ["shape", "name"],
}
ENTRIES = st.one_of(
    st.tuples(st.just(kind), st.dictionaries(st.sampled_from(names), VALUES, max_size=2))
    for kind, names in OPTIONS.items()
)


@settings(max_examples=100)
@given(st.lists(ENTRIES, min_size=1, max_size=2))
def test_any_list_runs_or_names_an_entry(spec):
    refusal = None
    try:
        model = sequential(spec, (7, 2), variables={"n": 2})
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        assert run(model, SIGNAL).shape[1:] == model.output_shape[1:]
    else:
        assert refusal.startswith("Entry ")


@portable
def test_every_type_trains_and_reloads(tmp_path):
    spec = [["normalize", {"mean": [1, 2], "scale": 3}], ["conv", LEAKY | {"batch_norm": True}], ["pool"]]
    spec += [["deconv", LEAKY], ["batch_norm"], ["lstm", {"units": 3, "return_sequences": True}], ["dropout"]]
    spec += [["reshape"], ["activation", LEAKY], ["dense", {"units": 6, "l2": 0.1}]]
    model = sequential(spec, (7, 2))
    before = model.get_layer("conv1_linear").get_weights()[0]
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch(SIGNAL, FLAT)
    assert not np.array_equal(model.get_layer("conv1_linear").get_weights()[0], before)
    model.save(tmp_path / "net.keras")
    np.testing.assert_array_equal(run(keras.saving.load_model(tmp_path / "net.keras"), SIGNAL), run(model, SIGNAL))


@pytest.mark.slow
@tensorflow_only
@pytest.mark.thorough
def test_mnist_is_learned_and_reloads_in_a_new_process(real_data, tmp_path):
    from keras_seq.data.tfrecords import tfrecord_dataset

    records = tfrecord_dataset(real_data / "tfrecords" / "mnist.tfrecord", "image_class", batch_size=1000)
    x, y = next(records.as_numpy_iterator())
    spec = [["reshape", {"shape": [-1, 28, 28, 1]}], ["normalize", {"mean": x[:800].mean(), "scale": x[:800].std()}]]
    spec += [["conv", {"chan": 16}], ["pool"], ["conv", {"chan": 32}], ["pool"], ["reshape"], ["dropout"]]
    model = sequential(
        [*spec, ["dense", {"units": 10, "act": "softmax"}]], (784,), {"conv": {"window": 5, "act": "relu"}}
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(x[:800], y[:800], epochs=8, verbose=0)
    expected = run(model, x[800:])
    accuracy = np.mean(expected.argmax(1) == y[800:])
    print(f"Held-out accuracy: {accuracy}")
    assert accuracy > 0.9

    model.save(tmp_path / "net.keras")
    np.save(tmp_path / "x.npy", x[800:])
    code = (
        "import os, sys, keras, keras_seq, numpy as np; os.chdir(sys.argv[1]);"
        "np.save('y.npy', keras.saving.load_model('net.keras')(np.load('x.npy')))"
    )
    run_python("-c", code, tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-6)
