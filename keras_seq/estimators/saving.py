"""Opens saved and pickled estimators."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_seq._core.types import Config, PathLike
from keras_seq.estimators._base import storage

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

#: Our estimators, by the names that files know them by. Each enters itself when it is defined.
CLASSES: dict[str, Any] = {}


def load(path: PathLike) -> "BaseEstimator":
    """Opens the file that an estimator's `save` wrote, on any backend.

    Returns:
        A fitted estimator of the class that saved it.
    """
    model, record = storage.read(path)
    if record.get("class") not in CLASSES:
        raise ValueError(f"{path} holds no estimator that this release knows. Its class is {record.get('class')!r}.")
    estimator = CLASSES[record["class"]](**record["arguments"])
    estimator._set_state({"model_": model, **record["state"]})
    return estimator


def from_pickle(kind: str | type, attributes: Config, saved: bytes | None) -> "BaseEstimator":
    """Rebuilds a pickled estimator. Pickles name this function, so it must not move.

    Args:
        kind: The name of one of our classes, or a user's subclass.
        attributes: The estimator's arguments, as they were given.
        saved: The content of the file that `save` writes, if it was fitted.
    """
    estimator_class = CLASSES[kind] if isinstance(kind, str) else kind
    estimator = object.__new__(estimator_class)
    vars(estimator).update(attributes)
    if saved is not None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "estimator.keras")
            path.write_bytes(saved)
            model, record = storage.read(path)
        estimator._set_state({"model_": model, **record["state"]})
    return estimator
