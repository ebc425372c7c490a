import enum

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.estimators import SignalClassifier, SignalRegressor
from keras_seq.estimators.signals import _members, _task
from keras_seq.estimators.signals._examples import Examples
from tests.helpers import may_learn_nothing, thorough

X, Y = ks.datasets.make_signals(90, length=32, channels=2, noise=0.2)
NAMES = np.array(["low", "middle", "high"])[Y]
QUICK = {"members": ["quantiles"], "verbose": 0, "random_state": 0}


Shade = enum.IntEnum("Shade", "LIGHT DARK")


def changed(place, value):
    x = X.copy()
    x[place] = value
    return x


def test_the_defaults_learn_from_unequal_signals_with_gaps():
    signals = [signal[: 24 + i % 9] for i, signal in enumerate(changed(np.s_[::3, 7, 0], np.nan))]
    model = SignalClassifier(verbose=0).fit(signals[:45], NAMES[:45])
    assert model.members_["name"].tolist() == ["kernels", "differences", "quantiles"]
    assert model.score(signals[45:], NAMES[45:]) > 0.95
    assert model.predict_proba(signals[45:]).max(axis=1).mean() > 0.9
    padded = np.pad(X[45:], [(0, 0), (0, 9), (0, 0)], constant_values=np.nan)
    np.testing.assert_array_equal(model.predict_proba(padded), model.predict_proba(X[45:]))
    with pytest.raises(ValueError, match=r"must be \(examples, time, 2\)"):
        model.predict(X.swapaxes(1, 2))


@pytest.mark.parametrize("many", [thorough(False), True])
def test_regression_of_several_targets_beyond_their_range(many, monkeypatch):
    if many:
        monkeypatch.setattr(_task, "FEW", 10)
        monkeypatch.setattr(_members, "_BLOCK", 40)
    levels = np.random.default_rng(0).normal(size=(90, 1, 2))
    x, y = (0.1 * X + levels).swapaxes(1, 2), levels[:, 0] * [1e4, 1e-3] + [0, 7]
    model = SignalRegressor(["linear_quantiles"], data_format="channels_first", verbose=0).fit(x, y)
    assert model.score(2 * x, 2 * y - [0, 7]) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SignalClassifier, thorough(SignalRegressor)])
def test_the_network_learns_and_is_judged_on_the_validation_data(kind):
    y = Y if kind is SignalClassifier else 1000.0 + 50 * Y
    model = kind(["network"], verbose=0, random_state=0).fit(X[:64], y[:64], validation_data=(X[64:], y[64:]))
    assert model.members_["score"][0] == pytest.approx(model.score(X[64:], y[64:]), abs=1e-3)
    assert model.members_["score"][0] > 0.8


@may_learn_nothing
@pytest.mark.parametrize("many", [False, True])
def test_groups_keep_a_member_from_scoring_by_recognising_them(many, monkeypatch):
    monkeypatch.setattr(_task, "FEW", 200 if many else 240)
    rng, groups = np.random.default_rng(0), np.arange(240) % 80
    x, y = rng.normal(size=(80, 32))[groups] + rng.normal(0, 0.01, (240, 32)), groups % 2
    mixed, apart = (SignalClassifier(**QUICK).fit(x, y, groups=each).held_out_ for each in (None, groups))
    assert mixed["score"] > 0.95
    assert apart["score"] < 0.75
    assert apart["rows"] == _task.FEW


@pytest.mark.parametrize("form", ["windows", "plain"])
def test_overlapping_windows_of_noise_show_no_skill(form):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sway": rng.normal(size=4800), "gait": rng.permutation(["walk", "run"] * 24).repeat(100)})
    x, y, _ = ks.data.windows_from_table(frame, 40, label="gait", stride=5)
    with pytest.warns(UserWarning, match="no better than a constant"):
        model = SignalClassifier(**QUICK).fit(x if form == "windows" else np.asarray(x), y)
    assert model.held_out_["score"] < 0.62


def test_one_recording_for_each_class_gives_sure_answers():
    frame = pd.DataFrame({"sway": np.sin(np.repeat([0.3, 0.9], 600).cumsum()), "gait": np.repeat(["sit", "run"], 600)})
    x, y, groups = ks.data.windows_from_table(frame.assign(file=frame["gait"]), 30, label="gait", by="file")
    model = SignalClassifier(**QUICK).fit(x, y, groups=groups)
    assert model.held_out_["how"].startswith("unbroken stretches")
    assert model.predict_proba(x).max(axis=1).min() > 0.8


def test_windows_at_another_rate_are_resampled():
    def windows(rate):
        t = np.arange(40 * rate) / rate
        runs = t // 10 % 2 == 1
        sway = np.sin(2 * np.pi * t * np.where(runs, 4.1, 2.05))
        return ks.data.windows_from_table(
            pd.DataFrame({"t": t, "sway": sway, "runs": runs}), rate, label="runs", time="t"
        )

    model = SignalClassifier(["kernels"], verbose=0, random_state=0).fit(*windows(60)[:2])
    assert model.schema_.step == pytest.approx(1 / 60)
    assert model.score(*windows(30)[:2]) == model.score(*windows(120)[:2]) == 1


def test_a_groupby_is_paired_with_its_labels_by_key_and_nested_cells_are_signals():
    long = pd.DataFrame({"case": np.arange(90)[::-1].repeat(32), "a": X[..., 0].ravel(), "b": X[..., 1].ravel()})
    signals = long.groupby("case")
    labels = pd.Series(NAMES, np.arange(90)[::-1])
    model = SignalClassifier(**QUICK).fit(signals, labels)
    assert model.score(X, NAMES) > 0.95
    assert model.score(signals, long.assign(y=NAMES.repeat(32)).groupby("case", sort=False)["y"]) > 0.95
    nested = pd.DataFrame({"b": [pd.Series(each) for each in X[..., 1]], "a": list(X[..., 0])})
    np.testing.assert_allclose(model.predict_proba(nested), model.predict_proba(X))


