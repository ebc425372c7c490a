import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq._core.fields import Field
from tests.helpers import numpy, tensorflow_only

LOG = pd.DataFrame({"site": list("abab"), "price": [0.5, 1, 2, 4], "tags": [["x"], ["x", "y"], [], ["y"]]})
FIELDS = {
    "seen": Field(3, "tokens", 2, shares="item"),
    "price": Field(5, "number"),
    "item": Field(3),
    "photo": Field(2, "vector", 2),
}


@pytest.mark.portable
def test_each_kind_is_a_weighted_sum_of_rows():
    layer = ks.layers.FieldEmbedding(FIELDS, 2, smoothness=3.0)
    rows = np.array([[1, 2, 2.25, 9, 0.5, -2], [2, -1, 4, 1, 0, 0]])
    found = numpy(layer(rows, training=True))
    price, item, photo = np.split(numpy(layer.embeddings), [5, 8])
    first = [(item[1] + item[2]) / 2, 0.75 * price[2] + 0.25 * price[3], item[0], 0.5 * photo[0] - 2 * photo[1]]
    second = [item[2], price[4], item[1], [0, 0]]
    np.testing.assert_allclose(found, [first, second], atol=1e-7)
    assert float(numpy(layer.losses[0])) == pytest.approx(1.5 * np.sum(np.diff(price[2:], axis=0) ** 2))
    copy = ks.layers.FieldEmbedding.from_config(layer.get_config())
    assert copy.get_config() == layer.get_config()


@tensorflow_only
def test_the_gradient_stays_sparse():
    import tensorflow as tf

    layer = ks.layers.FieldEmbedding(FIELDS, 2, smoothness=1.0)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(layer(np.ones((2, 6)), training=True)) + layer.losses[0]
    assert isinstance(tape.gradient(loss, layer.embeddings), tf.IndexedSlices)


@pytest.mark.portable
def test_rates_are_learned_and_each_epoch_ends_on_the_average(tmp_path):
    encoder = ks.data.FieldEncoder(1, kinds="auto").fit(LOG)
    rates = np.array([0.1, 0.8, 0.3, 0.5])
    model = ks.models.AutoDeepFM(encoder.fields_, 2, gated=False, hidden_units=2, normalization=None, cross_layers=1)
    model.compile(ks.optimizers.LazyAdam(0.05, table_l2=1e-4, average=0.8), metrics=[])
    x = np.tile(encoder.transform(LOG), (20, 1))
    y = np.tile(rates, 20)
    history = model.fit(x, y, batch_size=4, epochs=4, shuffle=False, validation_data=(x[:4], rates), verbose=0).history
    np.testing.assert_allclose(model.predict_on_batch(x[:4])[:, 0], rates, atol=0.03)
    assert model.evaluate(x[:4], rates, batch_size=4, verbose=0) == history["val_loss"][-1]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(numpy(loaded(x)), numpy(model(x)))
    with pytest.raises(ValueError, match=r"Example 1 of `y` has the label 1\.6"):
        model.fit(x, 2 * y)


@pytest.mark.parametrize("described", ["fields_", "field_sizes_"])
def test_a_model_takes_the_tables_of_its_own_encoder_as_it_grows(described, tmp_path):
    def table(sites, encoder):
        pd.DataFrame({"site": list(sites), "day": 1, "y": 1}).to_csv(tmp_path / "log.csv", index=False)
        ks.data.encode_table(tmp_path / "log.csv", tmp_path / f"{sites}.h5", "y", encoder, verbose=False)
        return ks.data.hdf5_dataset(tmp_path / f"{sites}.h5")

    encoder = ks.data.FieldEncoder(1)
    other = ks.data.FieldEncoder(1)
    old = table("bcb", encoder)
    ks.models.AutoFM(getattr(encoder, described)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.set_weights([np.random.uniform(0.5, 1, weight.shape) for weight in model.weights])
    with pytest.raises(ValueError, match="Another encoder made this table"):
        model.predict(table("ab", other))
    with pytest.raises(ValueError, match="Call `grow` on the training encoder"):
        model.grown(other.fields_)

    later = pd.DataFrame({"site": ["a", "b"], "day": 1})
    before = numpy(model(encoder.transform(later)))
    encoder.grow(later)
    with pytest.raises(ValueError, match=r"model\.grown"):
        model.predict(table("ac", encoder))
    grown = model.grown(getattr(encoder, described))
    assert encoder.transform(later)[:, 0].tolist() == [4, 2]
    np.testing.assert_array_equal(numpy(grown(encoder.transform(later))), before)
    np.testing.assert_allclose(grown.predict(old, verbose=0)[0], before[1], rtol=1e-6)


@pytest.mark.portable
def test_more_rows_than_a_block_holds_move_as_if_dense():
    rng = np.random.default_rng(0)
    tables = []
    ids = rng.integers(900, size=(1000, 2))
    labels = rng.integers(2, size=1000)
    for options in {}, {"global_clipnorm": 1e9}:
        keras.utils.set_random_seed(0)
        model = ks.models.AutoFM([900, 900], 2, gated=False)
        model.compile(ks.optimizers.LazyAdam(0.1, epsilon=1e-5, **options), metrics=[])
        for _ in range(2):
            model.train_on_batch(ids, labels)
        tables.append(numpy(model.get_layer("pair_vectors").embeddings))
    np.testing.assert_allclose(*tables, atol=1e-5)


@pytest.mark.portable
def test_rows_that_a_step_does_not_look_up_stay_as_they_are_and_the_others_move_as_if_dense():
    def trained(optimizer, *batches):
        keras.utils.set_random_seed(0)
        model = ks.models.AutoFM([6, 6], 2)
        model.compile(optimizer, metrics=[])
        for ids in batches:
            model.train_on_batch(np.array(ids), np.array([0, 1, 1]))
            yield numpy(model.get_layer("pair_vectors").embeddings).copy()

    first = [[2, 3], [2, 4], [3, 3]]
    second = [[4, 5], [4, 5], [5, 2]]
    once, twice = trained(ks.optimizers.LazyAdam(0.1, epsilon=1e-3), first, second)
    dense = ks.optimizers.LazyAdam(0.1, epsilon=1e-3, global_clipnorm=1e9)
    np.testing.assert_allclose(once, *trained(dense, first), atol=1e-6)
    assert np.flatnonzero((once != twice).any(axis=1)).tolist() == [4, 5, 8, 11]
