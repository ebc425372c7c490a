import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from sklearn.metrics import mean_pinball_loss

from keras_seq.data import forecast_dataset
from keras_seq.losses import QuantileLoss
from keras_seq.models import WindowForecaster

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)
LEVELS = (0.1, 0.3, 0.5, 0.9)


@pytest.fixture(scope="module")
def model():
    model = WindowForecaster(12, 4, targets=2, past=1, known=1, quantiles=LEVELS, units=8)
    model.set_weights([RNG.normal(0, 0.3, weight.shape) for weight in model.get_weights()])
    return model


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-6, 6))
def test_forecasts_rise_scale_with_the_series_and_ignore_what_is_not_yet_known(model, seed, exponent):
    rng = np.random.default_rng(seed)
    windows = np.where(rng.random((3, 16, 4)) < 0.2, np.nan, rng.normal(1, 1, (3, 16, 4))).astype("float32")
    found = model.predict_on_batch(windows)
    assert (np.diff(found, axis=-1) >= 0).all()
    windows[:, 12:, :3] = 1e9
    windows[:, :, :2] *= 10**exponent
    np.testing.assert_allclose(model.predict_on_batch(windows) / 10**exponent, found, rtol=1e-3, atol=1e-3)


def test_it_is_saved(model, tmp_path):
    model.save(tmp_path / "model.keras")
    windows = RNG.normal(size=(3, 16, 4)).astype("float32")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict_on_batch(windows), model.predict_on_batch(windows))
    with pytest.raises(ValueError, match=r"lookback \+ horizon steps"):
        model.predict(windows[:, :12])


def test_the_defaults_learn_series_of_any_size():
    keras.utils.set_random_seed(0)
    wave = np.sin(np.arange(204) * 2 * np.pi / 6)
    model = WindowForecaster(12, 4, units=16)
    model.compile()
    model.fit(forecast_dataset([1e-3 * wave[:200], 1e5 * (wave[:100] + 3)], 12, 4, batch_size=16), epochs=12, verbose=0)
    window = np.concatenate([7 * wave[188:200], np.full(4, np.nan)])[None, :, None]
    np.testing.assert_allclose(model.predict(window, verbose=0).ravel(), 7 * wave[200:], atol=1)


def test_the_dataset_lays_each_window_around_its_cutoff():
    series = [np.array([1.0, 3, np.nan, 7, 9]), np.array([5.0, 5])]
    past = [10 * each for each in series]
    known = [np.arange(5), np.arange(2)]
    ((x, y, weights),) = forecast_dataset(series, 2, 2, past=past, known=known, stride=2)
    nan = np.nan
    first = [[nan, nan, nan], [1, 10, 0], [nan, nan, 1], [nan, nan, 2]]
    second = [[3, 30, 1], [nan, nan, 2], [nan, nan, 3], [nan, nan, 4]]
    np.testing.assert_array_equal(x, [first, second])
    np.testing.assert_array_equal(np.asarray(y)[..., 0], [[3, 0], [7, 9]])
    np.testing.assert_array_equal(np.asarray(weights)[..., 0], [[0.5, 0], [0.5, 0.5]])
    with pytest.raises(ValueError, match="longer than the horizon of 5"):
        forecast_dataset(series, 2, 5)
    with pytest.raises(ValueError, match="`known` must have a row for each step"):
        forecast_dataset(series, 2, 2, known=known[::-1])


def test_the_loss_is_scikit_learns_and_skips_a_missing_target():
    y = RNG.normal(size=20).astype("float32")
    predictions = RNG.normal(size=(20, 4)).astype("float32")
    expected = np.mean([mean_pinball_loss(y[1:], predictions[1:, i], alpha=q) for i, q in enumerate(LEVELS)])
    y[0] = np.nan
    loss = QuantileLoss.from_config(QuantileLoss(LEVELS).get_config())
    assert float(ops.convert_to_numpy(loss(y, predictions))) == pytest.approx(expected * 19 / 20, rel=1e-5)
    with pytest.raises(ValueError, match="an axis of 4 quantiles"):
        loss(y, predictions[:, :3])