def test_a_wide_table_is_matched_by_name_and_loses_its_saved_index():
    wide = pd.DataFrame(X[..., 0]).add_prefix("step ").reset_index(names="Unnamed: 0")
    model = SignalClassifier(**QUICK).fit(wide, Y)
    assert model.schema_.left_out == {"Unnamed: 0": "a saved index"}
    np.testing.assert_array_equal(model.predict_proba(wide.iloc[:, ::-1]), model.predict_proba(X[..., 0]))


@pytest.mark.parametrize("member", ["quantiles", thorough("network")])
def test_facts_beside_the_signals(member, tmp_path):
    rng = np.random.default_rng(0)
    x, pitch = ks.datasets.make_signals(400, length=32, num_classes=2, noise=0.2)
    facts = pd.DataFrame(
        {"pause": 1e9 + rng.uniform(-1, 1, 400), "lead": rng.choice(["II", "V1", None], 400), "ward": 3}
    )
    y = pitch + 2 * np.abs(facts["pause"] - 1e9) + (facts["lead"] == "V1")
    model = SignalRegressor([member], verbose=0, random_state=0).fit(x[:300], y[:300], static=facts[:300])
    model.save(tmp_path / "beats.keras")
    loaded = ks.estimators.load(tmp_path / "beats.keras")
    new = facts[300:][["lead", "pause"]].assign(lead=facts["lead"].str.lower())
    assert loaded.score(x[300:], y[300:], static=new) > 0.9
    assert len(loaded.transform(x[300:], new)) == 100
    with pytest.raises(ValueError, match="`fit` was given `static`"):
        loaded.predict(x)
    with pytest.raises(ValueError, match="a row for each of the 400 signals"):
        loaded.predict(x, new)


def test_transform_gives_the_features_behind_the_head():
    model = SignalRegressor(**QUICK)
    features = model.fit_transform(X, Y)
    (member,) = [layer for layer in model.model_.layers if layer.name == "quantiles"]
    kernel, bias = member.layers[-1].get_weights()
    np.testing.assert_allclose(features @ kernel[:, 0] + bias, model.predict(X), atol=1e-3)


def test_a_channel_that_only_repeats_the_label_is_named():
    frame = pd.DataFrame({"sway": X[..., 0].ravel(), "code": Y.repeat(32), "gait": NAMES.repeat(32)})
    with pytest.warns(UserWarning, match="'code' alone gives the label away"):
        SignalClassifier(**QUICK).fit(*ks.data.windows_from_table(frame, 32, label="gait")[:2])


@pytest.mark.thorough
def test_balancing_gives_a_rare_class_its_share():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 8)), np.arange(200) < 20
    x[:, y] += 0.7
    plain, balanced = (SignalClassifier(**QUICK, class_weight=each).fit(x[0], y) for each in (None, "balanced"))
    assert balanced.predict(x[1, y]).mean() > plain.predict(x[1, y]).mean() + 0.1


def test_copies_are_merged_before_any_row_is_held_out():
    rows = np.array([0, 1, 0, 2, 3])
    examples = Examples(X[rows], np.arange(5), Y[rows], np.array([1.0, 1, 3, 1, 0])).distinct()
    assert dict(zip(rows[examples.rows].tolist(), examples.weights, strict=True)) == {0: 2, 1: 0.5, 2: 0.5}


@pytest.mark.parametrize("members", [["quantiles"], thorough(list(_members.MEMBERS))], ids=len)
def test_three_steps_a_class_of_one_and_flat_or_empty_signals(members):
    x = np.array([[0, 1, 2], [0, 1, 3], [2, 1, 0], [3, 1, 0], [5, 5, 5], [np.nan] * 3])
    model = SignalClassifier(members, verbose=0, random_state=0).fit(x, [0, 0, 1, 1, 2, 0])
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    assert model.predict(x[:4]).tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match=r"has 4 features.*pass a list"):
        model.predict(np.ones((1, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": changed((4, 7, 1), np.inf)}, "Signal 4 holds infinity.*step 7 of channel 1"),
        ({"X": X * np.nan}, "all NaN"),
        ({"X": X[0, :, 0]}, "Reshape your data"),
        ({"X": [X[0], X[1, :, :1]]}, "Signal 1 of `X` has 1 channels"),
        ({"X": [[1, 2], [3, "high"]]}, "Signal 1 of `X` must hold numbers"),
        ({"X": [np.zeros(1 << 20), *[[0]] * 300]}, "over 100 times as large"),
        ({"y": ["a"] * 90}, "one class only: 'a'"),
        ({"y": Y[:80]}, "each of the 90 examples"),
        ({"y": Y / 7}, "use a regressor"),
        ({"y": pd.Series(NAMES).where(np.arange(90) != 3)}, "example 3 is NaN"),
        ({"sample_weight": -np.ones(90)}, "0 or more"),
        ({"y": np.array([Shade.LIGHT, Shade.DARK] * 45, object)}, "type Shade cannot be saved"),
        ({"validation_data": (X, Y + 1)}, "label 3, which is not one of the classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SignalClassifier().fit(**{"X": X, "y": Y, **options})


def test_an_array_that_looks_channels_first_is_refused():
    with pytest.raises(ValueError, match='data_format="channels_first"'):
        SignalClassifier().fit(X.swapaxes(1, 2), Y)
