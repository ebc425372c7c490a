"""Each command's flags, and the mistakes that show in them alone. Nothing here imports Keras, which takes seconds."""

import dataclasses

from keras_seq._core.types import Json
from keras_seq.cli import _flag_values as values
from keras_seq.cli._flags import (
    StepSettings,
    batch_size_flag,
    flag,
    positional,
    run_dir_flag,
    switch,
)
from keras_seq.cli._table_settings import FitSettings, PredictSettings, TableSettings

# The losses with which `network` classifies.
SPARSE_CATEGORICAL = "sparse_categorical_crossentropy"
CATEGORICAL = "categorical_crossentropy"
BINARY = "binary_crossentropy"

_DEFAULT_SPARSITY = 0.7


@dataclasses.dataclass(frozen=True)
class DemoSettings(StepSettings):
    """Train a signal classifier on generated data, save it and load it again."""

    epochs: int = flag(values.positive_int, 10, "passes over the training signals")
    run_dir: str = run_dir_flag("runs/demo")
    batch_size: int = batch_size_flag(64)


@dataclasses.dataclass(frozen=True)
class SignalsSettings(StepSettings):
    """Train a Conv1DLSTM on fixed-length records or UCR text."""

    number: str | None = positional("read train_rN and validate_rN in --data_dir", nargs="?", metavar="N")
    data_dir: str = flag(str, ".", "the folder of those two files")
    train: list[str] | None = flag(str, None, "training files, in place of N", nargs="+")
    validation: list[str] | None = flag(str, None, "validation files", nargs="+")
    format: str = flag(
        str, "auto", "auto takes .tsv, .csv, .txt, .ts and .arff for ucr", choices=["auto", "ucr", "records"]
    )
    shape: list[int] = flag(values.positive_int, [1000, 2], "of a record's signal (default: 1000 2)", nargs=2)
    dtype: str = flag(str, "uint8", "of a record's values")
    data_format: str = flag(
        str, "channels_last", "how a record stores its channels", choices=["channels_last", "channels_first"]
    )
    num_classes: int | None = flag(
        values.positive_int, None, "for records; by default the largest training label plus one"
    )
    conv: Json = flag(values.json_value, None, "the convolutions, as JSON; [] gives a plain LSTM")
    units: list[int] = flag(values.positive_int, [64], "of each LSTM (default: 64)", nargs="+")
    readout: str = flag(str, "mean", "of the LSTM's outputs", choices=["mean", "last"])
    l2: float = flag(values.non_negative_float, 0.0, "penalty on the kernels")
    learning_rate: float | None = flag(values.positive_float, None, "Adam's; by default the model's own")
    decay_rate: float = flag(values.positive_float, 0.95, "multiplies the learning rate after each epoch")
    loss_scale: float | str | None = flag(values.loss_scale, None, "a factor, or dynamic")
    train_epochs: int = flag(values.positive_int, 30, "passes over the training data")
    epochs_between_evals: int = flag(values.positive_int, 1, "epochs between validations")
    max_train_steps: int | None = flag(values.positive_int, None, "stop after this many steps in all")
    run_dir: str = run_dir_flag(None)
    batch_size: int = batch_size_flag(64)

    def __post_init__(self) -> None:
        has_number = self.number is not None
        has_files = self.train is not None
        if has_number == has_files:
            raise ValueError("Give either a number N, for train_rN and validate_rN in --data_dir, or --train files.")


