import keras
import numpy as np
import pytest
import scipy.signal

import keras_seq as ks
from keras_seq._native import library
from keras_seq.models import Conv1DLSTM
from tests.helpers import numpy, slope

pytestmark = pytest.mark.portable

X, Y = ks.datasets.make_signals(160, length=48, num_classes=2, noise=0.3)


def test_learns_from_raw_values_on_a_loader():
    x = np.concatenate([1000 + 50 * X, np.full((160, 48, 1), 7)], axis=-1)
    model, train = Conv1DLSTM((48, 3), 2, units=8), ks.data.array_dataset(x[:128], Y[:128], shuffle=True)
    model.adapt(train)
    model.compile()
    history = model.fit(train, validation_data=(x[128:], Y[128:]), epochs=10, verbose=0).history
    assert sorted(history) == ["accuracy", "loss", "val_accuracy", "val_loss"]
    assert history["val_accuracy"][-1] > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"conv": [(4, 3), ("max", 3, 2), (3, 3), ("avg", 4, 3)]},
        {"conv": [("max", 2, 4), (3, 3)], "normalization": "layer", "readout": "last", "units": [3, 2]},
        {"conv": [], "readout": "last", "whiten": True},
    ],
    ids=str,
)
def test_padding_changes_nothing(options):
    model, x = Conv1DLSTM((None, 2), 2, **{"units": 4, "dropout": 0.0, **options}), X[:3, :13].copy()
    model.adapt(X)
    x[0, 6:] = np.nan
    padded = np.pad(x, [(0, 0), (0, 7), (0, 0)], constant_values=np.nan)
    np.testing.assert_allclose(numpy(model(padded, training=True)), numpy(model(x, training=True)), atol=1e-5)
    np.testing.assert_allclose(numpy(model(padded))[:1], numpy(model(x[:1, :6])), atol=1e-5)


def test_equals_stock_layers():
    model = Conv1DLSTM(
        (48, 2), 2, [(30, 4), ("max", 2, 2), (3, 4), ("avg", 3, 3)], 6, normalization=None, readout="last"
    )
    layers = keras.layers
    stock = keras.Sequential([keras.Input((48, 2))])
    for size, pool in ((30, layers.MaxPooling1D(2)), (3, layers.AveragePooling1D(3))):
        stock.add(layers.Conv1D(4, size, padding="same", activation="relu"))
        stock.add(pool)
    stock.add(layers.LSTM(6))
    stock.add(layers.Dense(2, "softmax"))
    stock.set_weights([numpy(weight) for weight in model.trainable_weights])
    np.testing.assert_allclose(numpy(model(X[:4])), numpy(stock(X[:4])), atol=1e-5)


def test_adapt_skips_gaps_and_a_gap_counts_as_the_mean():
    x = np.float32([[[1, 5, 10], [np.nan, 5, 20], [5, 5, 30]]])
    model = Conv1DLSTM((3, 3), 2, conv=[], units=2)
    model.adapt(x, unscaled=[2])
    np.testing.assert_allclose(model.get_layer("standardize").get_weights(), [[3, 5, 0], [2, 1, 1]])
    np.testing.assert_allclose(numpy(model(x)), numpy(model(np.nan_to_num(x, nan=3))))


def test_whitening_finds_the_innovations_of_a_smooth_signal_and_skips_gaps():
    shocks = np.random.default_rng(0).normal(size=(50, 200, 1))
    smooth = scipy.signal.lfilter([1], np.poly([0.8] * 3), shocks, axis=1).astype("float32")
    smooth[0, 100] = np.nan
    model = Conv1DLSTM((200, 1), 2, units=2)
    model.adapt(smooth)
    residual = numpy(model.get_layer("whiten")(model.get_layer("standardize")(smooth), np.isnan(smooth)))[..., 1]
    np.testing.assert_allclose(residual[1:, 16:], shocks[1:, 16:, 0], atol=0.35)
    assert np.flatnonzero(residual[0] == 0).tolist() == [*range(16), *range(100, 117)]
    assert not Conv1DLSTM((200, 1), 2, [], 2).get_config()["whiten"]


def test_the_penalty_covers_every_kernel_and_no_bias():
    model = Conv1DLSTM((48, 2), 2, [(3, 2)], 3, l2=0.01, normalization=None)
    model.set_weights([weight + 0.5 for weight in model.get_weights()])
    model.compile()
    expected = 0.01 * sum((numpy(weight) ** 2).sum() for weight in model.weights if "kernel" in weight.name)
    assert model.evaluate(X, Y, verbose=0, return_dict=True)["penalty"] == pytest.approx(expected, rel=1e-5)


