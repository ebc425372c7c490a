"""`fit`, from each kind of file to predictions."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.cli import main
from keras_seq.cli._table_settings import FitSettings
from keras_seq.cli._task_choice import choose_task
from keras_seq.data.tables._files import open_tables
from tests.cli.commands import predictions, refusal, run
from tests.helpers import may_learn_nothing, thorough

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


def test_a_forecast(tmp_path, capsys):
    days = pd.date_range("2024-01-01", periods=45)
    frame = pd.DataFrame({"Day": days.strftime("%d/%m/%Y"), "shop": "=a", "price": np.arange(45) % 4 + 0.5})
    frame["sold"] = np.where(np.arange(45) < 42, 10 + 5 * (days.day_of_week == 0), np.nan)
    frame.to_csv(tmp_path / "sales.csv", sep=";", index=False)
    words = ["fit", tmp_path / "sales.csv", "--label", "sold", "--time", "day", "--by", "shop", "--known", "price"]
    assert "--known needs --horizon" in refusal(capsys, *words)
    run(*words, "--horizon", 3, "--members", "smoothing", "--tensorboard", "--run_dir", tmp_path / "run")
    table = predictions(tmp_path / "run", tmp_path / "sales.csv")
    assert list(table) == ["shop", "day", "sold", "sold_q10", "sold_q90"]
    assert list(pd.to_datetime(table["day"])) == list(days[42:])
    assert list(table["shop"]) == ["'=a"] * 3
    np.testing.assert_allclose(table["sold"], [15, 10, 10], rtol=0.02)
    frame[:44].to_csv(tmp_path / "short.csv", sep=";", index=False)
    assert "2024-02-14" in refusal(capsys, "predict", tmp_path / "run", tmp_path / "short.csv")


@pytest.mark.parametrize(("label", "other"), [("gait", "speed"), thorough("speed", "gait")])
def test_windows_of_a_long_table(sensor, label, other, tmp_path, capsys):
    text = sensor.to_csv(sep=";", decimal=",", index=False).replace("\n", "\r\n")
    (tmp_path / "s.csv").write_text(f"Trial\r\n{text};;;;\r\n", "utf-16", newline="")
    words = ["fit", tmp_path / "s.csv", "--label", label, "--drop", other, "--by", "who", "--time", "t", "--window", 16]
    words += ["--skip_rows", 1, "--decimal", ",", "--encoding", "utf-16"]
    words += ["--members", "quantiles", "--run_dir", tmp_path]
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
    cut_short = content[:999]
    with_flipped_bit = content[:20_000] + bytes([content[20_000] ^ 1]) + content[20_001:]
    for damaged in (cut_short, with_flipped_bit):
        model.write_bytes(damaged)
        assert "model.keras is damaged" in refusal(capsys, "predict", tmp_path, tmp_path / "s.csv")


def test_a_file_in_which_no_window_fits_is_refused(sensor, tmp_path, capsys):
    long_file = tmp_path / "long.csv"
    short_file = tmp_path / "short.csv"
    sensor.to_csv(long_file, index=False)
    sensor.query("t < 15").to_csv(short_file, index=False)
    flags = "--label gait --drop speed --by who --time t --window 16 --members quantiles"
    run("fit", long_file, *flags.split(), "--run_dir", tmp_path / "run")

    output = tmp_path / "new/predictions.csv"
    message = refusal(capsys, "predict", tmp_path / "run", long_file, short_file, "--output", output)
    assert f"No window of 16 steps fits in {short_file}: its longest unbroken stretch has 15." in message
    assert not output.parent.exists()

    message = refusal(capsys, "fit", long_file, short_file, *flags.split(), "--run_dir", tmp_path / "both")
    assert f"No window of 16 steps fits in {short_file}" in message


@pytest.mark.parametrize("label", ["double", thorough("gait")])
def test_a_recording(sensor, label, tmp_path):
    frame = sensor.assign(double=2 * sensor["x"])[["who", "t", "x", label]].query("t != 9")
    frame.to_parquet(tmp_path / "s.parquet")
    # Two classes in rows that are in no order could be clicks too.
    choices = ["--members", "linear"] if label == "double" else ["--members", "narrow", "--task", "sequence_classifier"]
    words = ["fit", tmp_path / "s.parquet", "--label", label, "--by", "who", "--time", "t"]
    run(*words, *choices, "--run_dir", tmp_path)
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
        ("a,y\np,1\nq,2\nr,3\n", "--label y", "text, such as 'p' in 'a', and a label with 3 values"),
        (
            "a,y\n1,1.5\n2,2\n3 kg,1\n",
            "--label y",
            "line 4: column 'a': expected a number",
        ),
        ("a,y\n1,up\n2,Up\n3,down\n", "--label y --window 2", "differ only in case"),
        ("a,y\n1,0\n2,1\n", "--label y --delay 2", "--delay does not apply to a ClickClassifier"),
        ("s,a,y\nA,1,1.5\n,2,2\n", "--label y --by s", "line 3: column 's'"),
        ("a,y\n", "--label y", "no rows"),
        ("a,y\n1,0\n", "--label z", "no column 'z'"),
    ],
)
def test_mistakes(text, words, message, tmp_path, capsys):
    (tmp_path / "t.csv").write_text(text)
    assert message in refusal(capsys, "fit", tmp_path / "t.csv", *words.split(), "--run_dir", tmp_path / "run")


def test_missing_cells_are_read_alike_with_and_without_the_label(tmp_path):
    drive = np.random.default_rng(0).normal(size=60).round(3)
    rows = [f"{a},{2 * a}" for a in drive]
    rows[20:24] = [",1", ",", "0.5,NA", "0.25,-"]
    (tmp_path / "t.csv").write_text("\n".join(["a,y", *rows]))
    run("fit", tmp_path / "t.csv", "--label", "y", "--members", "linear", "--run_dir", tmp_path / "run")
    table = predictions(tmp_path / "run", tmp_path / "t.csv").set_index("row")
    assert table.index.tolist() == [*range(1, 22), *range(23, 61)]
    np.testing.assert_allclose(table["y"][[23, 24]], [1, 0.5], atol=0.1)


RNG = np.random.default_rng(0)
SMOOTH = np.sin(np.arange(600) * 0.3)
NOISE = RNG.normal(size=600)
BOUTS = np.arange(600) // 100 % 2
COINS = RNG.integers(2, size=600)


@pytest.mark.parametrize(
    ("columns", "flags", "task"),
    [
        ({"a": SMOOTH, "y": BOUTS}, {}, "sequence_classifier"),
        ({"a": NOISE, "y": np.sort(COINS)}, {}, "click_classifier"),
        ({"a": NOISE, "site": ["news", "shop"] * 300, "t": range(600), "y": COINS}, {"time": "t"}, "click_classifier"),
        ({"a": NOISE, "t": range(600), "y": COINS}, {"time": "t"}, None),
        ({"a": SMOOTH, "who": "Ann", "y": BOUTS}, {}, None),
        ({"a": NOISE, "y": np.arange(600) // 200}, {}, None),
        ({"a": NOISE, "t": range(600), "y": np.arange(600) // 200}, {"time": "t"}, "sequence_classifier"),
        ({"a": SMOOTH, "y": np.arange(600) // 20}, {"window": 10}, None),
        ({"a": SMOOTH, "y": np.arange(600)[::-1]}, {"window": 10}, "signal_regressor"),
        ({"a": NOISE, "y": np.sort(NOISE)}, {}, None),
        ({"a": NOISE, "y": np.where(np.arange(600) < 300, 0, SMOOTH)}, {}, "sequence_regressor"),
    ],
)
def test_the_task_follows_from_all_the_files_or_is_asked_for(columns, flags, task, tmp_path):
    frame = pd.DataFrame(columns)
    frame[:300].to_csv(tmp_path / "a.csv", index=False)
    frame[300:].to_csv(tmp_path / "b.csv", index=False)
    arguments = open_tables(tmp_path), FitSettings("fit", "run", label=["y"], **flags)
    if task:
        assert choose_task(*arguments) == task
    else:
        with pytest.raises(ValueError, match="Pass --task"):
            choose_task(*arguments)


def test_one_file_for_each_class_with_a_second_clock_and_then_another_rate(tmp_path, capsys):
    def write(name, pitch, rate):
        t = np.arange(12 * rate) / rate
        day = pd.Timestamp("2024-03-02 10:00") + pd.to_timedelta(t, "s")
        clock = {"day": day.strftime("%d/%m/%Y"), "clock": day.strftime("%H:%M:%S"), "elapsed": t}
        pd.DataFrame({**clock, "sway": np.sin(2 * np.pi * pitch * t)}).to_csv(tmp_path / name, index=False)

    write("walk_1.csv", 2.1, 40)
    write("run_1.csv", 4.2, 40)
    words = ["fit", tmp_path / "walk_1.csv", tmp_path / "run_1.csv", "--label_from_name", "(.*)_", "--window", 20]
    words += ["--time", "day", "clock", "--members", "kernels", "--run_dir", tmp_path / "run"]
    assert "Pass --time_format '%d/%m/%Y'" in refusal(capsys, *words)
    run(*words, "--time_format", "%d/%m/%Y")
    assert "Leaving out the column 'elapsed'" in capsys.readouterr().out
    assert ks.estimators.load(tmp_path / "run/model.keras").schema_.left_out == {"elapsed": "a clock"}
    write("new.csv", 2.1, 20)
    table = predictions(tmp_path / "run", tmp_path / "new.csv")
    assert set(table["class"]) == {"walk"}
    assert table.iloc[2, 1:4].tolist() == [21, "02/03/2024", "10:00:01"]

    (tmp_path / "walk_1.csv").write_text("day,clock,sway\n02/03/2024,10:00:00,1\n")
    (tmp_path / "run_1.csv").write_text("day,clock,sway\n02/03/2024,10:00:00,1\n")
    assert "No window" in refusal(capsys, *words, "--time_format", "%d/%m/%Y")
    assert predictions(tmp_path / "run", tmp_path / "new.csv").equals(table)


CMAPSS = ["unit", "cycle", *(f"c{i}" for i in range(24))]
#: The file, what the user says of it, the flags that the first refusal names, and the rows to predict.
REAL_FILES = {
    "air_quality": ("AirQualityUCI.csv", ["--label", "C6H6(GT)"], ["--decimal", ",", "--na_values", "-200"], 9357),
    "cmapss": ("train_FD001.txt", ["--label", "c13"], ["--names", *CMAPSS], 20631),
    "debutanizer": ("debutanizer_data.txt", ["--label", "y"], ["--names", *"abcdefgy"], 2394),
    "telco": ("telco.csv", ["--label", "Churn"], [], 7043),
}


@may_learn_nothing
@pytest.mark.parametrize("name", REAL_FILES)
def test_a_real_file_needs_only_the_flags_that_the_first_refusal_names(name, real_data, tmp_path, capsys):
    file, words, named, rows = REAL_FILES[name]
    path = real_data / name / file
    words = ["fit", path, *words, "--members", "additive" if name == "telco" else "linear", "--run_dir", tmp_path]
    if named:
        message = refusal(capsys, *words)
        assert all(flag in message for flag in named if flag.startswith("--")), message
    run(*words, *named)
    assert len(predictions(tmp_path, path)) == rows
