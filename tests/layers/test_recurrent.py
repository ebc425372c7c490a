import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_seq as ks
from keras_seq._native import library
from keras_seq.layers import FusedGRU, FusedLSTM, fuse
from tests.helpers import numpy, tensorflow_only, thorough

BACKEND = keras.backend.backend()
KINDS = {"lstm": (keras.layers.LSTM, FusedLSTM), "gru": (keras.layers.GRU, FusedGRU)}

# Keras 3.16's own recurrent layers say this of every mask, and then use it.
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def pair(shape, wrap=lambda layer: layer, units=5, cell="lstm", **options):
    stock, fused = (wrap(kind(units, seed=1, **options)) for kind in KINDS[cell])
    stock.build(shape)
    fused.build(shape)
    rng = np.random.default_rng(0)
    stock.set_weights([rng.normal(0, 0.4, weight.shape) for weight in stock.weights])
    fused.set_weights(stock.get_weights())
    return stock, fused


@pytest.fixture
def calls(monkeypatch):
    """Whether each call of the native kernel was a backward one."""
    made = []
    run = library.run

    def spy(operation, **fields):
        if operation in ("recurrence_forward", "recurrence_backward"):
            made.append(operation == "recurrence_backward")
        run(operation, **fields)

    monkeypatch.setattr(library, "run", spy)
    return made


def loss_of(outputs):
    return sum(keras.ops.sum(keras.ops.sin(3 * keras.ops.cast(y, "float32") + n)) for n, y in enumerate(outputs))


def outputs_and_gradients(layer, x, state=None, mask=None, training=True, **function):
    if BACKEND == "torch":
        import torch

        x, *state = (each.detach().requires_grad_() for each in [x, *(state or [])])
        outputs = keras.tree.flatten(layer(x, initial_state=state or None, mask=mask, training=training))
        gradients = torch.autograd.grad(loss_of(outputs), [x, *state, *(w.value for w in layer.trainable_weights)])
        return [numpy(value) for value in (*outputs, *gradients)]
    if BACKEND == "jax":
        import jax

        def loss(x, state, weights):
            others = [each.value for each in layer.non_trainable_variables]
            outputs, _ = layer.stateless_call(weights, others, x, initial_state=state, mask=mask, training=training)
            return loss_of(keras.tree.flatten(outputs)), outputs

        gradients, outputs = jax.jit(jax.grad(loss, (0, 1, 2), True))(
            x, state, [w.value for w in layer.trainable_weights]
        )
        return [numpy(value) for value in jax.tree.leaves([outputs, gradients])]
    import tensorflow as tf

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch([x, state or []])
            outputs = tf.nest.flatten(layer(x, initial_state=state, mask=mask, training=training))
            loss = loss_of(outputs)
        return outputs + tape.gradient(loss, [x, *(state or []), *layer.trainable_weights])

    return [numpy(value) for value in (tf.function(run, autograph=False, **function) if function else run)(x)]


def assert_same(layers, *arguments, tolerance=3e-5, **options):
    expected, got = (outputs_and_gradients(layer, *arguments, **options) for layer in layers)
    for a, b in zip(expected, got, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(b.astype(float), a.astype(float), atol=tolerance * max(1, np.abs(a).max()))


def random(*shape):
    return keras.random.normal(shape)


def holes(*shape):
    mask = np.random.default_rng(0).random(shape) < 0.7
    mask[0] = False
    return keras.ops.convert_to_tensor(mask)


FUSED = [
    {"return_sequences": True, "return_state": True},
    {"return_state": True, "go_backwards": True},
    {"return_sequences": True, "go_backwards": True, "use_bias": False},
    {"return_sequences": True, "zero_output_for_mask": True},
    {"zero_output_for_mask": True},
    {"dropout": 0.4},
    {},
]
STOCK = [{"dropout": 0.4, "recurrent_dropout": 0.3}, {"activation": "softsign"}, {"unroll": True}]


@pytest.mark.portable
@pytest.mark.parametrize(
    ("cell", "options", "masked"),
    [
        # Every option is in the usual run once with a mask and once without, and the two cells take turns.
        (cell, options, masked)
        if (i + masked + (cell == "gru")) % 2 and (BACKEND != "jax" or i < 2)
        else thorough(cell, options, masked)
        for cell in KINDS
        for i, options in enumerate(FUSED + STOCK)
        for masked in (False, True)
    ],
    ids=str,
)
def test_matches_stock(cell, options, masked, calls):
    state = [random(19, 5) for _ in range(2 if cell == "lstm" else 1)]
    assert_same(pair((19, 7, 3), cell=cell, **options), random(19, 7, 3), state, holes(19, 7) if masked else None)
    assert calls == ([False, True] if options in FUSED and library.is_on() else [])


@tensorflow_only
@pytest.mark.slow
@settings(max_examples=4)
@given(
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 40), st.integers(1, 9)),
    units=st.integers(1, 37),
    cell=st.sampled_from(list(KINDS)),
)
def test_matches_stock_at_any_size(sizes, units, cell):
    assert_same(pair((None, None, sizes[2]), units=units, cell=cell, return_sequences=True), random(*sizes))


@tensorflow_only
def test_a_gru_that_resets_first_is_the_stock_one():
    assert_same(pair((19, 7, 3), cell="gru", reset_after=False), random(19, 7, 3))


