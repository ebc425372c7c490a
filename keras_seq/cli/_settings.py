"""Each command's flags, and the mistakes that show in them alone. Nothing here imports Keras, which takes seconds."""

import dataclasses

from keras_seq._core.types import Json
from keras_seq.cli import _flags
from keras_seq.cli._flags import flag
from keras_seq.cli._table_settings import Fit, Layout, Predict

CLASSES, ONE_HOT, BINARY = "sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy"
_SPARSITY = 0.7


@dataclasses.dataclass(frozen=True)
class Demo(_flags.StepSettings):
    """Train a signal classifier on generated data, save it and load it again."""

    epochs: int = flag(_flags.count, 10, "passes over the training signals")
    run_dir: str = _flags.run_dir("runs/demo")
    batch_size: int = _flags.batch_size(64)


@dataclasses.dataclass(frozen=True)
class Signals(_flags.StepSettings):
    """Train a Conv1DLSTM on fixed-length records or UCR text."""

    number: str | None = _flags.positional("read train_rN and validate_rN in --data_dir", nargs="?", metavar="N")
    data_dir: str = flag(str, ".", "the folder of those two files")
    train: list[str] | None = flag(str, None, "training files, in place of N", nargs="+")
    validation: list[str] | None = flag(str, None, "validation files", nargs="+")
    format: str = flag(
        str, "auto", "auto takes .tsv, .csv, .txt, .ts and .arff for ucr", choices=["auto", "ucr", "records"]
    )
    shape: list[int] = flag(_flags.count, [1000, 2], "of a record's signal (default: 1000 2)", nargs=2)
    dtype: str = flag(str, "uint8", "of a record's values")
    data_format: str = flag(
        str, "channels_last", "how a record stores its channels", choices=["channels_last", "channels_first"]
    )
    num_classes: int | None = flag(_flags.count, None, "for records; by default the largest training label plus one")
    conv: Json = flag(_flags.nest, None, "the convolutions, as JSON; [] gives a plain LSTM")
    units: list[int] = flag(_flags.count, [64], "of each LSTM (default: 64)", nargs="+")
    readout: str = flag(str, "mean", "of the LSTM's outputs", choices=["mean", "last"])
    l2: float = flag(_flags.amount, 0.0, "penalty on the kernels")
    learning_rate: float | None = flag(_flags.positive, None, "Adam's; by default the model's own")
    decay_rate: float = flag(_flags.positive, 0.95, "multiplies the learning rate after each epoch")
    loss_scale: float | str | None = flag(_flags.scale, None, "a factor, or dynamic")
    train_epochs: int = flag(_flags.count, 30, "passes over the training data")
    epochs_between_evals: int = flag(_flags.count, 1, "epochs between validations")
    max_train_steps: int | None = flag(_flags.count, None, "stop after this many steps in all")
    run_dir: str = _flags.run_dir(None)
    batch_size: int = _flags.batch_size(64)

    def __post_init__(self) -> None:
        if (self.number is None) == (self.train is None):
            raise ValueError("Give either a number N, for train_rN and validate_rN in --data_dir, or --train files.")


@dataclasses.dataclass(frozen=True)
class Regress(_flags.StepSettings):
    """Train a DelayedLSTM on recordings with input and target frames."""

    inputs: str = _flags.positional("a save_sequences file with `inputs` and `targets`, or a folder of inputs")
    targets: str | None = _flags.positional("a folder of like-named .npy, .npz or OpenCV matrix files", nargs="?")
    cache_dir: str | None = flag(str, None, "where the folders are cached; runs may share it (default: the run's)")
    reprocess: bool = _flags.switch(False, "rebuild the cache")
    validation_share: float = flag(_flags.share, 0.1, "the share of the frames, at the end, to validate on")
    seq_length: int = flag(_flags.count, 100, "frames in a window")
    warmup: int = flag(_flags.whole, 0, "frames at a window's start that are not scored")
    short: str = flag(str, "error", "for a recording shorter than a window", choices=["error", "skip", "pad"])
    timedelay: int = flag(_flags.whole, 20, "frames of look-ahead")
    rnn_size: int = flag(_flags.count, 60, "units of each LSTM")
    num_layers: int = flag(_flags.count, 1, "LSTMs in the stack")
    keep_prob: float = flag(_flags.chance, 1.0, "one minus the rate of dropout")
    normalizeinput: bool = _flags.switch(True, "standardise the inputs")
    unscaled: list[int] = flag(_flags.whole, [], "numbers of input features, from 0, to leave as they are", nargs="+")
    normalizeoutput: bool = _flags.switch(True, "standardise the targets")
    learning_rate: float = flag(_flags.positive, 0.005, "Adam's")
    decay_rate: float = flag(_flags.positive, 0.97, "multiplies the learning rate after each epoch")
    grad_clip: float = flag(_flags.amount, 10.0, "limit of the gradient's norm; 0 for none")
    num_epochs: int = flag(_flags.count, 50, "passes over the training data")
    keep_every: int | None = flag(_flags.count, None, "keep a model every this many epochs, as epoch-N.keras")
    run_dir: str = _flags.run_dir("runs/regress")
    batch_size: int = _flags.batch_size(100)


