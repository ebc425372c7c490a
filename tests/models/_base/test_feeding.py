"""Arrays go through our loader, and a loader is seen through a `map`."""

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend.pipelines import loader_of
from tests.helpers import tensorflow_only


def classifier():
    model = ks.models.Conv1DLSTM((5, 2), 2, conv=[], units=2)
    model.compile()
    return model


def batches_seen(**options):
    """The numbers of the examples in each epoch's batches, with those of the validation last."""
    seen = []
    numbers = np.arange(12, dtype="float32")

    def loss(y, prediction):
        seen.append(keras.ops.convert_to_numpy(y).ravel().astype(int).tolist())
        return keras.ops.mean(prediction, axis=-1)

    model = ks.models.DelayedLSTM(1, 1, 2)
    model.compile("sgd", loss, metrics=[], run_eagerly=True)
    model.fit(np.ones((12, 1, 1)), numbers[:, None, None], verbose=0, **options)
    return seen


@tensorflow_only
def test_each_epoch_has_its_own_order_which_the_seed_decides():
    first, second = batches_seen(epochs=2)
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
    keras.utils.set_random_seed(0)
    assert batches_seen(epochs=2) == [first, second]
    assert batches_seen(shuffle=False) == [list(range(12))]


@tensorflow_only
def test_batches_and_the_split_are_as_in_keras():
    *train, valid, last = batches_seen(batch_size=2, validation_split=0.25)
    assert [len(batch) for batch in train] == [2, 2, 2, 2, 1]
    assert [valid, last] == [[9, 10], [11]]
    assert [len(batch) for batch in batches_seen(steps_per_epoch=3)] == [4, 4, 4]


@pytest.mark.parametrize("options", [{"class_weight": {0: 1.0, 1: 0.0}}, {"sample_weight": 1.0 - np.arange(6) % 2}])
def test_weights_count(options):
    x = np.ones((6, 5, 2))
    y = np.arange(6) % 2
    model = ks.models.Conv1DLSTM((5, 2), 2, conv=[], units=2, dropout=0.0)
    model.adapt(x, unscaled=[0, 1])
    model.compile(keras.optimizers.SGD(0.0))
    expected = -np.log(model.predict_on_batch(x)[0, 0]) / 2
    assert model.fit(x, y, verbose=0, **options).history["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_labels_are_checked_behind_a_map_unless_it_mends_them():
    data = ks.data.array_dataset(np.ones((6, 5, 2)), np.array([1, 1, 1, 1, 1, 2]), batch_size=2)
    with pytest.raises(ValueError, match=r"Example 5 .* has the label 2"):
        classifier().fit(data.map(lambda x, y: (2 * x, y)), verbose=0)
    classifier().fit(data.map(lambda x, y: (x, y - 1)), epochs=0, verbose=0)
    assert loader_of(data).position.next_pass == 0


@pytest.mark.parametrize("repeat", [False, True])
def test_adapt_behind_a_map_uses_up_no_pass(repeat):
    x = np.random.default_rng(0).normal(size=(6, 5, 2))
    data = ks.data.array_dataset(x, batch_size=4, shuffle=True, repeat=repeat)
    model = classifier()
    model.adapt(data.map(lambda batch: batch + 3))
    np.testing.assert_allclose(model.get_layer("standardize").get_weights()[0], x.mean(axis=(0, 1)) + 3, rtol=1e-6)
    assert loader_of(data).position.next_pass == 0


def test_arguments_are_attributes():
    model = ks.models.AutoDeepFM({"a": 3, 7: 4}, 5, l2=0.5, hidden_units=6)
    assert (model.field_sizes, model.embedding_dim, model.l2, model.hidden_units) == ({"a": 3, 7: 4}, 5, 0.5, [6])
    assert (model.order, model.search, model.gated, model.dropout, model.normalization) == (2, True, True, 0, "batch")
    assert classifier().input_shape == (None, 5, 2)
    assert classifier().units == [2]
    assert ks.models.DelayedLSTM(2, 3).units == [60]