@tensorflow_only
def test_no_graph_that_may_be_kept_calls_python(tmp_path):
    import tensorflow as tf

    model = keras.Sequential([keras.Input((4, 3)), FusedGRU(2, return_sequences=True), FusedLSTM(2)])
    model.predict_on_batch(random(2, 4, 3))
    module = tf.Module()
    module.model, module.train = model, tf.function(lambda x: model(x, training=True), autograph=False)
    module.train(random(2, 4, 3))
    tf.saved_model.save(module, tmp_path)
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()
    function = tf.function(lambda x: model(x), autograph=False)
    function(x := random(2, 4, 3))
    assert "PyFunc" not in str(function.get_concrete_function(x).graph.as_graph_def())


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.parts = [keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True)), keras.layers.GRU(1)]

    def call(self, x):
        return self.parts[1](self.parts[0](x))


@pytest.mark.portable
def test_fuse_reaches_every_layer_of_a_model_in_use(calls):
    model, x = Tagger(), np.random.normal(size=(4, 3, 2))
    model.compile("adam", "mse")
    before = model.predict_on_batch(x)
    assert fuse(model) is model
    np.testing.assert_allclose(model.predict_on_batch(x), before, atol=1e-6)
    assert isinstance(model.parts[0].backward_layer, FusedLSTM)
    assert isinstance(model.parts[1], FusedGRU)
    assert len(calls) == 3 * library.is_on()
    assert model.train_on_batch(x, before + 1) == pytest.approx(1, abs=1e-5)
    assert model.predict_on_batch(x).mean() > before.mean()


@pytest.mark.portable
def test_a_resumed_run_takes_the_same_path_to_the_same_end(tmp_path, calls):
    x = np.random.normal(size=(12, 3, 1)).astype("float32")

    def run(folder, epochs):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3, 1)), FusedLSTM(4)])
        model.compile("sgd", "mse")
        checkpoint = ks.callbacks.Checkpoint(tmp_path / folder)
        model.fit(
            ks.data.array_dataset(x, x[:, 0], batch_size=8),
            epochs=epochs,
            shuffle=False,
            verbose=0,
            callbacks=[checkpoint],
        )
        return model.get_weights()

    run("resumed", 1)
    calls.clear()
    resumed = run("resumed", 2)
    assert calls.count(True) == 2 * library.is_on()
    np.testing.assert_equal(resumed, run("unbroken", 2))


def test_a_fused_model_saves_as_ours(tmp_path):
    model = fuse(keras.Sequential([keras.Input((3, 2)), keras.layers.LSTM(2, name="memory")]))
    model.save(tmp_path / "fused.keras")
    loaded = keras.saving.load_model(tmp_path / "fused.keras")
    assert isinstance(loaded.get_layer("memory"), FusedLSTM)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.portable
def test_show_versions_names_the_path(capsys, monkeypatch):
    ks.show_versions()
    assert ("recurrent layers: native" in capsys.readouterr().out) == library.is_on()
    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    ks.show_versions()
    assert "recurrent layers: native" not in capsys.readouterr().out


@tensorflow_only
def test_gradients_at_inference():
    assert_same(pair((19, 7, 3), recurrent_dropout=0.5), random(19, 7, 3), training=False)


@tensorflow_only
def test_bidirectional():
    layers = pair((19, 7, 3), keras.layers.Bidirectional, return_sequences=True)
    assert isinstance(layers[1].backward_layer, FusedLSTM)
    assert_same(layers, random(19, 7, 3), mask=holes(19, 7))


@tensorflow_only
@pytest.mark.parametrize("jit_compile", [False, True])
def test_unknown_batch_and_length(jit_compile):
    import tensorflow as tf

    signature = [tf.TensorSpec((None, None, 3))]
    layers = pair((None, None, 3), return_sequences=True)
    assert_same(layers, random(1, 9, 3), input_signature=signature, jit_compile=jit_compile)


@tensorflow_only
@pytest.mark.parametrize(("dtype", "tolerance"), [("mixed_bfloat16", 0.08), ("mixed_float16", 0.01), ("float64", 1e-6)])
def test_dtype_policies(dtype, tolerance):
    assert_same(pair((19, 7, 3), dtype=dtype), random(19, 7, 3), tolerance=tolerance)


@pytest.mark.portable
def test_stateful_calls_and_weights_move_back():
    stock, fused = pair((2, 4, 3), stateful=True)
    fused.set_weights([weight * 0.5 for weight in fused.get_weights()])
    stock.set_weights(fused.get_weights())
    for _ in range(2):
        x = random(2, 4, 3)
        np.testing.assert_allclose(numpy(fused(x)), numpy(stock(x)), atol=1e-5)


@pytest.mark.portable
# PyTorch's compiler raises both of these itself, on the stock layer too.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
@pytest.mark.parametrize("jit_compile", ["auto", thorough(True)])
def test_fit_with_a_short_last_batch_matches_stock(jit_compile):
    x, y = np.random.normal(size=(21, 6, 3)), np.random.normal(size=(21, 5))
    x[:5, 4:] = 0
    weights = []
    for layer in pair((None, 6, 3)):
        model = keras.Sequential([keras.Input((6, 3)), keras.layers.Masking(), layer])
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=jit_compile)
        model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0)
        weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_config_keeps_use_cudnn():
    assert FusedLSTM.from_config(FusedLSTM(2, use_cudnn=False).get_config()).use_cudnn is False
