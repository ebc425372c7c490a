import os
import stat

from keras_seq._core import files


def test_the_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    synced, target = [], tmp_path / "model"
    monkeypatch.setattr(os, "fsync", lambda it: synced.append((stat.S_ISDIR(os.fstat(it).st_mode), target.exists())))
    with files.written_aside(target) as partial:
        partial.write_bytes(b"1")
    assert synced == [(False, False), (True, True)]