@dataclasses.dataclass(frozen=True)
class RegressSettings(StepSettings):
    """Train a DelayedLSTM on recordings with input and target frames."""

    inputs: str = positional("a save_sequences file with `inputs` and `targets`, or a folder of inputs")
    targets: str | None = positional("a folder of like-named .npy, .npz or OpenCV matrix files", nargs="?")
    cache_dir: str | None = flag(str, None, "where the folders are cached; runs may share it (default: the run's)")
    reprocess: bool = switch(False, "rebuild the cache")
    validation_share: float = flag(values.share_below_one, 0.1, "the share of the frames, at the end, to validate on")
    seq_length: int = flag(values.positive_int, 100, "frames in a window")
    warmup: int = flag(values.non_negative_int, 0, "frames at a window's start that are not scored")
    short: str = flag(str, "error", "for a recording shorter than a window", choices=["error", "skip", "pad"])
    timedelay: int = flag(values.non_negative_int, 20, "frames of look-ahead")
    rnn_size: int = flag(values.positive_int, 60, "units of each LSTM")
    num_layers: int = flag(values.positive_int, 1, "LSTMs in the stack")
    keep_prob: float = flag(values.share_above_zero, 1.0, "one minus the rate of dropout")
    normalizeinput: bool = switch(True, "standardise the inputs")
    unscaled: list[int] = flag(
        values.non_negative_int, [], "numbers of input features, from 0, to leave as they are", nargs="+"
    )
    normalizeoutput: bool = switch(True, "standardise the targets")
    learning_rate: float = flag(values.positive_float, 0.005, "Adam's")
    decay_rate: float = flag(values.positive_float, 0.97, "multiplies the learning rate after each epoch")
    grad_clip: float = flag(values.non_negative_float, 10.0, "limit of the gradient's norm; 0 for none")
    num_epochs: int = flag(values.positive_int, 50, "passes over the training data")
    keep_every: int | None = flag(values.positive_int, None, "keep a model every this many epochs, as epoch-N.keras")
    run_dir: str = run_dir_flag("runs/regress")
    batch_size: int = batch_size_flag(100)


@dataclasses.dataclass(frozen=True)
class CtrSettings(TableSettings, StepSettings):
    """Search for the interactions in click logs, prune the others, and retrain."""

    train: list[str] = positional("CSV, TSV (also gzip) or Parquet files", nargs="+")
    validation: list[str] | None = flag(str, None, "files to validate on (default: a tenth of the rows)", nargs="+")
    label: str = flag(str, None, "the label's column", required=True)
    positive: str | None = flag(str, None, "the label that counts as 1, if the labels are not 0 and 1")
    drop: list[str] = flag(str, [], "columns to leave out", nargs="+")
    categorical: list[str] = flag(str, [], "columns of numbers that are codes", nargs="+")
    min_count: int = flag(values.positive_int, 5, "rarer values share one id")
    num_bins: int = flag(values.positive_int, 20, "for a numeric column")
    hash_buckets: int | None = flag(values.positive_int, None, "hash a column that has more values than this")
    model: str = flag(str.lower, "autofm", "the kind of model", choices=["autofm", "autodeepfm"])
    order: int = flag(int, 2, "3 searches triples too", choices=[2, 3])
    embedding_dim: int = flag(values.positive_int, 8, "length of a value's vector")
    hidden_units: list[int] = flag(
        values.positive_int, [64, 64], "of each layer of autodeepfm (default: 64 64)", nargs="+"
    )
    l2: float = flag(values.non_negative_float, 0.0, "penalty on the vectors")
    positive_weight: float = flag(values.positive_float, 1.0, "how much a click counts in the loss")
    optimizer: str = flag(
        str.lower, "lazy_adam", "of all but the gates", choices=["lazy_adam", "adam", "adagrad", "sgd"]
    )
    learning_rate: float | None = flag(
        values.positive_float, None, "its rate (default: 0.001 for adam, else 0.01 to 0.05)"
    )
    decay_rate: float = flag(values.positive_float, 1.0, "multiplies that rate after each epoch")
    gate_learning_rate: float = flag(values.positive_float, 0.3, "GRDA's, for the gates")
    gate_decay_rate: float = flag(values.positive_float, 1.0, "multiplies that rate after each epoch")
    grda_c: float | None = flag(values.non_negative_float, None, "GRDA's strength of pruning, in place of --sparsity")
    grda_mu: float = flag(values.positive_float, 0.5, "how fast GRDA's threshold grows")
    sparsity: float = flag(values.share_below_one, _DEFAULT_SPARSITY, "the share of the interactions to prune")
    epoch_share: float = flag(values.share_above_zero, 1.0, "the share of a pass over the data that counts as an epoch")
    search_epochs: int = flag(values.positive_int, 5, "epochs of the search")
    retrain_epochs: int = flag(values.positive_int, 5, "most epochs of the retraining")
    run_dir: str = run_dir_flag("runs/ctr")
    batch_size: int = batch_size_flag(256)

    def __post_init__(self) -> None:
        if self.grda_c is not None and self.sparsity != _DEFAULT_SPARSITY:
            raise ValueError("Give one of --grda_c and --sparsity, which sets GRDA's threshold whatever c is.")


