from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq._backend.pipelines import loader_of
from keras_seq._core.fields import Field
from keras_seq.data import hdf5
from keras_seq.data.hdf5 import hdf5_dataset
from keras_seq.data.tables import _format


def write(path, rows, labelled=True):
    """A table whose ids are the row's number and its double. The last quarter of the labels are 1."""
    n = np.arange(rows, dtype=np.int32)
    arrays = {"ids": np.stack([n, 2 * n], 1)}
    target_dtypes = {}
    if labelled:
        arrays["labels"] = n >= 0.75 * rows
        target_dtypes["labels"] = "u1"
    with h5py.File(path, "w") as file:
        _format.create(file, {"n": Field(rows), "double": Field(2 * rows)}, target_dtypes)
        _format.append(file, arrays)
        _format.finish(file)
    return path


def numbers(dataset):
    """The row numbers in each batch."""
    return [ids[:, 0].tolist() for ids, _ in dataset.as_numpy_iterator()]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_WINDOW_BLOCKS", 3)
    return write(tmp_path / "table.h5", 5000)


def test_reads_in_order(table):
    dataset = hdf5_dataset(table, batch_size=700)
    assert len(dataset) == 8
    assert [(spec.shape.as_list(), spec.dtype.name) for spec in dataset.element_spec] == [
        ([None, 2], "int32"),
        ([None], "int32"),
    ]
    assert np.concatenate(numbers(dataset)).tolist() == list(range(5000))


def test_without_labels_yields_ids_alone(tmp_path):
    batches = hdf5_dataset(write(tmp_path / "t.h5", 3, labelled=False), batch_size=2)
    assert [ids.numpy().tolist() for ids in batches] == [[[0, 0], [1, 2]], [[2, 4]]]


def test_each_pass_has_every_row_once_with_its_label_in_a_new_order(table):
    dataset = hdf5_dataset(table, batch_size=700, shuffle=True, seed=1)
    orders = []
    for _ in range(2):
        ids, labels = map(np.concatenate, zip(*dataset.as_numpy_iterator(), strict=True))
        assert sorted(ids[:, 0]) == list(range(5000))
        assert (ids[:, 1] == 2 * ids[:, 0]).all()
        assert (labels == (ids[:, 0] >= 3750)).all()
        orders.append(ids[:, 0])
    assert (orders[0] == orders[1]).mean() < 0.01


@pytest.mark.parametrize("shuffle", [False, True])
def test_resumes_exactly(table, shuffle):
    options = {"batch_size": 700, "shuffle": shuffle, "seed": 1, "repeat": True}
    whole = numbers(hdf5_dataset(table, **options).take(24))
    resumed = hdf5_dataset(table, **options)
    for batch in 0, 3, 7:
        loader_of(resumed).position.seek(1, batch)
        assert numbers(resumed.take(9)) == whole[8 + batch : 17 + batch]


@given(st.integers(1, 6000), st.integers(1, 5), st.floats(0, 0.999), st.integers(50, 3000))
def test_any_start_and_step_give_the_same_order(tmp_path_factory, rows, window_blocks, share, step):
    source = hdf5.EncodedTable(write(tmp_path_factory.mktemp("table") / "t.h5", rows))
    source.window_blocks = window_blocks
    start = int(share * rows)
    (whole,) = [ids[:, 0].tolist() for ids, _ in source.read(np.random.RandomState(0), 0, rows)]
    assert sorted(whole) == list(range(rows))
    rest = [ids[:, 0].tolist() for ids, _ in source.read(np.random.RandomState(0), start, step)]
    assert rest == [whole[first : first + step] for first in range(start, rows, step)]


def test_a_late_start_reads_one_window(table):
    source = hdf5.EncodedTable(table)
    with mock.patch.object(source, "_load", wraps=source._load) as load:
        assert len(list(source.read(np.random.RandomState(0), 4990, 10))) == 1
    assert load.call_count == 1


def test_batches_of_a_sorted_file_are_as_mixed_as_a_full_shuffle(tmp_path):
    dataset = hdf5_dataset(write(tmp_path / "t.h5", 1_000_000), batch_size=10_000, shuffle=True, seed=0)
    rates = [labels.mean() for _, labels in dataset.as_numpy_iterator()]
    assert np.std(rates) < 1.3 * np.sqrt(0.25 * 0.75 / 10_000)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.modify("version", 3), "format version 3.*Upgrade"),
        (lambda file: file.attrs.pop("format"), "not a finished table"),
        (lambda file: file["labels"].resize((7,)), "Expected 5000 `labels`"),
        (lambda file: file.__delitem__("ids"), "Expected `ids`"),
        (lambda file: [file[name].resize(10**12, axis=0) for name in ("ids", "labels")], "but has only .* bytes"),
    ],
)
def test_a_bad_table_is_refused_at_once(table, damage, message):
    with h5py.File(table, "r+") as file:
        damage(file)
    with pytest.raises(ValueError, match=f"table.h5.*{message}"):
        hdf5_dataset(table)


@pytest.mark.parametrize("kept", [0, 20_000])
def test_a_file_cut_short_is_refused(table, kept):
    table.write_bytes(table.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"table.h5 is not a table from `encode_table`, or is damaged"):
        hdf5_dataset(table)


def test_a_changed_byte_is_noticed(table):
    table.write_bytes(table.read_bytes().replace(np.int32([600, 1200]).tobytes(), np.int32([601, 1200]).tobytes()))
    with pytest.raises(Exception, match=r"table.h5 is damaged in rows 512 to 1023"):
        numbers(hdf5_dataset(table, shuffle=True, seed=0))


def test_given_weights_stay_with_their_rows(tmp_path):
    path = write(tmp_path / "table.h5", 1200)
    dataset = hdf5_dataset(path, sample_weight=np.arange(1200) / 2, batch_size=1200, shuffle=True)
    ids, _, weights = next(dataset.as_numpy_iterator())
    np.testing.assert_array_equal(weights, ids[:, 0] / 2)
    with pytest.raises(ValueError, match="each of the 1200 rows"):
        hdf5_dataset(path, sample_weight=[1, 2])
