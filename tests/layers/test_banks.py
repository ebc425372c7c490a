import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.layers import IntervalQuantiles, KernelBank
from tests.helpers import numpy, slope, tensorflow_only

X = np.random.default_rng(0).normal(3, 2, (4, 33, 2)).astype("float32")
STANDARD = (X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1))
BANKS = {
    "kernels": lambda: KernelBank(4, 5, differences=1, seed=0),
    "quantiles": lambda: IntervalQuantiles(16, 2, 4),
}


def adapted(name, x=X):
    bank = BANKS[name]()
    bank.adapt(x)
    return bank


@pytest.mark.portable
def test_kernel_bank_is_its_definition():
    bank = adapted("kernels")
    found = numpy(keras.Sequential([keras.Input((None, 2)), bank]).predict_on_batch(X))[0]
    series, expected = np.pad(np.diff(STANDARD[0], axis=0), [(20, 20), (0, 0)]), []
    assert numpy(bank.spacing).tolist() == [1, 1, 2, 2, 4]
    for i, spacing in enumerate([1, 1, 2, 2, 4]):
        margin = 4 * spacing * (i % 2)
        steps = 20 + np.arange(margin, 33 - margin)[:, None] + spacing * np.arange(-4, 5)
        responses = (series[steps] @ numpy(bank.mixing)[:, i]).reshape(-1, 18) @ numpy(bank.taps)[i]
        ramps = np.clip(0.5 + (responses - numpy(bank.thresholds)[i]) / (0.01 * numpy(bank.spread)[i]), 0, 1)
        now, share = ramps[:-1], ramps[:-1].mean(axis=0)
        scaled = (now - share) / np.sqrt(share * (1 - share) + 0.01)
        rises = np.sqrt(np.maximum(ramps[1:] - now, 0).mean(axis=0) + 1e-4)
        expected.append([share, rises, (scaled[:, :2].T @ scaled[:, 2:] / len(now)).ravel()])
    np.testing.assert_allclose(found, np.swapaxes(expected, 0, 1).ravel(), atol=1e-3)
    assert 0.3 < found[:20].mean() < 0.7


@pytest.mark.portable
def test_interval_quantiles_are_their_definition():
    bank = adapted("quantiles")
    found = numpy(keras.Sequential([keras.Input((None, 2)), bank]).predict_on_batch(X[:, :16]))[0]
    x = STANDARD[0, :16].T
    edged = np.pad(x, [(0, 0), (2, 3)], "edge")
    spectrum = np.abs(np.fft.rfft(x))[:, 1:].repeat(2, axis=1) / 4
    views = np.concatenate([x, (edged[:, 5:] - edged[:, :-5]) / 5, np.diff(edged[:, 1:-2], 2), spectrum])
    expected = []
    for starts, size, levels in ([0], 16, [0, 1 / 3, 2 / 3, 1]), ([0, 8, 4], 8, [0, 1]):
        for part in (view[start : start + size] for view in views for start in starts):
            expected += list(np.quantile(part, levels) - part.mean() * (np.arange(len(levels)) % 2))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@tensorflow_only
@pytest.mark.parametrize("name", BANKS)
@settings(max_examples=6)
@given(length=st.integers(1, 33), channels=st.sampled_from([1, 20]), seed=st.integers(0, 9))
def test_padding_changes_nothing_and_gaps_stay_finite(name, length, channels, seed):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((3, 40, channels)) < 0.2, np.nan, rng.normal(size=(3, 40, channels))).astype("float32")
    x[0, length:], x[1] = np.nan, np.nan
    bank = adapted(name, x)
    features = numpy(bank(x))
    assert features.shape == bank.compute_output_shape(x.shape)
    assert np.isfinite(features).all()
    np.testing.assert_allclose(numpy(bank(x[:1, :length])), features[:1], atol=1e-3)


def test_a_gap_is_filled_from_its_neighbours():
    ramp = np.arange(32.0)[None]
    bank = adapted("quantiles", ramp)
    np.testing.assert_allclose(numpy(bank(np.where(ramp == 15, np.nan, ramp))), numpy(bank(ramp)), atol=1e-4)


def test_mistakes():
    with pytest.raises(ValueError, match="power of two"):
        IntervalQuantiles(100)
    with pytest.raises(ValueError, match="all NaN"):
        KernelBank().adapt(X * np.nan)
    with pytest.raises(ValueError, match=r"\(batch, time, 2\)"):
        adapted("kernels")(X[..., :1])


@pytest.mark.portable
def test_the_native_bank_has_the_values_and_gradient_of_the_plain_one(monkeypatch):
    bank = adapted("kernels")
    native = numpy(bank(X)), slope(bank, X)
    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    np.testing.assert_allclose(native[0], numpy(bank(X)), atol=1e-3)
    np.testing.assert_allclose(native[1], slope(bank, X), atol=1e-4)
    assert native[1].any()