@dataclasses.dataclass(frozen=True)
class NetworkSettings(StepSettings):
    """Train a network from a JSON layer list on TFRecords."""

    spec: str = positional("the layer list, a JSON file")
    train: list[str] = positional("TFRecord files or folders", nargs="+")
    validation: list[str] | None = flag(str, None, "TFRecord files or folders", nargs="+")
    label: str = flag(str, None, "the feature to predict", required=True)
    feature: str | None = flag(str, None, "the feature that is the input, if there are several")
    features: Json = flag(values.json_value, None, 'dtypes and shapes, as JSON: {"image": ["float32", [28, 28, 1]]}')
    pad_value: float | None = flag(float, None, "fills short or absent values")
    on_corrupt: str = flag(str.lower, "error", "skip leaves out damaged records", choices=["error", "skip"])
    defaults: Json = flag(values.json_value, {}, "options by layer type, as JSON")
    variables: Json = flag(values.json_value, {}, "values of the list's $names, as JSON")
    loss: str | None = flag(
        str, None, "by default from the label", choices=[SPARSE_CATEGORICAL, CATEGORICAL, BINARY, "mse", "mae"]
    )
    optimizer: str = flag(str.lower, "adam", "the optimizer", choices=["adam", "sgd", "momentum"])
    momentum: float = flag(values.share_below_one, 0.9, "of the optimizer momentum")
    learning_rate: float = flag(values.positive_float, 0.001, "at the start")
    decay_rate: float = flag(values.positive_float, 1.0, "multiplies the learning rate after each period")
    decay_examples: int | None = flag(values.positive_int, None, "examples in that period (default: an epoch's)")
    clip_value: float | None = flag(values.positive_float, None, "limit of each entry of the gradient")
    clip_norm: float | None = flag(values.positive_float, None, "limit of the gradient's norm")
    l2: float = flag(values.non_negative_float, 0.0, "penalty on the kernels of conv, deconv and dense")
    validate_every: int | None = flag(values.positive_int, None, "steps between validations, besides each epoch's")
    epochs: int = flag(values.positive_int, 10, "passes over the training data")
    run_dir: str = run_dir_flag("runs/network")
    batch_size: int = batch_size_flag(32)

    def __post_init__(self) -> None:
        if self.validate_every and not self.validation:
            raise ValueError("--validate_every needs --validation files.")
        if self.clip_value and self.clip_norm:
            raise ValueError("Give one of --clip_value and --clip_norm.")
        if not isinstance(self.features, dict | None):
            raise ValueError(f"--features must be a JSON object. Received: {self.features!r}")
        if not _is_dict_of_dicts(self.defaults):
            raise ValueError(f"--defaults must be a JSON object of objects. Received: {self.defaults!r}")


def _is_dict_of_dicts(value: Json) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


#: Each command's settings. The module of the same name in `_commands` runs it.
COMMANDS: dict[str, type] = {
    "demo": DemoSettings,
    "fit": FitSettings,
    "signals": SignalsSettings,
    "regress": RegressSettings,
    "ctr": CtrSettings,
    "network": NetworkSettings,
    "predict": PredictSettings,
}
