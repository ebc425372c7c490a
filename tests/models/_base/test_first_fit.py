"""`fit` needs no preparation: it adapts, shuffles, and scores only frames whose look-ahead is in their window."""

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend.internals import inner_optimizers
from keras_seq._backend.pipelines import loader_of
from tests.helpers import tensorflow_only, thorough

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)
X = RNG.normal(50, 9, (8, 5, 2)).astype("float32")
Y = RNG.normal(1000, 3, (8, 5, 1)).astype("float32")


class Halves(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return X[index::2], Y[index::2]


def regressor(**options):
    model = ks.models.DelayedLSTM(2, 1, 2, **options)
    model.compile()
    return model


def statistics(model):
    names = ("standardize_inputs", "standardize_targets")
    return np.concatenate([weight for name in names for weight in model.get_layer(name).get_weights()])


DATA = {
    "arrays": lambda: {"x": X, "y": Y},
    "split": lambda: {"x": np.concatenate([X, 0 * X]), "y": np.concatenate([Y, 0 * Y]), "validation_split": 0.5},
    "tensors": lambda: {"x": keras.ops.convert_to_tensor(X), "y": keras.ops.convert_to_tensor(Y)},
    "loader": lambda: {"x": ks.data.array_dataset(X, Y, batch_size=3, repeat=True), "steps_per_epoch": 1},
    "PyDataset": lambda: {"x": Halves()},
    "generator": lambda: {"x": (Halves()[index] for index in range(2)), "shuffle": False},
}


@pytest.mark.parametrize("kind", DATA)
def test_the_first_fit_adapts(kind):
    expected = regressor()
    expected.adapt(X, Y)
    model = regressor()
    model.fit(**DATA[kind](), epochs=0, verbose=0)
    np.testing.assert_allclose(statistics(model), statistics(expected), rtol=1e-5)


def test_a_classifier_adapts_and_uses_up_no_pass():
    train = ks.data.array_dataset(X, np.arange(8) % 2, shuffle=True)
    model = ks.models.Conv1DLSTM((5, 2), 2, conv=[], units=2)
    model.compile()
    model.fit(train, epochs=0, verbose=0)
    np.testing.assert_allclose(model.get_layer("standardize").get_weights()[0], X.mean(axis=(0, 1)), rtol=1e-5)
    assert loader_of(train).position.next_pass == 0


def test_what_was_adapted_stays_and_a_frame_without_weight_is_left_out():
    model = regressor()
    model.adapt(X, unscaled=[0, 1])
    weights = np.ones((8, 5)) * (np.arange(5) > 0)
    model.fit(X, Y * weights[..., None], sample_weight=weights, epochs=0, verbose=0)
    np.testing.assert_allclose(statistics(model), [0, 0, 1, 1, Y[:, 1:].mean(), Y[:, 1:].std()], rtol=1e-5)


def test_weights_that_were_trained_on_raw_values_go_on_seeing_them():
    trained = regressor()
    trained.train_on_batch(X, Y)
    model = regressor()
    model.set_weights(trained.get_weights())
    model.fit(X, Y, epochs=0, verbose=0)
    np.testing.assert_equal(model.get_weights(), trained.get_weights())


def order_of(data, **options):
    """The targets in the order in which `fit` trains on them."""
    seen = []

    def loss(y, prediction):
        seen.extend(keras.ops.convert_to_numpy(y).ravel().astype(int).tolist())
        return keras.ops.mean(prediction, axis=-1)

    model = ks.models.DelayedLSTM(1, 1, 2)
    model.compile("sgd", loss, metrics=[], run_eagerly=True)
    model.fit(data, verbose=0, **options)
    return seen


@tensorflow_only
def test_fit_shuffles_a_loader_and_leaves_the_loader_as_it_is():
    numbers = np.arange(12.0)[:, None, None]
    loader = ks.data.array_dataset(numbers, numbers, seed=3)
    shuffled = order_of(ks.data.array_dataset(numbers, numbers, shuffle=True, seed=3), epochs=2)
    assert shuffled[:12] != shuffled[12:] != list(range(12))
    assert order_of(loader) == shuffled[:12]
    mapped = loader.map(lambda x, y: (x, y + 1)).map(lambda x, y: (x, 2 * y), num_parallel_calls=2)
    options = type(loader.options())()
    piped = mapped.prefetch(1).with_options(options).repeat(1)
    assert order_of(piped, shuffle=True) == [2 * (number + 1) for number in shuffled[12:]]
    assert order_of(loader, shuffle=False) == list(range(12))
    with pytest.raises(ValueError, match="Build the loader with shuffle=True"):
        order_of(loader.cache(), shuffle=True)


def test_a_frame_whose_look_ahead_is_cut_off_is_not_scored():
    x = X.reshape(-1, 2)[:12]
    y = np.ones((12, 1), "float32")
    y[[4, 5]] = 1e6  # The last two frames of the first window. Those of the second end the recording.
    y[11] = 100
    windows = ks.data.window_dataset(x, y, 6)
    model = regressor(delay=2)
    rmse = model.evaluate(windows, steps=1, verbose=0, return_dict=True)["rmse"]
    assert rmse == pytest.approx(100 / np.sqrt(10), rel=0.1)
    assert next(windows.as_numpy_iterator())[2].all()
    assert model.fit(windows, steps_per_epoch=1, shuffle=False, verbose=0).history["rmse"][0] < 100
    with pytest.raises(ValueError, match="length=2, warmup=0, delay=2"):
        model.fit(ks.data.window_dataset(x, y, 2), verbose=0)


def test_windows_are_laid_as_if_they_had_been_given_the_delay():
    def history(**options):
        keras.utils.set_random_seed(0)
        windows = ks.data.window_dataset(X.reshape(-1, 2), Y.reshape(-1, 1), 6, warmup=1, seed=0, **options)
        model = regressor(delay=2)
        return model.fit(windows, validation_data=windows, verbose=0).history, model.evaluate(windows, verbose=0)

    assert history() == history(lookahead=2)


def test_a_click_models_penalty_follows_the_rows_that_it_first_trains_on():
    def settings(model, rows):
        model.compile()
        ids = np.zeros((rows, 2), int)
        model.fit(ids, np.ones(rows), batch_size=10, epochs=0, verbose=0)
        optimizer = inner_optimizers(model.optimizer)[0]
        return optimizer.table_l2, optimizer.average

    model = ks.models.AutoFM([2, 2], search=False)
    assert settings(model, 300) == pytest.approx((100 / 300, 0.9))
    model.train_on_batch(np.zeros((2, 2), int), np.ones(2))
    assert settings(model.grown([3, 2]), 60) == pytest.approx((100 / 300, 0.5))


def test_a_click_model_starts_from_the_share_of_clicks():
    ids = np.zeros((98, 2), int)
    model = ks.models.AutoFM([2, 2], interactions=[], search=False)
    model.compile()
    model.fit(ids, np.arange(98) < 9, epochs=0, verbose=0)
    assert model.predict_on_batch(ids)[0, 0] == pytest.approx(0.1)


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("kind", [ks.models.AutoFM, thorough(ks.models.AutoDeepFM)])
def test_a_click_models_defaults_beat_a_constant_on_rare_ids(kind):
    x, y, _, _ = ks.datasets.make_clicks(14_000, num_fields=8, field_size=100, num_pairs=2)
    model = kind([100] * 8)
    model.compile()
    model.fit(x[:10_000], y[:10_000], batch_size=256, epochs=8, verbose=0)
    rate = y[10_000:].mean()
    constant = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert model.evaluate(x[10_000:], y[10_000:], batch_size=4000, verbose=0)[0] < constant
