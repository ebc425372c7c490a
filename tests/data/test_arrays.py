import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq._backend.pipelines import loader_of
from keras_seq.data import array_dataset
from keras_seq.data._loading import dataset as loading


def batches(dataset):
    return [batch.tolist() for batch in dataset.as_numpy_iterator()]


@settings(max_examples=12)
@given(size=st.integers(1, 700), batch_size=st.integers(1, 9), shuffle=st.booleans(), drop=st.booleans())
def test_a_pass_yields_every_example_once(size, batch_size, shuffle, drop):
    drop = drop and size >= batch_size
    dataset = array_dataset(np.arange(size), batch_size=batch_size, shuffle=shuffle, drop_remainder=drop)
    got = batches(dataset)
    flat = [n for batch in got for n in batch]
    assert len(got) == len(dataset)
    assert all(len(batch) == batch_size for batch in got[:-1])
    assert len(set(flat)) == len(flat) == (size - size % batch_size if drop else size)
    assert shuffle or flat == list(range(len(flat)))
    assert dataset.element_spec.shape.as_list() == [batch_size if drop else None]


def test_order_depends_on_seed_and_pass_alone():
    first = array_dataset(np.arange(50), batch_size=8, shuffle=True, seed=3)
    passes = [batches(first) for _ in range(3)]
    assert passes[0] != passes[1] != passes[2]
    second = array_dataset(np.arange(50), batch_size=8, shuffle=True, seed=3)
    iter(second)
    assert batches(second) == passes[0]
    loader_of(second).position.seek(2, 3)
    assert batches(second) == passes[2][3:]
    assert batches(array_dataset(np.arange(50), batch_size=8, shuffle=True, seed=4)) != passes[0]


def test_order_is_the_same_in_every_release():
    assert batches(array_dataset(np.arange(6), shuffle=True, seed=0)) == [
        np.random.RandomState([0, 0, 0]).permutation(6).tolist()
    ]


def test_repeat_chains_passes_without_merging_their_batches():
    finite = array_dataset(np.arange(10), batch_size=4, shuffle=True, seed=1)
    expected = batches(finite) + batches(finite) + batches(finite)
    endless = array_dataset(np.arange(10), batch_size=4, shuffle=True, seed=1, repeat=True)
    assert batches(endless.take(9)) == expected
    loader_of(endless).position.seek(0, 4)
    assert batches(endless.take(5)) == expected[4:]


def test_fit_sees_consecutive_passes():
    dataset = array_dataset(np.ones((8, 1)), np.ones(8), batch_size=4, shuffle=True)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(dataset.map(lambda x, y: (x, y)).prefetch(2), epochs=3, shuffle=False, verbose=0)
    assert loader_of(dataset).position.next_pass == 3


def test_seeking_does_not_read_what_it_skips(monkeypatch):
    starts = []
    block = loading._Readers.block

    def spy(self, position):
        _, _, start = position
        starts.append(start)
        return block(self, position)

    monkeypatch.setattr(loading._Readers, "block", spy)
    dataset = array_dataset(np.arange(100_000), batch_size=2)
    loader_of(dataset).position.seek(0, 49_999)
    assert batches(dataset) == [[99_998, 99_999]]
    assert starts == [99_998]


def test_nests_strings_frames_and_memory_maps(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6, dtype=">f4").reshape(3, 2))
    x = {"b": np.array(["é", "f", "g"]), "a": [np.load(tmp_path / "a.npy", mmap_mode="r"), np.arange(3)]}
    labels = pd.Series([7, 8, 9], index=[2, 1, 0])
    got, y, weights = next(array_dataset(x, labels, [0.5, 1, 2]).as_numpy_iterator())
    assert got["b"].tolist() == ["é".encode(), b"f", b"g"]
    assert got["a"][0].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert (y.tolist(), weights.tolist()) == ([7, 8, 9], [0.5, 1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros(3), "y": np.zeros(4)}, "same number of examples"),
        ({"x": np.zeros(0)}, "no batch"),
        ({"x": np.zeros(3), "drop_remainder": True}, "no batch"),
        ({"x": np.zeros(3), "batch_size": 0}, "`batch_size` must be"),
        ({"x": np.zeros(3), "seed": -1}, "`seed` must be"),
        ({"x": np.zeros(3), "shuffle": "no"}, "`shuffle` must be"),
        ({"x": np.zeros(3), "sample_weight": np.zeros(3)}, "needs `y`"),
        ({"x": np.array([1, "a"], object)}, "only numbers or only strings"),
        ({"x": None}, "first axis"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        array_dataset(**arguments)


def test_the_autotuner_stays_off_after_a_users_own_steps():
    assert array_dataset(np.arange(4)).take(1).options().autotune.enabled is False
