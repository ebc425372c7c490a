"""Each command on real data: killed, resumed, and asked to predict."""

import json
import warnings
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import keras_seq as ks
from keras_seq.callbacks.checkpoint._folder import CheckpointFolder
from keras_seq.cli import main
from keras_seq.cli._commands import ctr
from tests.cli.commands import killed_and_resumed, predictions, refusal, run
from tests.helpers import run_python, thorough

pytestmark = pytest.mark.slow


@pytest.fixture(params=["unbroken", thorough("killed")])
def train(request, tmp_path, capsys):
    """Runs a command to its end, in one go or by way of a kill after some checkpoints."""

    def train(saves, *words):
        if request.param == "killed":
            return killed_and_resumed(tmp_path, capsys, saves, *words)
        run(*words, "--run_dir", tmp_path / "run")
        return tmp_path / "run"

    return train


@pytest.mark.thorough  # `make wheel` runs the demo too.
def test_demo(tmp_path):
    printed = run_python("-m", "keras_seq", "demo", "--epochs", 2, "--run-dir", tmp_path)
    assert "epoch 2/2" in printed
    assert float(printed.split("held-out accuracy is ")[1].rstrip(".\n")) > 0.6


@pytest.mark.thorough
def test_signals_in_the_classic_layout(real_data, tmp_path, capsys, train):
    x, y, _ = ks.data.read_ucr(real_data / "ford_a/FordA_TEST.tsv")
    x = np.round(128 + 20 * x[:96]).reshape(96, 250, 2)
    for name, rows in (("train_r1", slice(64)), ("validate_r1", slice(64, 96))):
        ks.data.write_fixed_length(tmp_path / name, x[rows], y[rows], data_format="channels_first")
    words = ["signals", 1, "--data_dir", tmp_path, "--shape", 250, 2, "--data-format=channels_first", "--units", 4]
    words += ["--batch_size", 16, "--epochs_between_evals", 2, "--loss_scale", 128, "--save_every", 3]
    directory = train(3, *words, "--train_epochs", 9, "--max_train_steps", 10)
    assert pd.read_csv(directory / "history.csv")["val_accuracy"].notna().tolist() == [False, True]

    run(*words, "--run_dir", directory, "--train_epochs", 5, "--max_train_steps", 10)
    assert "--train_epochs was 9 and is now 5" in capsys.readouterr().out
    model = keras.saving.load_model(directory / "model.keras")
    assert (int(model.optimizer.iterations), model.optimizer.loss_scale_factor) == (10, 128)
    assert "--units was [4] and is now [5]" in refusal(capsys, *words, "--run_dir", directory, "--units", 5)
    table = predictions(directory, tmp_path / "validate_r1")
    np.testing.assert_allclose(table[["probability_0", "probability_1"]], model(x[64:]), atol=1e-5)


def test_signals_of_unequal_length_with_names_for_classes(tmp_path, capsys):
    (tmp_path / "train.csv").write_text("=up,1,2,3\ndown,3,2\n" * 4)
    (tmp_path / "longer.csv").write_text("=up,1,2,3,4,5\n")
    files = ["--train", tmp_path / "train.csv", "--validation", tmp_path / "longer.csv", "--run_dir", tmp_path]
    run("signals", *files, "--conv", "[]", "--train_epochs", 15, "--loss_scale", "dynamic")
    assert predictions(tmp_path, tmp_path / "train.csv", "--best")["class"].isin(["'=up", "down"]).all()
    assert predictions(tmp_path, tmp_path / "train.csv")["class"].tolist() == ["'=up", "down"] * 4
    (tmp_path / "new.csv").write_text("1,2,3\n3,2\n" * 4)
    assert "set --labelled to false" in refusal(capsys, "predict", tmp_path, tmp_path / "new.csv")
    unlabelled = predictions(tmp_path, tmp_path / "new.csv", "--labelled", "false")
    assert unlabelled.equals(predictions(tmp_path, tmp_path / "train.csv"))


