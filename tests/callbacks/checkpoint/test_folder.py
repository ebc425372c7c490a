"""The files of a run."""

import errno
import shutil

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq.callbacks.checkpoint import _folder, _format
from tests.callbacks.runs import Stop, X, Y, digest, make_model, outcome, train

pytestmark = pytest.mark.portable


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The directory and the model of a finished run."""
    directory = tmp_path_factory.mktemp("finished")
    return directory, train(directory)


@pytest.fixture
def run(finished, tmp_path):
    """A copy of that directory, which the test may change."""
    return shutil.copytree(finished[0], tmp_path / "run")


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_keeps_the_last_few_the_best_and_the_history(run):
    assert [path.name[:17] for path in sorted(run.glob("*.npz"))] == [f"checkpoint-00000{n}" for n in (2, 3, 4)]
    header = (run / "history.csv").read_text().splitlines()[0]
    assert header == "epoch,accuracy,loss,val_accuracy,val_loss,learning_rate"


def test_restore(run, finished):
    model = make_model(seed=5)
    checkpoint = ks.callbacks.Checkpoint(run)
    checkpoint.restore(model)
    assert digest(model.optimizer.variables) == digest(finished[1].optimizer.variables)
    val_losses = finished[1].history.history["val_loss"]
    assert model.evaluate(X[50:], Y[50:], verbose=0)[0] == pytest.approx(val_losses[-1], rel=1e-5)
    checkpoint.restore(model, "best")
    assert model.evaluate(X[50:], Y[50:], verbose=0)[0] == pytest.approx(min(val_losses), rel=1e-5)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        ks.callbacks.Checkpoint(run / "nothing").restore(model)


def cut_short(content):
    return content[:-30]


def flip_a_bit(content):
    return content[:900] + bytes([content[900] ^ 1]) + content[901:]


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_a_damaged_checkpoint_falls_back(run, finished, damage):
    newest = max(run.glob("*.npz"))
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.warns(UserWarning, match="checkpoint-000004.* is damaged"):
        assert outcome(train(run)) == outcome(finished[1])


def test_only_damaged_checkpoints_are_an_error(run):
    for path in run.glob("*.npz"):
        path.write_bytes(b"")
    with pytest.raises(ValueError, match=r"Every checkpoint .* is damaged: checkpoint-000004"):
        train(run)
    assert train(run, epochs=1, checkpoint={"resume": False}).history.epoch == [0]


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"version": 1, "files": {"best.keras": 3}}'])
@pytest.mark.parametrize("resume", [True, False])
def test_a_damaged_marker_is_named_and_mended(run, content, resume):
    (run / ".keras_seq.json").write_bytes(content)
    folder = _folder.CheckpointFolder(run)
    folder.lock()
    with pytest.warns(UserWarning, match=r"\.keras_seq\.json is damaged"):
        best = folder.best() if resume else folder.move_aside() / "best.keras"
    folder.unlock()
    directory = run if resume else run / "earlier-1"
    assert best == directory / "best.keras"
    assert best.exists()
    assert _folder.CheckpointFolder(directory).existing("history.csv")


def test_a_damaged_best_model_is_named_and_replaced(run):
    (run / "best.keras").write_bytes((run / "best.keras").read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"best\.keras, is damaged"):
        ks.callbacks.Checkpoint(run).restore(make_model(), "best")
    with pytest.warns(UserWarning, match=r"best\.keras, is damaged"):
        model = train(run, epochs=5)
    ks.callbacks.Checkpoint(run).restore(model, "best")
    assert model.evaluate(X[50:], Y[50:], verbose=0)[0] == pytest.approx(
        model.history.history["val_loss"][-1], rel=1e-5
    )


def test_a_full_disk_raises_and_leaves_the_rest_whole(run, monkeypatch):
    def full(path, **_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(run)
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="No space"):
        train(run, epochs=5, checkpoint={"monitor": None})
    assert contents(run) == before


def test_starting_afresh_moves_the_run_aside_and_spares_the_users_files(tmp_path):
    mine = {"best.keras": b"1", "history.csv": b"2", "checkpoint-000001.npz": b"3", "notes.txt": b"4"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    for _ in range(2):
        with pytest.warns(UserWarning, match="did not write"):
            model = train(tmp_path, epochs=2, checkpoint={"resume": False, "keep": 1})
    assert mine.items() <= contents(tmp_path).items()
    earlier = make_model(seed=3)
    ks.callbacks.Checkpoint(tmp_path / "earlier-1").restore(earlier, "best")
    assert digest(earlier.weights) == digest(model.weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recurrent": True}, "class='Flatten'"),
        ({"activation": "relu"}, "activation='tanh'"),
        ({"optimizer": "sgd"}, "Adam"),
    ],
)
def test_a_different_model_is_refused(run, options, message):
    with pytest.raises(ValueError, match=f"different model.*{message}"):
        train(run, model=make_model(**options))


def test_a_newer_format_is_refused(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_format, "VERSION", 4)
        _folder.CheckpointFolder(run).save({}, keep=9)
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        train(run)


def test_a_second_run_is_refused_while_the_first_lives(tmp_path):
    def second(*_):
        with pytest.raises(RuntimeError, match="Another run is using"):
            train(tmp_path)

    assert len(train(tmp_path, keras.callbacks.LambdaCallback(on_epoch_end=second), epochs=1).history.epoch) == 1


def test_non_finite_weights_are_not_saved(run):
    model = make_model()
    before = contents(run)
    poison = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.layers[-1].bias.assign([np.nan]))
    with pytest.warns(UserWarning, match="not finite"):
        train(run, poison, model=model, epochs=5)
    assert contents(run) == before


def test_saves_by_the_clock(tmp_path):
    with pytest.raises(ZeroDivisionError, match="crash"):
        train(tmp_path, Stop("crash", "train_batch_end", 3), checkpoint={"every_minutes": 0})
    assert _folder.CheckpointFolder(tmp_path).load()["progress"]["step"] == 2


@pytest.mark.parametrize(
    ("options", "message"), [({"track": [3]}, r"track\[0\]"), ({"track": "train"}, "a list"), ({"keep": 0}, "`keep`")]
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ks.callbacks.Checkpoint("run", **options)
