"""`fit`, from each kind of file to predictions."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.cli import _tables, main
from keras_seq.cli._settings import Fit
from keras_seq.data.tables._files import open_tables
from tests.cli.commands import predictions, refusal, run
from tests.helpers import thorough

pytestmark = pytest.mark.slow


@pytest.fixture
def sensor():
    """Four people, who each walk and then run. Its rows are in no order."""
    time = np.tile(np.arange(64), 4)
    speed = np.where(time < 32, 0.4, 1.5)
    frame = pd.DataFrame({"who": np.repeat(list("abcd"), 64), "t": time, "x": np.sin(time * speed).round(3)})
    return frame.assign(gait=np.where(time < 32, "walk", "=run"), speed=speed).sample(frac=1, random_state=0)


def test_a_table_of_clicks(tmp_path, capsys):
    frame = pd.DataFrame({"id": range(80), "site": ["news", "shop"] * 40, "y": ["no", "yes"] * 40})
    frame.to_csv(tmp_path / "log.csv", sep=";", index=False)
    words = ["fit", tmp_path / "log.csv", "--label", "y", "--drop", "id", "--members", "additive", "--tensorboard"]
    run(*words, "--run_dir", tmp_path / "run")
    assert "Fitting a ClickClassifier" in capsys.readouterr().out
    assert list((tmp_path / "run/tensorboard/additive/train").glob("events.*"))
    (tmp_path / "new.csv").write_text("Export of May\nSITE\nshop\nnews\n")
    assert "pass --skip_rows 1" in refusal(capsys, "predict", tmp_path / "run", tmp_path / "new.csv")
    assert predictions(tmp_path / "run", tmp_path / "new.csv", "--skip_rows", 1)["class"].tolist() == ["yes", "no"]
    assert "--seed was 0" in refusal(capsys, *words, "--run_dir", tmp_path / "run", "--seed", 1)


@pytest.mark.parametrize(("label", "other"), [("gait", "speed"), thorough("speed", "gait")])
def test_windows_of_a_long_table(sensor, label, other, tmp_path, capsys):
    text = sensor.to_csv(sep=";", decimal=",", index=False).replace("\n", "\r\n")
    (tmp_path / "s.csv").write_text(f"Trial\r\n{text};;;;\r\n", "utf-16", newline="")
    words = ["fit", tmp_path / "s.csv", "--label", label, "--drop", other, "--by", "who", "--time", "t", "--window", 16]
    words += [
        "--skip_rows",
        1,
        "--decimal",
        ",",
        "--encoding",
        "utf-16",
        "--members",
        "quantiles",
        "--run_dir",
        tmp_path,
    ]
    run(*words)
    table = predictions(tmp_path, tmp_path / "s.csv")
    assert sorted(zip(table["who"], table["t"], strict=True)) == [(who, t) for who in "abcd" for t in (0, 16, 32, 48)]
    rows = sensor.iloc[table["row"] - 1]
    assert rows["t"].tolist() == table["t"].tolist()
    if label == "speed":
        np.testing.assert_allclose(table["speed"], rows["speed"], atol=0.1)
        return
    assert table["class"].str.lstrip("'").tolist() == rows["gait"].tolist()
    model = tmp_path / "model.keras"
    content = model.read_bytes()
    for damaged in (content[:999], content[:20_000] + bytes([content[20_000] ^ 1]) + content[20_001:]):
        model.write_bytes(damaged)
        assert "model.keras is damaged" in refusal(capsys, "predict", tmp_path, tmp_path / "s.csv")


@pytest.mark.parametrize("label", ["double", thorough("gait")])
def test_a_recording(sensor, label, tmp_path):
    frame = sensor.assign(double=2 * sensor["x"])[["who", "t", "x", label]].query("t != 9")
    frame.to_parquet(tmp_path / "s.parquet")
    member = "linear" if label == "double" else "narrow"
    run(
        "fit",
        tmp_path / "s.parquet",
        "--label",
        label,
        "--by",
        "who",
        "--time",
        "t",
        "--members",
        member,
        "--run_dir",
        tmp_path,
    )
    frame.drop(columns=label).to_csv(tmp_path / "new.csv", index=False)
    table = predictions(tmp_path, tmp_path / "new.csv")
    assert table["t"].tolist() == frame["t"].tolist()
    if label == "double":
        np.testing.assert_allclose(table["double"], frame["double"], atol=0.05)
    else:
        assert np.mean(table["class"].str.lstrip("'") == frame["gait"].to_numpy()) > 0.7


def test_a_file_of_signals_resumes(tmp_path, monkeypatch):
    (tmp_path / "s.tsv").write_text("".join(f"up\t1\t2\t{3 + i}\t9\ndown\t9\t{3 + i}\t1\n" for i in range(4)))
    words = ["fit", tmp_path / "s.tsv", "--members", "quantiles", "--run_dir", tmp_path / "run"]
    monkeypatch.setattr(ks.estimators.SignalClassifier, "export", mock.Mock(side_effect=KeyboardInterrupt))
    assert main(list(map(str, words))) == 130
    assert not (tmp_path / "run/model.keras").exists()
    monkeypatch.undo()
    monkeypatch.setattr(ks.layers.IntervalQuantiles, "adapt", None)
    run(*words)
    assert predictions(tmp_path / "run", tmp_path / "s.tsv")["class"].tolist() == ["up", "down"] * 4


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("a,y\n1,2\n", "", "With no --label, each line is read as a signal"),
        ("a,y\np,1\nq,2\nr,3\n", "--label y", "has columns of text, and a label with 3 values"),
        (
            "a,y\n1,1.5\n2,2\n3 kg,1\n",
            "--label y",
            "line 4: the column 'a' must hold plain numbers, like -1234.5, found '3 kg'",
        ),
        ("a,y\n1,up\n2,Up\n3,down\n", "--label y --window 2", "differ only in case"),
        ("a,y\n1,0\n2,1\n", "--label y --delay 2", "--delay does not apply to a ClickClassifier"),
        ("s,a,y\nA,1,1.5\n,2,2\n", "--label y --by s", "'s', row 2"),
        ("a,y\n", "--label y", "no rows"),
        ("a,y\n1,0\n", "--label z", "no column 'z'"),
    ],
)
def test_mistakes(text, words, message, tmp_path, capsys):
    (tmp_path / "t.csv").write_text(text)
    assert message in refusal(capsys, "fit", tmp_path / "t.csv", *words.split(), "--run_dir", tmp_path / "run")


def test_missing_cells_are_read_alike_with_and_without_the_label(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n1,0\n,1\n,\n3,NA\n4,-\n")
    flags, tables = Fit("fit", "run", label=["y"]), open_tables(tmp_path / "t.csv")
    (labelled,), (plain,) = (_tables.recordings(tables, flags, ["a"], label) for label in ("y", None))
    np.testing.assert_array_equal(labelled["a"], [1, np.nan, 3, 4])
    np.testing.assert_array_equal(plain["a"], labelled["a"])
    assert labelled["y"].dropna().tolist() == [0, 1]