def test_regress(real_data, tmp_path, train):
    folders = real_data / "arctic/X_acoustic", real_data / "arctic/Y_acoustic"
    words = ["regress", *folders, "--cache_dir", tmp_path / "cache", "--num_epochs", 4, "--save_every", 3]
    words += ["--grad_clip", 5, "--learning_rate", 0.01, "--decay_rate", 0.9, "--keep_prob", 0.9, "--seq_length", 50]
    words += ["--batch_size", 17, "--timedelay", 2, "--rnn_size", 8, "--num_layers", 1, "--normalizeinput"]
    directory = train(2, *words, "--normalizeoutput", "True", "--keep_every", 2, "--unscaled", 1, "--tensorboard")
    assert sorted(path.name for path in directory.glob("epoch-*")) == ["epoch-0002.keras", "epoch-0004.keras"]
    assert list(directory.glob("tensorboard/train/events.*"))
    mean, scale = keras.saving.load_model(directory / "epoch-0002.keras").get_layer("standardize_inputs").get_weights()
    assert (mean[1], scale[1]) == (0, 1) != (mean[2], scale[2])
    losses = pd.read_csv(directory / "history.csv")["val_loss"]
    assert losses.iloc[-1] < losses.iloc[0]
    (cache,) = (tmp_path / "cache").iterdir()
    expected = keras.saving.load_model(directory / "model.keras").predict(ks.data.load_sequences(cache)["inputs"])
    for source in folders[0], cache:
        np.testing.assert_allclose(predictions(directory, source).iloc[:, 2:], np.concatenate(expected), atol=1e-4)


def test_ctr(real_data, tmp_path, train):
    frame = pd.read_csv(real_data / "bank_marketing/bank-additional-full.csv", sep=";").sample(3072, random_state=0)
    frame[:2048].to_csv(tmp_path / "train.csv", sep=";", index=False)
    frame[2048:].to_parquet(tmp_path / "valid.parquet")
    words = ["ctr", tmp_path / "train.csv", "--validation", tmp_path / "valid.parquet"]
    words += ["--label", "y", "--positive", "yes"]
    words += ["--drop", "duration", "--search_epochs", 2, "--retrain_epochs", 3, "--save_every", 5]
    directory = train(3, *words)
    assert pd.read_csv(directory / "interactions.csv")["kept"].mean() == pytest.approx(0.3, abs=0.02)
    frame[2048:].drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    auc = roc_auc_score(frame["y"][2048:], predictions(directory, tmp_path / "new.csv")["probability"])
    assert auc == pytest.approx(json.loads((directory / "results.json").read_text())["auc"], abs=1e-4)
    retrained, searched = (pd.read_csv(directory / name)["val_auc"] for name in ("history.csv", "search/history.csv"))
    assert auc == pytest.approx(max(retrained.max(), searched.iloc[-1]), abs=1e-4)
    assert auc > 0.7


def test_ctr_with_the_papers_settings(tmp_path, train):
    ids, clicked, _, _ = ks.datasets.make_clicks(1000, num_fields=3, field_size=4, num_pairs=1)
    pd.DataFrame(ids).assign(y=clicked).to_csv(tmp_path / "log.csv", index=False)
    words = ["ctr", tmp_path / "log.csv", "--label", "y", "--batch_size", 100, "--epoch_share", 0.2, "--save_every", 1]
    words += ["--optimizer", "adam", "--decay_rate", 0.7, "--gate_learning_rate", 1, "--gate_decay_rate", 0.6]
    words += ["--grda_c", 0, "--grda_mu", 0.6, "--positive_weight", 50, "--search_epochs", 2, "--retrain_epochs", 2]
    directory = train(3, *words)
    search = pd.read_csv(directory / "search/history.csv").iloc[-1]
    assert search[["learning_rate_weights", "learning_rate_gates", "sparsity"]].tolist() == pytest.approx(
        [7e-4, 0.6, 0]
    )
    assert search["loss"] > 3
    retraining = CheckpointFolder(directory).load()
    assert retraining["model"]["optimizers"]["optimizer"]["kinds"] == ["Adam"]
    assert retraining["progress"]["total_steps"] == 4


