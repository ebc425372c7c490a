import numpy as np
import pytest

from keras_seq import datasets


@pytest.mark.parametrize("name", datasets.__all__)
def test_the_seed_decides(name):
    make = getattr(datasets, name)
    np.testing.assert_equal(make(8, seed=1), make(8, seed=1))
    assert not np.array_equal(make(8, seed=1)[0][0], make(8, seed=2)[0][0])


def test_the_class_of_a_signal_is_its_frequency():
    x, y = datasets.make_signals(30, length=100, noise=0.1)
    assert np.abs(np.fft.rfft(x[..., 0])).argmax(axis=1).tolist() == np.array([4, 12, 20])[y].tolist()


def test_targets_follow_the_input_ahead():
    (x,), (y,) = datasets.make_delayed_sequences(1, input_dim=1, output_dim=1, delay=3)
    np.testing.assert_allclose(np.abs(y[:-3]), np.tanh(np.abs(x[3:])), atol=1e-6)


def test_only_planted_pairs_interact():
    x, y, planted, chances = datasets.make_clicks(20_000, num_fields=4, field_size=3, num_pairs=2)
    columns = [x[:, i] for i in range(4)] + [3 * x[:, i] + x[:, j] for i, j in planted]
    design = np.concatenate([np.eye(9)[column] for column in columns], axis=1)
    logits = np.log(chances / (1 - chances))

    def unexplained(matrix):
        return np.std(logits - matrix @ np.linalg.lstsq(matrix, logits, rcond=None)[0])

    assert unexplained(design) < 1e-8 < 0.1 < unexplained(design[:, :-9])
    assert y.mean() == pytest.approx(chances.mean(), abs=0.01)
