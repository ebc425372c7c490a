import sys
import traceback

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

import keras_seq as ks
from keras_seq._core import files


@pytest.fixture
def uploaded(tmp_path):
    """Copies the temporary folder to a URL."""
    memory = fsspec.filesystem("memory")

    def upload():
        memory.put(f"{tmp_path}/", "/bucket", recursive=True)
        return "memory://bucket"

    yield upload
    memory.store.clear()


def joined(dataset, part=0):
    return np.concatenate([batch[part] for batch in dataset.as_numpy_iterator()]).tolist()


@pytest.mark.parametrize(("name", "count"), [("", 3), ("/part-*", 3), ("/part-00000.tfrecord", 2)])
def test_tfrecords_come_with_their_manifest(name, count, tmp_path, uploaded):
    ks.data.write_tfrecords(tmp_path / "r", ({"x": np.full((1, 2), n, "uint8"), "n": n} for n in range(3)), 2)
    url = f"{uploaded()}/r{name}"
    assert joined(ks.data.tfrecord_dataset(url, "n")) == [[[n, n]] for n in range(count)]


def test_every_other_reader(tmp_path, uploaded):
    x = np.arange(8, dtype="uint8").reshape(2, 2, 2)
    ks.data.write_fixed_length(tmp_path / "records", x, [0, 1])
    ks.data.write_opencv_matrix(tmp_path / "a.mat", x[0])
    ks.data.save_sequences(tmp_path / "s.h5", inputs=list(x))
    (tmp_path / "u.tsv").write_text("1\t2\t3\n")
    pd.DataFrame({"day": [1, 2], "site": ["a", "b"], "y": [0, 1]}).to_parquet(tmp_path / "log", partition_cols=["day"])
    ks.data.encode_table(tmp_path / "log", tmp_path / "t.h5", "y").save(tmp_path / "e.json")
    url = uploaded()
    assert joined(ks.data.fixed_length_dataset(f"{url}/records", (2, 2))) == x.tolist()
    assert ks.data.read_opencv_matrix(f"{url}/a.mat").tolist() == x[0].tolist()
    np.testing.assert_equal(ks.data.load_sequences(f"{url}/s.h5")["inputs"], list(x))
    assert ks.data.read_ucr(f"{url}/u.tsv").x.ravel().tolist() == [2, 3]
    assert joined(ks.data.hdf5_dataset(f"{url}/t.h5"), 1) == [0, 1]
    sizes = ks.data.encode_table(f"{url}/log", tmp_path / "again.h5", "y").field_sizes_
    assert list(sizes) == ["site", "day"]
    assert sizes == ks.data.FieldEncoder.load(f"{url}/e.json").field_sizes_


def test_a_file_that_has_changed_is_fetched_again(tmp_path, uploaded):
    for value in (1, 2):
        (tmp_path / "u.tsv").write_text(f"0\t{value}\t{value}\n")
        assert ks.data.read_ucr(f"{uploaded()}/u.tsv").x.max() == value


def test_mistakes(monkeypatch):
    with pytest.raises(FileNotFoundError, match="No file matches memory://none"):
        ks.data.read_ucr("memory://none")
    for write in (
        ks.callbacks.Checkpoint,
        lambda url: ks.data.write_tfrecords(url, [{"n": 1}]),
        lambda url: ks.data.save_sequences(url, inputs=[np.ones((1, 1))]),
        lambda url: ks.estimators.ClickClassifier(checkpoint_dir=url).fit([[0], [1]], [0, 1]),
    ):
        with pytest.raises(ValueError, match=r"rename.*lock.*memory://run"):
            write("memory://run")
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    with pytest.raises(ModuleNotFoundError, match=r"keras_seq\[remote\]"):
        ks.data.read_ucr("memory://none")


def test_keys_keep_their_names_and_a_folders_marker_is_no_file(uploaded):
    memory = fsspec.filesystem("memory")
    names = ["a:1", "a_1", "hour=10:00"]
    memory.pipe({f"/bucket/logs/{name}": name.encode() for name in [*names, "old_$folder$"]})
    memory.store["/bucket/logs/"] = MemoryFile(memory, "/bucket/logs/", b"")
    for url in "memory://bucket/logs", "memory://bucket/logs/", "memory://bucket/logs/*":
        assert {path.name: path.read_text() for path in files.find_files(url)} == {name: name for name in names}


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_missing_shard_is_missed_in_a_remote_glob(has_manifest, tmp_path, uploaded):
    shards = ks.data.write_tfrecords(tmp_path, ({"n": n} for n in range(3)), 1)
    shards.pop(1).unlink()
    if not has_manifest:
        (tmp_path / "keras_seq_manifest.json").unlink()
        for shard in shards:
            shard.rename(tmp_path / f"{shard.stem}-of-00003")
    with pytest.raises(ValueError, match="part-00001"):
        ks.data.tfrecord_dataset(f"{uploaded()}/part-*")
    assert len(ks.data.tfrecord_dataset(f"{uploaded()}/part-00002*")) == 1


def test_no_error_shows_a_password_or_a_signature(monkeypatch):
    def refuse(self, path, **options):
        raise RuntimeError(f"Denied: {path}") from ValueError(path)

    def check(function):
        with pytest.raises((OSError, ValueError), match=r"bucket/a\.tsv") as caught:
            function(url)
        assert "made-up" not in "".join(traceback.format_exception(caught.value))

    url = "memory://reader:made-up-password@bucket/a.tsv?signature=made-up-token"
    check(ks.data.read_ucr)
    check(ks.callbacks.Checkpoint)
    monkeypatch.setattr(MemoryFileSystem, "isfile", refuse)
    check(ks.data.read_ucr)