def test_bad_data_is_refused_before_training(tmp_path):
    model = Conv1DLSTM((48, 2), 2, conv=[], units=2)
    model.compile()
    with pytest.raises(ValueError, match="Example 0 of `y` has the label -1"):
        model.fit(X[:2], np.array([-1, 1]))
    with pytest.raises(ValueError, match="one-hot"):
        model.fit(X[:2], np.eye(2))
    with pytest.raises(ValueError, match=r"shape \(batch, 48, 2\). Received: shape \(2, 2, 48\)"):
        model(X[:2].swapaxes(1, 2))
    ks.data.write_fixed_length(tmp_path / "records", np.zeros((2, 48, 2)), [1, 2])
    with pytest.raises(ValueError, match=r"Example 1 of .*records has the label 2"):
        model.fit(ks.data.fixed_length_dataset(tmp_path / "records", (48, 2)))


@pytest.mark.parametrize("options", [{"conv": [(3,)]}, {"units": 0}, {"readout": "max"}, {"dropout": 1}], ids=str)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        Conv1DLSTM((48, 2), 2, **options)


def test_signals_with_no_channel_axis_and_of_another_length():
    x, model = X[:4, :, 0], Conv1DLSTM((48,), 2, conv=[(3, 2), ("max", 2, 2)], units=2)
    model.adapt(x)
    expected = model.predict_on_batch(x[..., None])
    padded = np.pad(x, [(0, 0), (0, 7)], constant_values=np.nan)
    np.testing.assert_allclose(model.predict_on_batch(padded), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"Received: shape \(48, 1\)"):
        model(x[0, :, None])


def test_an_array_that_looks_channels_first_gets_a_warning():
    model = Conv1DLSTM((2, 48), 2, conv=[], units=2)
    model.compile()
    with pytest.raises(UserWarning, match="may be channels-first"):  # Warnings are errors here.
        model.fit(X[:2].swapaxes(1, 2), np.arange(2))


def moved_weights(model):
    return [w + 0.2 * np.sin(np.arange(w.size)).reshape(w.shape) ** 2 for w in model.get_weights()]


def signals_with_gaps(steps):
    x = np.random.default_rng(0).normal(size=(5, steps, 2)).astype("float32")
    x[0, 33:] = np.nan
    x[1, 5] = np.nan
    x[2, 20, 1] = np.nan
    return x


@pytest.mark.portable
def test_training_in_the_kernel_gives_the_weights_that_the_layers_do(monkeypatch):
    x = signals_with_gaps(330)
    start = moved_weights(Conv1DLSTM((330, 2), 2, units=4))
    trained = []
    for native in "10":
        monkeypatch.setenv("KERAS_SEQ_NATIVE", native)
        model = Conv1DLSTM((330, 2), 2, units=4, dropout=0.0)
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(0.1))
        model.train_on_batch(x, np.arange(5) % 2)
        trained.append(model.get_weights())
    assert np.abs(trained[0][3] - start[3]).max() > 1e-4
    for native, plain in zip(*trained, strict=True):
        np.testing.assert_allclose(native, plain, rtol=1e-4, atol=1e-5)


@pytest.mark.portable
@pytest.mark.parametrize(
    ("steps", "options"),
    [(130, {}), (37, {"readout": "last", "units": [5, 3]}), (50, {"conv": [], "logits": True})],
)
def test_an_array_is_predicted_without_the_backend_as_the_layers_would(steps, options, monkeypatch):
    x = signals_with_gaps(steps)
    model = Conv1DLSTM((steps, 2), 3, **{"units": 4, **options})
    model.set_weights(moved_weights(model))
    found = [model.predict(x, verbose=0), model.predict_on_batch(x.astype("float64"))]
    assert (model.predict_function is None) == library.is_on()
    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    for outputs in found:
        assert outputs.dtype == "float32"
        np.testing.assert_allclose(outputs, numpy(model(x)), atol=1e-5)


def test_a_subclass_and_callbacks_get_keras_s_own_prediction():
    class Doubled(Conv1DLSTM):
        def call(self, x, training=False):
            return 2 * super().call(x, training)

    x = signals_with_gaps(37)
    np.testing.assert_allclose(Doubled((37, 2), 2, [], 2).predict_on_batch(x).sum(axis=1), 2, rtol=1e-5)
    seen = []
    callback = keras.callbacks.LambdaCallback(on_predict_begin=seen.append)
    Conv1DLSTM((37, 2), 2, [], 2).predict(x, callbacks=[callback], verbose=0)
    assert len(seen) == 1


@pytest.mark.portable
def test_the_fused_stages_predict_what_the_layers_do(monkeypatch):
    x = np.random.default_rng(0).normal(size=(3, 90, 2)).astype("float32")
    x[0, 33:], x[1, 5] = np.nan, np.nan
    model = ks.models.Conv1DLSTM((90, 2), 2, units=4)
    model.set_weights([w + 0.2 * np.sin(np.arange(w.size)).reshape(w.shape) for w in model.get_weights()])
    model.get_layer("norm0").gamma.assign(np.linspace(-1, 1, 32))
    fused = numpy(model(x)), slope(model, np.nan_to_num(x))
    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    np.testing.assert_allclose(fused[0], numpy(model(x)), atol=1e-5)
    np.testing.assert_allclose(fused[1], slope(model, np.nan_to_num(x)), atol=1e-5)
