import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_seq as ks
from keras_seq.models import AutoDeepFM, AutoFM
from tests.helpers import numpy, tensorflow_only, thorough

pytestmark = pytest.mark.portable

SIZES = {"site": 4, "hour": 4, "device": 4, "age": 4}
IDS, CLICKED, _, _ = ks.datasets.make_clicks(64, 4, 4, 1)


def with_gates(model, gates):
    """Gives the model random weights, the statistics of one batch, and these gates for its pairs."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.3, weight.shape))
    model(IDS, training=True)
    model.get_layer("pairs").gates.assign(np.float32(gates))
    return model


def test_the_plain_model_is_a_factorisation_machine():
    model = AutoFM(SIZES, 3, order=3, gated=False)
    model.set_weights([np.random.default_rng(0).normal(0, 0.5, weight.shape) for weight in model.weights])
    rows = IDS + 4 * np.arange(4)
    w, v, u = (model.get_layer(name).get_weights()[0][rows] for name in ("linear", "pair_vectors", "triple_vectors"))
    logits = numpy(model._bias) + w.sum(axis=(1, 2))
    for fields in model.interactions()["fields"]:
        vectors = v if len(fields) == 2 else u
        positions = [list(SIZES).index(name) for name in fields]
        logits += vectors[:, positions].prod(axis=1).sum(axis=1)
    assert len(model.interactions()) == 6 + 4
    np.testing.assert_allclose(numpy(model(IDS))[:, 0], 1 / (1 + np.exp(-logits)), atol=1e-5)


@pytest.mark.parametrize("kind", [AutoFM, AutoDeepFM])
def test_pruning_keeps_the_open_gates_and_a_warm_start_predicts_the_same(kind):
    search = with_gates(kind(SIZES, 3), [0, 0.2, 0, -0.9, 0, 0])
    table = search.interactions()
    assert table["fields"][:2].tolist() == [("hour", "device"), ("site", "device")]
    assert table["kept"].tolist() == [True] * 2 + [False] * 4
    pruned = search.pruned(warm_start=True)
    assert type(pruned) is kind
    assert len(pruned.interactions()) == 2
    assert pruned.get_config()["search"] is False
    np.testing.assert_allclose(numpy(pruned(IDS)), numpy(search(IDS)), atol=1e-5)
    assert search.pruned(keep=1 / 6).interactions()["fields"].tolist() == [("hour", "device")]
    assert len(AutoDeepFM(SIZES, interactions=table).interactions()) == 2


def test_a_search_that_closes_every_gate_leaves_a_working_model():
    model = with_gates(AutoFM(SIZES), [0] * 6).pruned()
    model.compile()
    history = model.fit(IDS, CLICKED, epochs=5, verbose=0).history
    assert model.interactions().empty
    assert history["loss"][-1] < history["loss"][0]


def test_a_search_has_two_named_optimizers_that_decay_apart():
    model = AutoDeepFM(SIZES, order=3, l2=0.1, dropout=0.1)
    model.compile("adam", gate_optimizer=ks.optimizers.GRDA(1.0, c=10.0))
    decay = ks.callbacks.LearningRateDecay({"weights": 0.7, "gates": 0.6})
    history = model.fit(IDS, CLICKED, epochs=2, verbose=0, callbacks=[decay, ks.callbacks.Sparsity()]).history
    assert history["learning_rate_weights"] == pytest.approx([1e-3, 7e-4])
    assert history["learning_rate_gates"] == pytest.approx([1, 0.6])
    assert history["sparsity"] == [1, 1]
    assert history.keys() >= {"auc", "penalty"}
    assert numpy(model.get_layer("pair_vectors").embeddings).all()


@tensorflow_only
def test_gradients_stay_sparse_under_a_penalty():
    import tensorflow as tf

    model = AutoDeepFM(SIZES, order=3, l2=0.1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(IDS, training=True)) + sum(model.losses)
    tables = [weight for weight in model.weights if weight.name == "embeddings"]
    assert [type(gradient) for gradient in tape.gradient(loss, tables)] == [tf.IndexedSlices] * 3


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize(("order", "fields", "pairs", "triples"), [(2, 10, 5, 0), thorough(3, 6, 2, 2)])
def test_finds_the_planted_interactions(order, fields, pairs, triples):
    x, y, planted, truth = ks.datasets.make_clicks(200_000, fields, 30 if order == 2 else 10, pairs, triples)
    train = ks.data.array_dataset(x[20_000:], y[20_000:], batch_size=500, shuffle=True)
    search = AutoFM([30] * fields, order=order)
    search.compile()
    search.fit(train, epochs=4, verbose=0, callbacks=[ks.callbacks.Sparsity(0.7)])
    model = search.pruned()
    assert set(planted) <= set(model.interactions()["fields"])
    assert set(search.interactions()["fields"][: len(planted)]) == set(planted)
    model.compile()
    model.fit(train, epochs=3, verbose=0)
    best_possible_auc = roc_auc_score(y[:20_000], truth[:20_000])
    auc = roc_auc_score(y[:20_000], numpy(model(x[:20_000])))
    assert best_possible_auc - auc < 0.015


def test_bad_input():
    with pytest.raises(ValueError, match=r"unknown field 'hours'\. Did you mean 'hour'"):
        AutoFM(SIZES, interactions=[("site", "hours")])
    model = AutoFM(SIZES, search=False)
    with pytest.raises(ValueError, match="needs a model with search=True"):
        model.compile(gate_optimizer=keras.optimizers.SGD())
    model.compile()
    with pytest.raises(ValueError, match=r"Labels must be 0 or 1.*has the label -1"):
        model.fit(IDS, 2 * CLICKED - 1)
    with pytest.raises(ValueError, match=r"shape \(batch, 4\)"):
        model(IDS[:, :3])
