import h5py
import numpy as np
import pytest

from keras_seq.data import describe_sequences, load_sequences, save_sequences


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.h5"


def test_round_trip_is_mapped_and_read_only(path):
    named = {"inputs": [np.arange(6.0).reshape(3, 2), np.zeros((0, 2))], "ö/path": [np.int16([1, 2])], "none": []}
    save_sequences(path, **named)
    loaded = load_sequences(path)
    np.testing.assert_equal(loaded, named)
    assert loaded["ö/path"][0].dtype == "int16"
    assert not loaded["inputs"][0].flags.writeable
    assert not loaded["inputs"][0].flags.owndata


def test_a_failed_save_keeps_the_old_file(path):
    save_sequences(path, x=[np.ones(2)])
    with pytest.raises(ValueError, match="Sequence 1 of `x`"):
        save_sequences(path, x=[np.ones((2, 1)), np.ones((2, 3))])
    assert load_sequences(path)["x"][0].tolist() == [1, 1]
    assert list(path.parent.iterdir()) == [path]


def test_cut_foreign_and_newer_files_are_refused(path):
    save_sequences(path, x=[np.ones(1000)])
    with h5py.File(path, "a") as file:
        file.attrs["version"] = 2
    with pytest.raises(ValueError, match="format version 2"):
        load_sequences(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"cache\.h5 is not a whole file"):
        load_sequences(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="of another kind"):
        load_sequences(path)


def test_describe_matches_numpy():
    rng = np.random.default_rng(0)
    sequences = [rng.normal(1e6, 1, (length, 3)) for length in (5, 40)]
    sequences[0][2, 1] = np.nan
    frames = np.concatenate(sequences)
    expected = [function(frames, axis=0) for function in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)]
    np.testing.assert_allclose(describe_sequences(sequences)[["mean", "std", "min", "max"]].T, expected, rtol=1e-9)
