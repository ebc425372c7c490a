"""Exact AUC on held-out data."""

import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_seq._backend import cluster, pipelines
from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Data, Logs, Nest
from keras_seq.callbacks import _evaluation
from keras_seq.callbacks.auc._scores import auc_and_log_loss


class AUC(keras.callbacks.Callback):
    """Logs scikit-learn's exact AUC and log loss over all of `data`, as `val_auc` and `val_log_loss`.

    The model has one output: binary, multi-class (each class against the rest, averaged) or multi-label (averaged).
    Put this callback before those that monitor its values; they then need no `mode`.

    Args:
        data: A dataset, `(x, y)` or `(x, y, weights)`. Labels and predictions come from the same pass.
        every_epochs: Epochs between evaluations. The others log NaN, so that histories stay aligned.
        prefix: Goes before each name. A metric's value of the same name is replaced.
        groups: Adds `val_group_auc`, the mean AUC within groups (such as users) that hold both classes, weighted by
            their size. Either one id for each example of unshuffled data, or a function from a batch's `x` to ids.
        from_logits: Whether predictions are logits. By default they are if the compiled loss says so, or if any lies
            outside 0 to 1.
        batch_size: For arrays.

    Example:

    >>> data = np.zeros((4, 3)), np.array([0, 1, 0, 1])
    >>> callbacks = [AUC(data), keras.callbacks.EarlyStopping("val_auc", patience=3)]
    """

    def __init__(
        self,
        data: Data,
        every_epochs: int = 1,
        prefix: str = "val_",
        groups: ArrayLike | Callable[[Nest], ArrayLike] = None,
        *,
        from_logits: bool | None = None,
        batch_size: int = 512,
    ) -> None:
        super().__init__()
        _evaluation.check_data(data)
        shuffled = any(description.shuffle for description, _ in pipelines.loaders_in(data))
        if groups is not None and not callable(groups) and shuffled:
            raise ValueError(
                "`groups` cannot follow shuffled data. Build `data` with shuffle=False, or pass a function."
            )
        self.data, self.prefix, self.groups = data, prefix, groups
        self.every_epochs = checks.integer("every_epochs", every_epochs)
        self.from_logits = checks.choice("from_logits", from_logits, [None, True, False])
        self.batch_size = checks.integer("batch_size", batch_size)
        self._names = [prefix + name for name in ("auc", "log_loss", *([] if groups is None else ["group_auc"]))]
        self._first_labels: np.ndarray | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._predict: Callable[[Nest], Nest] = self.model.predict_on_batch
        if cluster.replicas(self.model) > 1:
            # `predict_on_batch` would give every replica the whole batch, and join their answers.
            self._predict = tf.function(lambda x: self.model(x, training=False), reduce_retracing=True, autograph=False)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        _evaluation.prepare_monitors(self, self._names)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        values = [math.nan] * len(self._names) if (epoch + 1) % self.every_epochs else self._score().values()
        if logs is not None:
            logs.update(zip(self._names, values, strict=True))

    def _score(self) -> dict[str, float]:
        with _evaluation.undisturbed(self.model, self.data):
            batches = [self._rows(*keras.utils.unpack_x_y_sample_weight(batch)) for batch in self._batches()]
        if not batches:
            raise ValueError("AUC's `data` is empty.")
        labels, outputs, weights, *found = (np.concatenate(part) for part in zip(*batches, strict=True))
        groups = found[0] if found else self._listed_groups(labels)
        loss = self.model.loss
        loss_name = str(getattr(loss, "name", loss))
        logits = self.from_logits
        if logits is None:
            declared = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")
            logits = bool(declared or outputs.min() < 0 or outputs.max() > 1)
        exclusive = True if "categorical" in loss_name else False if "binary" in loss_name else None
        live = weights > 0
        groups = None if groups is None else groups[live]
        return auc_and_log_loss(labels[live], outputs[live], weights[live], logits, exclusive, groups)

    def _batches(self) -> Iterator[Nest]:
        data = self.data
        if isinstance(data, tuple | list):
            parts = [
                part if isinstance(part, dict) or _holds_arrays(part) else _numpy(part)
                for part in data
                if part is not None
            ]
            arrays = keras.tree.map_structure(_numpy, parts)
            lengths = [len(array) for array in keras.tree.flatten(arrays)]
            if len(set(lengths)) > 1:
                raise ValueError(f"The arrays in AUC's `data` must be equally long. Received lengths: {lengths}")
            for start in range(0, lengths[0], self.batch_size):
                rows = slice(start, start + self.batch_size)
                yield keras.tree.map_structure(lambda array, rows=rows: array[rows], arrays)
        elif isinstance(data, keras.utils.PyDataset):
            yield from (data[i] for i in range(data.num_batches))
        else:
            yield from data.as_numpy_iterator() if hasattr(data, "as_numpy_iterator") else data

    def _rows(self, x: Nest, y: Nest, weights: Nest) -> list[np.ndarray]:
        """Labels, outputs, weights and perhaps groups, with a row for each example or for each step of a sequence."""
        predictions = keras.tree.flatten(self._predict(x))
        if y is None or len(predictions) != 1:
            raise ValueError(
                f"AUC needs labels, and a model with one output. Received: {len(predictions)} outputs, labels {type(y)}"
            )
        outputs = _numpy(predictions[0])
        outputs = outputs.astype("float64" if outputs.dtype == "float64" else "float32")
        outputs = outputs[:, None] if outputs.ndim == 1 else outputs
        rows = math.prod(outputs.shape[:-1])

        def per_row(values: ArrayLike) -> np.ndarray:
            values = _numpy(values).reshape(-1)
            return np.repeat(values, rows // len(values))

        result = [
            _numpy(keras.tree.flatten(y)[0]).reshape(rows, -1),
            outputs.reshape(rows, -1),
            np.ones(rows) if weights is None else per_row(weights).astype("float64"),
        ]
        return [*result, per_row(self.groups(x))] if callable(self.groups) else result

    def _listed_groups(self, labels: np.ndarray) -> np.ndarray | None:
        if self.groups is None:
            return None
        groups = np.asarray(self.groups).reshape(-1)
        if len(groups) != len(labels):
            raise ValueError(f"`groups` must have one id for each of {len(labels)} examples. Received: {len(groups)}")
        if self._first_labels is None:
            self._first_labels = labels
        elif not np.array_equal(labels, self._first_labels):
            raise ValueError("`groups` cannot follow data whose order changes. Do not shuffle it, or pass a function.")
        return groups


def _holds_arrays(value: Nest) -> bool:
    return isinstance(value, tuple | list) and bool(value) and hasattr(value[0], "shape") and len(value[0].shape) > 0


def _numpy(value: Nest) -> np.ndarray:
    return keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
