import tempfile

import numpy as np
import pandas as pd
import pytest

from keras_seq.data import FieldEncoder
from keras_seq.data.tables._text import TextTable
from keras_seq.estimators.clicks._files import encode_files, encoded_blocks

N = np.arange(60)
LOG = pd.DataFrame(
    {
        "user": [f"u{n % 7}" for n in N],
        "day": pd.date_range("2024-03-01", periods=60).strftime("%d/%m/%Y"),
        "shown": N % 3,
        "CLICK": np.where(N % 4 == 0, "yes", "no"),
    }
)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.csv").write_text(LOG.to_csv(index=False) + ",,,\n")
    return tmp_path / "log.csv"


def test_one_pass_gives_rows_classes_times_and_groups(path, monkeypatch):
    passes = []
    read = TextTable.batches

    def spy(table, places):
        passes.append(table)
        return read(table, places)

    monkeypatch.setattr(TextTable, "batches", spy)
    encoder = FieldEncoder()
    files = encode_files(path, None, encoder, path.parent, label="click", weight="shown", time="DAY", groups="user")
    assert len(passes) == 1
    assert list(encoder.feature_names_in_) == ["user", "day"]
    np.testing.assert_array_equal(files.table.arrays[0], encoder.transform(LOG))
    np.testing.assert_array_equal(files.table.arrays[1], files.labels)
    assert files.classes.tolist() == ["no", "yes"]
    assert files.classes[files.labels].tolist() == LOG["CLICK"].tolist()
    assert (files.weights.tolist(), files.groups.tolist()) == (list(N % 3), list(N % 7))
    assert set(np.diff(files.times)) == {86_400}


@pytest.mark.parametrize("classes", [[False, True], [-1, 1], [2, 10]])
def test_classes_keep_their_type_and_hold_later_files(path, classes):
    LOG.assign(CLICK=np.array(classes)[1 - N % 2]).to_csv(path, index=False)
    encoder = FieldEncoder()
    files = encode_files(path, None, encoder, path.parent, label="click")
    assert (repr(files.classes.tolist()), files.labels.tolist()) == (repr(classes), list(1 - N % 2))
    LOG.to_csv(path, index=False)
    with pytest.raises(ValueError, match=f"line 2: the label 'click' must be {classes[0]} or {classes[1]}"):
        encode_files(path, None, encoder, path.parent, label="click", classes=files.classes)


@pytest.mark.parametrize(("labels", "message"), [(N % 3, "line 4: Only binary"), (0, "needs two classes")])
def test_there_must_be_two_classes(path, labels, message):
    LOG.assign(CLICK=labels).to_csv(path, index=False)
    with pytest.raises(ValueError, match=message):
        encode_files(path, None, FieldEncoder(), path.parent, label="click")


def test_prediction_writes_nothing(path, monkeypatch):
    encoder = FieldEncoder().fit(LOG[["user", "day"]])
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "absent"))
    rows = np.concatenate(list(encoded_blocks(path, {"drop": ["gone"]}, encoder)))
    np.testing.assert_array_equal(rows[:60], encoder.transform(LOG))
    assert list(path.parent.iterdir()) == [path]
