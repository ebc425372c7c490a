import contextlib
import os
import re
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_seq as ks
from keras_seq.cli import _recordings
from keras_seq.cli._commands import regress
from keras_seq.cli._run import digest
from tests.cli.commands import refusal, run
from tests.helpers import ROOT


@pytest.fixture
def here(tmp_path):
    for side in ("x", "y"):
        (tmp_path / side).mkdir()
    np.save(tmp_path / "x/take.npy", np.ones((9, 2)))
    ks.data.write_opencv_matrix(tmp_path / "y/take.mat", np.ones((9, 1)))
    (tmp_path / "log.csv").write_text("site,y\na,1\n")
    (tmp_path / "train_r1").write_bytes(bytes(2002))
    with contextlib.chdir(tmp_path):
        yield tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: command"),
        ("signals 1 --batch-size 0", "--batch_size: expected a whole number, 1 or more, found '0'"),
        ("signals 1 --batch 4", "unrecognized arguments: --batch"),
        ("demo --epoks 4", "Did you mean '--epochs'? See `keras-seq demo --help`"),
        ("signals", "Give either a number"),
        ("signals 2", "No file matches train_r2"),
        ("signals --train train_r1", "not a whole number of records"),
        ("regress x", "give the folder of targets"),
        ("regress x y", "take.npy has 9 frames, fewer than --seq_length"),
        ("regress x y --seq_length 4", "--seq_length must be more than --warmup plus --timedelay"),
        ("regress x .", "take.npy has no like-named file"),
        ("regress log.csv", "log.csv is not a whole file from save_sequences"),
        ("regress x y --normalizeinput maybe", "expected true or false"),
        ("ctr log.csv --label click", "click"),
        ("network none.json train_r1 --label y", "train_r1"),
        ("ctr log.csv --label y --grda_c 0.1 --sparsity 0.5", "Give one of --grda_c and --sparsity"),
        ("ctr log.csv --label y --run_dir s3://runs/a", "--run_dir must be on a local or mounted disk"),
        ("fit log.csv --window 8", "A table needs --label"),
        ("predict x log.csv", "not a run of keras-seq"),
    ],
)
def test_a_mistake_gets_one_line(here, capsys, command, message):
    assert message in refusal(capsys, *command.split())


@pytest.mark.parametrize("program", [["keras-seq"], ["-m", "keras_seq"]])
def test_a_mistake_in_the_flags_does_not_wait_for_keras(here, program):
    (here / "keras-seq").write_text("import sys\nfrom keras_seq.cli import main\nsys.exit(main())")
    (here / "keras.py").write_text("raise SystemExit('Keras was imported')")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, *program, "signals"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("keras-seq: error: Give either")


def test_a_sigterm_that_does_not_kill_still_ends_the_run(here, monkeypatch):
    """As for process 1 of a container."""
    monkeypatch.setattr(ks.callbacks.ETA, "on_train_batch_end", lambda *_: signal.raise_signal(signal.SIGTERM))
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(SystemExit, match="143"):
            run("regress", "x", "y", "--seq_length", 4, "--timedelay", 1, "--rnn_size", 2, "--run_dir", "run")
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert list(here.glob("run/checkpoint-*"))
    assert not (here / "run/model.keras").exists()


@pytest.mark.parametrize("name", ["model.keras", "settings.json"])
def test_the_users_files_are_not_replaced(here, capsys, name):
    (here / name).write_text("mine")
    assert "another --run_dir" in refusal(capsys, "regress", "x", "y", "--run_dir", ".")
    assert (here / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--label k", "'wave' holds NaN.*--pad_value 0"),
        ("--label gaps --pad_value nan --feature level", "'gaps' holds NaN"),
        ("--label kind", "'kind' holds bytes that are not text"),
        ("--label k --pad_value 1e30 --loss mse", "diverged"),
    ],
)
def test_a_network_never_ends_as_nan(here, capsys, words, message):
    examples = [
        {"wave": np.ones((2 + i, 1), "float32"), "level": [1.0], "k": i, "gaps": np.nan, "kind": "\0"} for i in (0, 1)
    ]
    ks.data.write_tfrecords("records", examples)
    (here / "list.json").write_text('[["GlobalAveragePooling1D"], ["dense", {"units": 1}]]')
    if "level" in words:
        (here / "list.json").write_text('[["dense", {"units": 1}]]')
    with warnings.catch_warnings(action="ignore"):  # Checkpoint warns that it does not save.
        line = refusal(capsys, "network", "list.json", "records", "--feature", "wave", "--epochs", 2, *words.split())
    assert re.search(message, line)
    assert not list(here.rglob("*.keras"))


def test_the_cache_is_shared_and_never_stale(here, capsys):
    def first_value(reprocess=False):
        pairs = _recordings.pair_files("x", "y")
        value = _recordings.load_cached(pairs, digest(pairs[0]), here, reprocess)["inputs"][0][0, 0]
        return value, capsys.readouterr().out.split()[0]

    assert first_value() == (1, "Cached")
    assert first_value() == (1, "Using")
    assert first_value(reprocess=True) == (1, "Cached")
    before = os.stat("x/take.npy")
    np.save("x/take.npy", np.full((9, 2), 2.0))
    os.utime("x/take.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first_value() == (2, "Cached")
    for cache in here.glob("*.h5"):
        cache.write_bytes(b"torn")
    assert first_value() == (2, "Cached")
    np.save("x/take.npy", np.ones((8, 2)))
    with pytest.raises(ValueError, match=r"take\.npy has 8 frames, but .*take\.mat has 9"):
        first_value()


@given(lengths=st.lists(st.integers(5, 60), min_size=1, max_size=5), share=st.sampled_from([0, 0.1, 0.5, 0.99]))
def test_the_held_out_frames_are_the_last_and_none_is_lost(lengths, share):
    frames = np.arange(sum(lengths))
    train, valid = regress._split(np.split(frames, np.cumsum(lengths)[:-1]), share, 5)
    assert np.concatenate(train + valid).tolist() == frames.tolist()
    assert train
    assert min(map(len, train + valid)) >= 5
    if share == 0 or len(lengths) > 1:
        assert bool(valid) == bool(share)
