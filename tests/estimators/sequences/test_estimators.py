import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import keras_seq as ks
from keras_seq.estimators import SequenceClassifier, SequenceRegressor
from keras_seq.estimators._base import training
from tests.helpers import may_learn_nothing

QUICK = {"members": ["narrow"], "random_state": 0, "verbose": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
#: The sum of the last two frames' first feature, and the second feature itself.
Y = np.stack([X[:, 0] + np.roll(X[:, 0], 1), 10 + 5 * X[:, 1]], axis=1)
TABLE = pd.DataFrame(X, pd.RangeIndex(100, 400), ["flow", "heat"])


@pytest.fixture
def untrained(monkeypatch):
    """For what does not depend on learning."""
    monkeypatch.setattr(training, "train", lambda *_: 1)


@pytest.mark.parametrize("delay", [0, 2])
def test_the_linear_member_finds_a_moving_average(delay):
    ahead = np.concatenate([X[delay:], np.full((delay, 2), np.nan)])
    y = np.stack([signal.lfilter([1], [1, -0.6], ahead[:, 0]), 10 + 5 * ahead[:, 1]], axis=1)
    model = SequenceRegressor(delay, members=["linear"], verbose=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X)[20:-2], y[20:-2], atol=0.03)


@pytest.mark.parametrize("delay", [0, 2])
def test_the_member_on_lags_finds_an_echo_and_streams_it(delay):
    padded = np.pad(X[:, 0], (11, delay), "edge")
    y = 3 + padded[11 + delay :] - 0.5 * padded[: len(X)]
    model = SequenceRegressor(delay, members=["lags"], verbose=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X)[16:], y[16:], atol=0.01)
    assert model.held_out_["loss"] < 0.05
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    stream = model.stream()
    pieces = [stream.push(X[:7]), stream.push(X[7:]), stream.flush()]
    np.testing.assert_allclose(np.concatenate(pieces), model.predict(X), atol=1e-4)


@may_learn_nothing
@pytest.mark.parametrize("has_validation", [False, True])
def test_a_short_recording_ends_on_every_frame_but_never_on_validation_data(has_validation, monkeypatch):
    shown = []

    def count_targets(model, batches, *_):
        windows = itertools.islice(batches.as_numpy_iterator(), 100)
        first_fold = np.concatenate([y[weights > 0][:, 0] for _, y, weights in windows])
        shown.append(len(np.unique(first_fold[~np.isnan(first_fold)])))
        return 1

    monkeypatch.setattr(training, "train", count_targets)
    validation = (X[200:], Y[200:, 0]) if has_validation else None
    SequenceRegressor(**QUICK).fit(np.split(X[:200], 10), np.split(Y[:200, 0], 10), validation_data=validation)
    assert shown == ([200] if has_validation else [180, 200])


@pytest.fixture(scope="module")
def plant():
    targets = pd.DataFrame(np.where(RNG.random(Y.shape) < 0.2, np.nan, Y), TABLE.index, ["level", "warmth"])
    with pytest.warns(UserWarning, match="'heat' alone gives the label away"):
        return SequenceRegressor(**QUICK).fit(TABLE[:240], targets[:240])


def test_it_learns_past_missing_targets_and_keeps_the_form(plant):
    # A target depends on the frame before it, so the unseen frames are scored within their recording.
    assert plant.score(TABLE, Y, sample_weight=np.arange(300) >= 240) > 0.98
    predicted = plant.predict(TABLE[["heat", "flow"]])
    assert (list(predicted), predicted.index.equals(TABLE.index)) == (["level", "warmth"], True)
    np.testing.assert_array_equal(plant.predict(X), predicted)
    assert [each.shape for each in plant.predict([X, X[:5]])] == [(300, 2), (5, 2)]
    np.testing.assert_array_equal(plant.predict(np.stack([X, X]))[1], predicted)
    with pytest.raises(ValueError, match="no column 'heat'"):
        plant.predict(TABLE[["flow"]])


def test_the_stream_the_model_and_the_saved_file_give_the_same_numbers(plant, tmp_path):
    expected, stream = plant.predict(X), plant.stream()
    pieces = [stream.push(TABLE[["heat", "flow"]][:7]), stream.push(X[7]), stream.push(X[8:]), stream.flush()]
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-4)
    np.testing.assert_allclose(plant.model_.predict(X), expected, atol=1e-4)
    plant.save(tmp_path / "plant.keras")
    for copy in ks.estimators.load(tmp_path / "plant.keras"), pickle.loads(pickle.dumps(plant)):
        pd.testing.assert_frame_equal(copy.predict(TABLE), plant.predict(TABLE))


@pytest.mark.portable
def test_labels_of_any_type_with_some_missing():
    labels = np.where(X[:60, 0] > 0, "up", "down").astype(object)
    labels[::7] = None
    signs = SequenceClassifier(**QUICK).fit(list(X[:60, :1].reshape(12, 5, 1)), list(labels.reshape(12, 5)))
    assert signs.classes_.tolist() == ["down", "up"]
    assert signs.score(X[60:, :1].reshape(-1, 5, 1), np.where(X[60:, 0] > 0, "up", "down").reshape(-1, 5)) > 0.8
    np.testing.assert_array_equal(signs.stream().push(X[:, :1]), signs.predict(X[:, :1]))
    np.testing.assert_allclose(signs.stream(probabilities=True).push(X[:, :1]), signs.predict_proba(X[:, :1]))