@dataclasses.dataclass(frozen=True)
class Ctr(Layout, _flags.StepSettings):
    """Search for the interactions in click logs, prune the others, and retrain."""

    train: list[str] = _flags.positional("CSV, TSV (also gzip) or Parquet files", nargs="+")
    validation: list[str] | None = flag(str, None, "files to validate on (default: a tenth of the rows)", nargs="+")
    label: str = flag(str, None, "the label's column", required=True)
    positive: str | None = flag(str, None, "the label that counts as 1, if the labels are not 0 and 1")
    drop: list[str] = flag(str, [], "columns to leave out", nargs="+")
    categorical: list[str] = flag(str, [], "columns of numbers that are codes", nargs="+")
    min_count: int = flag(_flags.count, 5, "rarer values share one id")
    num_bins: int = flag(_flags.count, 20, "for a numeric column")
    hash_buckets: int | None = flag(_flags.count, None, "hash a column that has more values than this")
    model: str = flag(str.lower, "autofm", "the kind of model", choices=["autofm", "autodeepfm"])
    order: int = flag(int, 2, "3 searches triples too", choices=[2, 3])
    embedding_dim: int = flag(_flags.count, 8, "length of a value's vector")
    hidden_units: list[int] = flag(_flags.count, [64, 64], "of each layer of autodeepfm (default: 64 64)", nargs="+")
    l2: float = flag(_flags.amount, 0.0, "penalty on the vectors")
    positive_weight: float = flag(_flags.positive, 1.0, "how much a click counts in the loss")
    optimizer: str = flag(
        str.lower, "lazy_adam", "of all but the gates", choices=["lazy_adam", "adam", "adagrad", "sgd"]
    )
    learning_rate: float | None = flag(_flags.positive, None, "its rate (default: 0.001 for adam, else 0.01 to 0.05)")
    decay_rate: float = flag(_flags.positive, 1.0, "multiplies that rate after each epoch")
    gate_learning_rate: float = flag(_flags.positive, 0.3, "GRDA's, for the gates")
    gate_decay_rate: float = flag(_flags.positive, 1.0, "multiplies that rate after each epoch")
    grda_c: float | None = flag(_flags.amount, None, "GRDA's strength of pruning, in place of --sparsity")
    grda_mu: float = flag(_flags.positive, 0.5, "how fast GRDA's threshold grows")
    sparsity: float = flag(_flags.share, _SPARSITY, "the share of the interactions to prune")
    epoch_share: float = flag(_flags.chance, 1.0, "the share of a pass over the data that counts as an epoch")
    search_epochs: int = flag(_flags.count, 5, "epochs of the search")
    retrain_epochs: int = flag(_flags.count, 5, "most epochs of the retraining")
    run_dir: str = _flags.run_dir("runs/ctr")
    batch_size: int = _flags.batch_size(256)

    def __post_init__(self) -> None:
        if self.grda_c is not None and self.sparsity != _SPARSITY:
            raise ValueError("Give one of --grda_c and --sparsity, which sets GRDA's threshold whatever c is.")


@dataclasses.dataclass(frozen=True)
class Network(_flags.StepSettings):
    """Train a network from a JSON layer list on TFRecords."""

    spec: str = _flags.positional("the layer list, a JSON file")
    train: list[str] = _flags.positional("TFRecord files or folders", nargs="+")
    validation: list[str] | None = flag(str, None, "TFRecord files or folders", nargs="+")
    label: str = flag(str, None, "the feature to predict", required=True)
    feature: str | None = flag(str, None, "the feature that is the input, if there are several")
    features: Json = flag(_flags.nest, None, 'dtypes and shapes, as JSON: {"image": ["float32", [28, 28, 1]]}')
    pad_value: float | None = flag(float, None, "fills short or absent values")
    on_corrupt: str = flag(str.lower, "error", "skip leaves out damaged records", choices=["error", "skip"])
    defaults: Json = flag(_flags.nest, {}, "options by layer type, as JSON")
    variables: Json = flag(_flags.nest, {}, "values of the list's $names, as JSON")
    loss: str | None = flag(str, None, "by default from the label", choices=[CLASSES, ONE_HOT, BINARY, "mse", "mae"])
    optimizer: str = flag(str.lower, "adam", "the optimizer", choices=["adam", "sgd", "momentum"])
    momentum: float = flag(_flags.share, 0.9, "of the optimizer momentum")
    learning_rate: float = flag(_flags.positive, 0.001, "at the start")
    decay_rate: float = flag(_flags.positive, 1.0, "multiplies the learning rate after each period")
    decay_examples: int | None = flag(_flags.count, None, "examples in that period (default: an epoch's)")
    clip_value: float | None = flag(_flags.positive, None, "limit of each entry of the gradient")
    clip_norm: float | None = flag(_flags.positive, None, "limit of the gradient's norm")
    l2: float = flag(_flags.amount, 0.0, "penalty on the kernels of conv, deconv and dense")
    validate_every: int | None = flag(_flags.count, None, "steps between validations, besides each epoch's")
    epochs: int = flag(_flags.count, 10, "passes over the training data")
    run_dir: str = _flags.run_dir("runs/network")
    batch_size: int = _flags.batch_size(32)

    def __post_init__(self) -> None:
        if self.validate_every and not self.validation:
            raise ValueError("--validate_every needs --validation files.")
        if self.clip_value and self.clip_norm:
            raise ValueError("Give one of --clip_value and --clip_norm.")
        if not isinstance(self.features, dict | None):
            raise ValueError(f"--features must be a JSON object. Received: {self.features!r}")
        if not isinstance(self.defaults, dict) or not all(isinstance(each, dict) for each in self.defaults.values()):
            raise ValueError(f"--defaults must be a JSON object of objects. Received: {self.defaults!r}")


COMMANDS = {kind.__name__.lower(): kind for kind in (Demo, Fit, Signals, Regress, Ctr, Network, Predict)}