@pytest.mark.parametrize(
    ("labels", "units", "loss"),
    [
        (["cat", "dog", "émeu"], 3, "sparse_categorical"),
        (np.eye(3, dtype="float32"), 3, "categorical"),
        thorough(["no", "yes"], 1, "binary"),
    ],
)
def test_network_on_other_labels_and_damaged_records(labels, units, loss, tmp_path, capsys):
    count = len(labels)
    examples = [{"x": np.eye(3, dtype="float32")[i % count], "y": labels[i % count]} for i in range(13)]
    (shard,) = ks.data.write_tfrecords(tmp_path / "r", examples)
    shard.write_bytes(shard.read_bytes()[:-5])
    (tmp_path / "list.json").write_text(json.dumps([["dense", {"units": units}]]))
    words = ["network", tmp_path / "list.json", shard, "--label", "y", "--learning_rate", 0.5, "--run_dir", tmp_path]
    assert 'Pass --on_corrupt "skip"' in refusal(capsys, *words)
    with warnings.catch_warnings(action="default"):
        run(*words, "--on_corrupt", "skip", "--epochs", 5)
        found = predictions(tmp_path, shard)["class"].tolist()
    assert f"The loss is {loss}_crossentropy" in capsys.readouterr().out
    assert found == (labels if isinstance(labels, list) else [0, 1, 2]) * (12 // count)


@pytest.mark.parametrize("auc", [0.4, 0.6])
def test_ctr_keeps_the_better_model(auc):
    search, retrained = (mock.Mock(**{"evaluate.return_value": {"auc": score}}) for score in (0.5, auc))
    assert ctr._better_model(search, retrained, "validation") is (search if auc < 0.5 else retrained)


def test_ctr_holds_rows_out_and_takes_other_data_only_to_train_on(tmp_path, capsys):
    ids, clicked, _, _ = ks.datasets.make_clicks(1000, num_fields=3, field_size=4, num_pairs=1)
    log = pd.DataFrame(ids).assign(y=clicked)
    log.to_csv(tmp_path / "log.csv", index=False)
    words = ["ctr", tmp_path / "log.csv", "--label", "y", "--search_epochs", 1, "--run_dir", tmp_path / "run"]
    run(*words, "--retrain_epochs", 1)
    assert "of the 1,000 rows are held out" in capsys.readouterr().out
    assert "auc" in json.loads((tmp_path / "run/results.json").read_text())
    model = (tmp_path / "run/model.keras").read_bytes()
    log.assign(y=1 - clicked).to_csv(tmp_path / "log.csv", index=False)
    assert main([*map(str, words), "--retrain_epochs", "1"]) == 2
    assert "Raise --retrain_epochs" in capsys.readouterr().err  # After the encoding's progress bar.
    assert (tmp_path / "run/model.keras").read_bytes() == model
    run(*words, "--retrain_epochs", 2)
    assert pd.read_csv(tmp_path / "run/history.csv")["epoch"].tolist() == [0, 1]


@pytest.mark.parametrize("end", [["--train_epochs", 1], thorough(["--max_train_steps", 1])])
def test_a_finished_command_refuses_other_data_and_changes_nothing(end, tmp_path, capsys):
    (tmp_path / "pumps.csv").write_text("a,1,2\nb,2,1\n" * 2)
    (tmp_path / "fans.csv").write_text("b,1,2\na,2,1\n" * 2)
    words = ["signals", "--conv", "[]", "--units", 2, "--batch_size", 2, "--run_dir", tmp_path / "run", *end]
    run(*words, "--train", tmp_path / "pumps.csv")
    files = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    line = refusal(capsys, *words, "--train", tmp_path / "fans.csv")
    assert f"Raise {end[0]} to train on from its weights, or choose another --run_dir" in line
    assert {path: path.read_bytes() for path in files} == files


def test_network(real_data, tmp_path, capsys, train):
    records = real_data / "tfrecords/mnist.tfrecord"
    spec = tmp_path / "layers.json"
    spec.write_text('[["dropout", {"pr": 0.1}], ["dense", {"units": "$classes"}]]')
    words = ["network", spec, records, "--validation", records]
    words += ["--label", "image_class", "--variables", '{"classes": 10}']
    words += ["--optimizer", "momentum", "--learning_rate", 0.05, "--decay_rate", 0.5, "--decay_examples", 1500]
    words += ["--clip_value", 1, "--l2", 1e-4, "--validate_every", 7]
    words += ["--batch_size", 100, "--epochs", 3, "--save_every", 4]
    directory = train(4, *words)
    assert "Step 28: val_accuracy" in capsys.readouterr().out
    assert pd.read_csv(directory / "history.csv")["learning_rate"].tolist() == pytest.approx([0.05, 0.025, 0.0125])
    _, digits = next(ks.data.tfrecord_dataset(records, "image_class", batch_size=1000).as_numpy_iterator())
    assert (predictions(directory, records)["class"] == digits).mean() > 0.8
    assert "from 0 to 4" in refusal(capsys, *words, "--variables", '{"classes": 5}', "--run_dir", tmp_path / "few")
    spec.write_text('[["dense", {"units": 10}]]')
    assert "has changed" in refusal(capsys, *words, "--run_dir", directory)
