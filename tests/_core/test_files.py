import os
import stat
from pathlib import Path

import pytest

from keras_seq._core import files


def test_the_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    synced = []
    target = tmp_path / "model"

    def fsync(descriptor):
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        synced.append((is_folder, target.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    with files.written_aside(target) as partial:
        partial.write_bytes(b"1")
    assert synced == [(False, False), (True, True)]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def fill(folder, text):
    (folder / "variables").mkdir()
    (folder / "variables" / text).write_text(text)
    (folder / "graph").write_text(text)


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    def export(text, then=lambda: None):
        with files.folder_written_aside(tmp_path) as folder:
            fill(folder, text)
            then()

    def rename(source, target):
        if source.match("new/variables"):
            raise PermissionError(source)
        os.rename(source, target)

    (tmp_path / "notes").write_text("mine")
    export("old")
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        export("new", lambda: 1 / 0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        with pytest.raises(PermissionError):
            export("new")
    assert contents(tmp_path) == before
    export("new")
    assert contents(tmp_path) == {"notes": "mine", "graph": "new", "variables/new": "new"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at 'https://me:p@ss@host:8/a.csv?X-Sig=1&b=2' too", "at 'https://host:8/a.csv' too"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("https://host:80/mail@home/part-?.csv", "https://host:80/mail@home/part-?.csv"),
    ],
)
def test_a_url_is_shown_without_its_secrets(text, shown):
    assert files.without_secrets(text) == shown