@may_learn_nothing
@pytest.mark.parametrize("delay", [0, 10])
def test_the_delay_is_found(untrained, delay):
    inputs, targets = ks.datasets.make_delayed_sequences(4, input_dim=6, delay=delay, noise=0.1)
    estimator = SequenceRegressor("auto", **QUICK).fit(inputs, targets)
    assert delay <= estimator.delay_ == estimator.model_.delay <= 1.5 * delay


@may_learn_nothing
@pytest.mark.parametrize(("memory", "least", "most"), [(1, 16, 16), (40, 40, 64)])
def test_the_warm_up_follows_the_memory(untrained, memory, least, most):
    x = np.random.default_rng(1).normal(size=3000)
    recipes = SequenceRegressor(**QUICK).fit(x, np.convolve(x, np.ones(memory))[:3000]).recipes_
    assert least <= recipes["warmup"][0] <= most


@may_learn_nothing
@pytest.mark.parametrize("split", ["time", "groups", "validation_data"])
def test_no_network_trains_on_the_targets_that_it_is_validated_on(monkeypatch, split):
    seen = {}

    def spy(model, batches, validation, *_):
        if validation is not None:
            for name, dataset in {"trained": batches, "validated": validation}.items():
                some = itertools.islice(dataset.as_numpy_iterator(), 40)
                seen[name] = np.concatenate([y[weights > 0] for _, y, weights in some])
        return 1

    monkeypatch.setattr(training, "train", spy)
    frames = np.arange(300.0)
    options = {"groups": {"groups": frames // 60}, "validation_data": {"validation_data": (X[:50], frames[:50] + 300)}}
    SequenceRegressor(**QUICK).fit(X, frames, **options.get(split, {}))
    for trained, validated in zip(seen["trained"].T, seen["validated"].T, strict=True):
        trained, validated = (
            np.round(each[~np.isnan(each)] * frames.std() + frames.mean()) for each in (trained, validated)
        )
        step = 60 if split == "groups" else 1
        assert len(validated) >= 10
        assert len(set(trained)) > 150
        assert not set(trained // step) & set(validated // step)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:5], Y[:5], "too short"),
        (X, Y[:-1], "length of the inputs, 300 frames. Received: 299"),
        ([X, X], [Y, Y[:9]], "inputs of recording 1, 300 frames. Received: 9"),
        ([X, X], [0, 1], "use SignalClassifier"),
        (X, Y * np.nan, "All are missing"),
        (X, ["up"] * 300, "use SequenceClassifier"),
        (TABLE.assign(day="Monday"), Y, "column 'day' holds text"),
        (X, Y * np.inf, "must be finite"),
    ],
)
def test_bad_data(x, y, message):
    with pytest.raises(ValueError, match=message):
        SequenceRegressor(**QUICK).fit(x, y)


def test_a_target_that_is_seldom_measured_is_not_shrunk():
    y = np.stack([X[:, 0], np.where(np.arange(300) % 5, np.nan, -X[:, 1])], axis=1)
    model = SequenceRegressor(members=["linear"], verbose=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X)[:, 1], -X[:, 1], atol=0.03)


def test_two_groupbys_are_paired_by_their_keys():
    frame = TABLE.assign(machine=np.repeat(["z", "a"], 150), level=2 * X[:, 0])
    inputs, targets = frame.groupby("machine", sort=False)[["flow"]], frame.groupby("machine")["level"]
    model = SequenceRegressor(members=["linear"], verbose=0).fit(inputs, targets)
    assert model.score(inputs, targets) > 0.999
    x, y, _ = next(ks.data.window_dataset(inputs, targets, 10).as_numpy_iterator())
    np.testing.assert_allclose(y, 2 * x)
    with pytest.raises(ValueError, match="grouped by the keys of the inputs"):
        model.score(inputs, frame.groupby(frame["machine"].str.upper())["level"])


def test_a_recording_at_another_rate_is_resampled():
    def recording(step):
        t = np.arange(0, 600, step)
        frame = pd.DataFrame({"t": t, "drive": np.sin(t / 9) + np.sin(t / 23)})
        return ks.data.recordings_from_table(frame, time="t")[0][["drive"]]

    warmth = recording(1)["drive"].ewm(alpha=0.1).mean()
    model = SequenceRegressor(members=["linear"], verbose=0).fit(recording(1), warmth)
    np.testing.assert_allclose(model.predict(recording(2))[20:], warmth[40::2], atol=0.02)
    np.testing.assert_allclose(model.predict(recording(0.5))[80::2], warmth[40:], atol=0.02)
    with pytest.raises(ValueError, match="takes frames at the training's time step"):
        model.stream().push(recording(2))
    with pytest.raises(ValueError, match="in the unit that they had in training"):
        model.predict(recording(1).set_axis(pd.date_range("2024", periods=600, freq="s")))


@pytest.mark.slow
def test_a_class_that_lies_in_one_recording_is_learned_and_can_be_left_again():
    x = [np.sin(pitch * np.arange(1000))[:, None] for pitch in (0.3, 0.9)]
    y = [np.full(1000, name) for name in ("walk", "run")]
    model = SequenceClassifier(**QUICK).fit(x, y, groups=[0, 1])
    assert model.held_out_["how"] == "unbroken stretches"
    assert model.score(np.concatenate([*x, *x]), np.concatenate([*y, *y])) > 0.95


@may_learn_nothing
@pytest.mark.slow
def test_memory_does_not_grow_with_frames_times_classes(untrained):
    frames, classes = 200_000, 400
    x = RNG.normal(size=(frames, 1)).astype("float32")
    tracemalloc.start()
    SequenceClassifier(**QUICK).fit(x, np.arange(frames) // 5 % classes).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * frames * classes * 4
