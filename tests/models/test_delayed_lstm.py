import pickle
import tracemalloc

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_seq as ks
from keras_seq.models import DelayedLSTM
from keras_seq.models import stream as streams
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

FRAMES = np.random.default_rng(0).normal(3, 2, (30, 2)).astype("float32")
FRAMES[4] = FRAMES[9, 0] = FRAMES[27:] = np.nan


@pytest.fixture(scope="module")
def model():
    model = DelayedLSTM(2, 3, [5, 4], delay=4, dropout=0.5)
    model.adapt(FRAMES, np.arange(30.0).reshape(10, 3))
    return model


@pytest.fixture(scope="module")
def whole(model):
    return numpy(model(FRAMES[None]))[0]


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize(("delay", "low", "high"), [(10, 0, 0.15), (0, 0.95, 1.1)])
def test_only_a_delay_can_learn_from_input_ahead(delay, low, high):
    inputs, targets = ks.datasets.make_delayed_sequences(20, input_dim=1, output_dim=1, delay=10)
    targets = [100 + 20 * y for y in targets]
    model = DelayedLSTM(1, 1, 16, delay)
    model.adapt(inputs[1:], targets[1:])
    model.compile()
    model.fit(
        ks.data.window_dataset(inputs[1:], targets[1:], 100, 10, lookahead=delay, shuffle=True, drop_remainder=True),
        epochs=30,
        verbose=0,
    )
    assert low < np.sqrt(np.mean((model.predict(inputs[0]) - targets[0]) ** 2)) / targets[0].std() < high


def test_an_output_sees_exactly_delay_frames_ahead(model, whole):
    changed = FRAMES.copy()
    changed[15] += 5
    assert np.flatnonzero(np.abs(numpy(model(changed[None]))[0] - whole).max(axis=1) > 1e-6)[0] == 11


def test_padding_changes_nothing_and_the_end_repeats_the_last_frame(model, whole):
    np.testing.assert_allclose(numpy(model(FRAMES[None, :27]))[0], whole[:27], atol=1e-4)
    np.testing.assert_allclose(numpy(model(FRAMES[None, np.minimum(np.arange(31), 26)]))[0, :27], whole[:27], atol=1e-4)


@given(cuts=st.lists(st.integers(0, 30), max_size=8) | st.just(list(range(30))))
def test_streaming_in_any_chunks_equals_the_whole(model, whole, cuts):
    stream = model.stream()
    for _ in range(2):
        outputs = [stream.push(chunk) for chunk in np.split(FRAMES, sorted(cuts))]
        np.testing.assert_allclose(np.concatenate([*outputs, stream.flush()]), whole, atol=1e-4)


def test_recordings_are_predicted_in_pieces(model, whole, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK", 17)
    before = FRAMES.copy()
    np.testing.assert_allclose(model.predict([FRAMES])[0], whole, atol=1e-4)
    np.testing.assert_allclose(model.predict(FRAMES[None])[0], whole, atol=1e-4)
    np.testing.assert_array_equal(FRAMES, before)


@tensorflow_only
def test_a_long_recording_needs_no_copy(model):
    frames = np.zeros((200_000, 2), "float32")
    model.predict(frames[:8192])
    tracemalloc.start()
    outputs = model.predict(frames[: 48 * 4096])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * outputs.nbytes


def test_loss_and_rmse_cover_the_weighted_frames_in_their_own_units(model, whole):
    model.compile()
    weights, targets = (np.arange(30) >= 20).astype("float32"), whole + np.where(np.arange(30) >= 20, 2, 50)[:, None]
    results = model.evaluate(FRAMES[None], targets[None], sample_weight=weights[None], verbose=0, return_dict=True)
    assert results == pytest.approx({"loss": 4 / np.arange(0, 30, 3).var(), "rmse": 2}, rel=1e-3)


def test_constant_features_give_no_nan_and_bad_targets_are_named():
    model = DelayedLSTM(1, 1, 2)
    model.adapt(np.ones(5), np.ones(5))
    assert np.isfinite(model.stream().push(np.arange(3))).all()
    model.compile()
    with pytest.raises(ValueError, match="Sequence 1 of `y` must be finite"):
        model.fit(np.ones((2, 1, 1)), np.array([[[0]], [[np.inf]]]))
    with pytest.raises(ValueError, match="All are missing"):
        model.fit(np.ones((2, 1, 1)), np.full((2, 1, 1), np.nan))
    with pytest.raises(ValueError, match=r"shape \(time, 1\)"):
        model.stream().push(np.ones((2, 2)))


def test_a_missing_target_weighs_nothing(model, whole):
    errors = np.random.default_rng(0).normal(size=whole.shape)
    errors[5:9] = errors[12:, 1] = np.nan
    model.compile("sgd", metrics=[keras.metrics.MeanSquaredError(name="mse")])
    results = model.test_on_batch(FRAMES[None], (whole + errors)[None], return_dict=True)
    expected = np.nanmean(errors**2)
    assert results == pytest.approx({"loss": expected / np.arange(0, 30, 3).var(), "mse": expected}, rel=1e-3)


def test_a_label_for_each_frame():
    model, labels = DelayedLSTM(2, num_classes=3, units=4, delay=2), np.arange(30.0) % 3
    labels[3], labels[20:] = np.nan, -1
    model.adapt(FRAMES, labels)
    model.compile()
    stream, known = model.stream(), labels >= 0
    chances = np.concatenate([stream.push(FRAMES), stream.flush()])
    np.testing.assert_allclose(numpy(model(FRAMES[None]))[0], chances, atol=1e-5)
    right = labels[known].astype(int)
    expected = {"loss": -np.log(chances[known, right]).mean(), "accuracy": np.mean(chances[known].argmax(1) == right)}
    history = model.fit(ks.data.window_dataset(FRAMES, labels, 30), verbose=0).history
    assert {name: values[0] for name, values in history.items()} == pytest.approx(expected, rel=1e-4)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    for data in (FRAMES[None], 1 + labels[None]), (ks.data.window_dataset(FRAMES, 1 + labels, 9),):
        with pytest.raises(ValueError, match=r"Frame 2 of sequence 0 of .* has the label 3"):
            model.fit(*data)


def test_labels_given_to_a_regressor_are_noticed():
    model = DelayedLSTM(1, 1, 2)
    with pytest.warns(UserWarning, match="3 whole numbers.*`num_classes`"):
        model.adapt(np.arange(300.0), np.arange(300) % 3)


def test_a_pickled_stream_carries_on_with_the_weights_that_it_had():
    model = DelayedLSTM(2, 1, units=[3, 4], delay=2)
    frames = np.random.default_rng(0).normal(size=(20, 2))
    frames[9] = np.nan
    expected = model.predict(frames)
    stream = model.stream()
    first = stream.push(frames[:10])
    model.set_weights([weight + 1 for weight in model.get_weights()])
    restarted = pickle.loads(pickle.dumps(stream))
    found = np.concatenate([first, restarted.push(frames[10:]), restarted.flush()])
    np.testing.assert_allclose(found, expected, atol=1e-5)
