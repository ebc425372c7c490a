import h5py
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import FieldEncoder, encode_table, hdf5_dataset


def encoded(source, folder, **options):
    """The encoder that `encode_table` fits, and the ids that it writes."""
    encoder = encode_table(source, folder / "out.h5", "y", FieldEncoder(1), verbose=False, **options)
    with h5py.File(folder / "out.h5") as file:
        return encoder, file["ids"][:].tolist()


def from_text(text, folder, name="log.csv", **options):
    (folder / name).write_bytes(text.encode())
    return encoded(folder / name, folder, **options)


CELLS = st.lists(st.text('a,\t\n"', max_size=6).map(lambda text: f"<{text}>"), min_size=2, max_size=2)


@given(rows=st.lists(CELLS, min_size=1, max_size=4), sep=st.sampled_from(",\t"))
def test_whatever_pandas_writes_is_read(tmp_path_factory, rows, sep):
    frame = pd.DataFrame(rows, columns=["a", "b"])
    encoder, ids = from_text(frame.assign(y=1).to_csv(index=False, sep=sep), tmp_path_factory.mktemp("csv"))
    assert ids == encoder.transform(frame).tolist() == FieldEncoder(1).fit_transform(frame).tolist()


def test_a_quoted_cell_that_looks_like_two_rows(tmp_path):
    assert from_text('site,address,y\na,"1 Main St, 2\nSpringfield, IL",0\nb,x,1\n', tmp_path)[1] == [[2, 2], [3, 3]]


@pytest.mark.parametrize("queries", [['"abc', "def"], ['"abc', 'def"'], ['"a" b', '5" disk']])
def test_tsv_without_quoting(queries, tmp_path):
    encoder, ids = from_text("y\tquery\n" + "".join(f"0\t{query}\n" for query in queries), tmp_path, "log.tsv")
    assert ids == encoder.transform(pd.DataFrame({"query": queries})).tolist() == [[2], [3]]


def test_a_point_marks_thousands_beside_a_decimal_comma(tmp_path):
    text = "n;host;y\n950;10.0.0.1;1\n1.063;192.168.100.200;0\n12,5;10.0.0.1;1\n-2.000,5;10.0.0.1;1\n"
    encoder, ids = from_text(text, tmp_path, decimal=",")
    frame = pd.DataFrame({"n": [950, 1063, 12.5, -2000.5], "host": ["10.0.0.1", "192.168.100.200", *["10.0.0.1"] * 2]})
    assert ids == encoder.transform(frame).tolist() == [[4, 2], [5, 3], [3, 2], [2, 2]]
    with pytest.raises(ValueError, match=r"line 3: .*'1.5'.*marks thousands"):
        from_text("n;y\n1.063;0\n1.5;1\n", tmp_path, decimal=",")


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_a_partitioned_folder_is_one_table(pattern, tmp_path):
    frame = pd.DataFrame({"site": list("abc"), "zip": ["007", "a b/c", None], "y": [0, 1, 1]})
    folder = tmp_path / "rate=0.1" / "log"
    frame.to_parquet(folder, partition_cols=["y", "zip"])
    for marker in "_SUCCESS", "_metadata", "_started_1":
        (folder / marker).touch()
    encoder, ids = encoded(folder / pattern, tmp_path)
    assert list(encoder.field_sizes_) == ["site", "zip"]
    assert sorted(ids) == encoder.transform(frame).tolist() == [[2, 2], [3, 3], [4, 1]]


def test_rates_and_weights(tmp_path):
    text = "site,y,shown\na,0.25,4\nb,1,0.5\n"
    from_text(text, tmp_path, soft_labels=True, weight="shown")
    batch = next(hdf5_dataset(tmp_path / "out.h5").as_numpy_iterator())
    assert [each.tolist() for each in batch] == [[[2], [3]], [0.25, 1], [4, 0.5]]
    with pytest.raises(ValueError, match="soft_labels=True"):
        from_text(text, tmp_path)
    with pytest.raises(ValueError, match="line 3: the weight 'shown' must be a number of 0 or more"):
        from_text(text.replace("0.5", "-1"), tmp_path, soft_labels=True, weight="shown")
