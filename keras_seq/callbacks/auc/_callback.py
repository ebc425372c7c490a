"""Exact AUC on held-out data."""

import itertools
import math
import warnings
from collections.abc import Callable

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Data, Logs, Nest
from keras_seq.callbacks import _evaluation, _monitors
from keras_seq.callbacks._order import Turn, take_turns
from keras_seq.callbacks.auc._batches import as_numpy, batches_of
from keras_seq.callbacks.auc._probe import pick, predictor
from keras_seq.callbacks.auc._scores import auc_and_log_loss


class AUC(keras.callbacks.Callback):
    """Logs scikit-learn's exact AUC and log loss over all of `data`, as `val_auc` and `val_log_loss`.

    The output is binary, multi-class (each class against the rest, averaged) or multi-label (averaged).
    Callbacks that monitor its values need no `mode`, and may stand anywhere in the list. It sees what `evaluate`
    does: masked steps are left out, and under `SwapEMAWeights` the averaged weights are scored.

    Args:
        data: A dataset, `(x, y)` or `(x, y, weights)`. Labels and predictions come from the same pass.
        every_epochs: Epochs between evaluations. The others log NaN, so that histories stay aligned, and do not use
            up the patience of a monitor.
        prefix: Goes before each name. A metric's value of the same name is replaced.
        groups: Adds `val_group_auc`, the mean AUC within groups (such as users) that hold both classes, weighted by
            their size. Either one id for each example of unshuffled data, or a function from a batch's `x` to ids.
        from_logits: Whether predictions are logits. By default they are if the compiled loss says so, or if any lies
            outside 0 to 1.
        batch_size: For arrays.
        output: Which of several outputs to score: its name, its key in a dict, or its position.

    Example:

    >>> data = np.zeros((4, 3)), np.array([0, 1, 0, 1])
    >>> callbacks = [AUC(data), keras.callbacks.EarlyStopping("val_auc", patience=3)]
    """

    _turn = Turn.SCORES

    def __init__(
        self,
        data: Data,
        every_epochs: int = 1,
        prefix: str = "val_",
        groups: ArrayLike | Callable[[Nest], ArrayLike] = None,
        *,
        from_logits: bool | None = None,
        batch_size: int = 512,
        output: str | int | None = None,
    ) -> None:
        super().__init__()
        _evaluation.check_data(data)
        shuffled = any(description.shuffle for description, _ in pipelines.loaders_in(data))
        if groups is not None and not callable(groups) and shuffled:
            raise ValueError(
                "`groups` cannot follow shuffled data. Build `data` with shuffle=False, or pass a function."
            )
        self.data, self.prefix, self.groups, self.output = data, prefix, groups, output
        self.every_epochs = checks.integer("every_epochs", every_epochs)
        self.from_logits = checks.choice("from_logits", from_logits, [None, True, False])
        self.batch_size = checks.integer("batch_size", batch_size)
        self._modes = {f"{prefix}auc": "max", f"{prefix}log_loss": "min"}
        if groups is not None:
            self._modes[f"{prefix}group_auc"] = "max"
        self._names = list(self._modes)
        self._first_labels: np.ndarray | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._predict, self._tried = predictor(self.model, self.output, self.batch_size), False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        take_turns()
        _monitors.prepare_monitors(self, self._names)
        if not self._tried:  # On one batch, so that a mistake costs no epoch.
            with warnings.catch_warnings(action="ignore"):
                self._score(self._predicted(most=1), None)
            self._tried = True

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (epoch + 1) % self.every_epochs:
            _monitors.spare_patience(self, self._names)
            values = [math.nan] * len(self._names)
        else:
            rows = self._predicted()
            values = list(self._score(rows, rows.get("groups", self._listed_groups(rows["labels"]))).values())
        if logs is not None:
            logs.update(zip(self._names, values, strict=True))

    def _predicted(self, most: int | None = None) -> dict[str, np.ndarray]:
        with _evaluation.undisturbed(self, self.data):
            batches = itertools.islice(batches_of(self.data, self.batch_size), most)
            parts = [self._rows(*keras.utils.unpack_x_y_sample_weight(batch)) for batch in batches]
        if not parts:
            raise ValueError("AUC's `data` is empty.")
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _score(self, rows: dict[str, np.ndarray], groups: np.ndarray | None) -> dict[str, float]:
        live = rows["weights"] > 0
        labels, outputs, weights = (rows[name][live] for name in ("labels", "outputs", "weights"))
        if not live.any():
            warnings.warn("AUC is NaN, because every example is masked or has no weight.", stacklevel=2)
            return dict.fromkeys(self._names, math.nan)
        try:
            loss = pick(self.model, self.model.loss, self.output)
        except (ValueError, IndexError):  # An output need not have a loss.
            loss = None
        loss_name = str(getattr(loss, "name", loss))
        exclusive = True if "categorical" in loss_name else False if "binary" in loss_name else None
        logits = self.from_logits
        if logits is None:
            declared = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")
            logits = bool(declared or outputs.min() < 0 or outputs.max() > 1)
        behind = rows["logits"][live] if "logits" in rows and not logits else None
        return auc_and_log_loss(
            labels, outputs, weights, logits, exclusive, None if groups is None else groups[live], behind
        )

    def _rows(self, x: Nest, y: Nest, weights: Nest) -> dict[str, np.ndarray]:
        """Labels, outputs, weights and the like, with a row for each example or for each step of a sequence."""
        if y is None:
            raise ValueError("AUC needs labels, and its `data` holds inputs alone. Pass (x, y), or a dataset of both.")
        found = {name: as_numpy(value) for name, value in self._predict(x).items()}
        count = math.prod(found["outputs"].shape[:-1]) if found["outputs"].ndim > 1 else len(found["outputs"])

        def per_row(values: ArrayLike) -> np.ndarray:
            values = as_numpy(values).reshape(-1)
            return np.repeat(values, count // len(values))

        weights = pick(self.model, weights, self.output)
        rows = {
            "labels": as_numpy(pick(self.model, y, self.output)).reshape(count, -1),
            "weights": per_row(1.0 if weights is None else weights).astype("float64") * per_row(found.pop("mask", 1)),
        }
        for name, values in found.items():
            rows[name] = values.astype("float64" if values.dtype == "float64" else "float32").reshape(count, -1)
        return rows | ({"groups": per_row(self.groups(x))} if callable(self.groups) else {})

    def _listed_groups(self, labels: np.ndarray) -> np.ndarray | None:
        if self.groups is None or callable(self.groups):
            return None
        groups = as_numpy(self.groups).reshape(-1)
        if len(groups) != len(labels):
            raise ValueError(f"`groups` must have one id for each of {len(labels)} examples. Received: {len(groups)}")
        if self._first_labels is None:
            self._first_labels = labels
        elif not np.array_equal(labels, self._first_labels):
            raise ValueError("`groups` cannot follow data whose order changes. Do not shuffle it, or pass a function.")
        return groups
