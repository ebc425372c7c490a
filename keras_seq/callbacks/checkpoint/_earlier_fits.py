"""Remembers what earlier calls of `fit` in this process left behind, for a cell that runs again on the same objects."""

import weakref
from pathlib import Path
from typing import NamedTuple

import keras

from keras_seq.callbacks import _optimizers
from keras_seq.callbacks.checkpoint._run import CheckpointedRun


class EarlierFit(NamedTuple):
    """A model's latest `fit` under a Checkpoint."""

    directory: Path
    #: Whether it came to its end between epochs, and was not broken off.
    has_ended: bool


_fit_by_model: weakref.WeakKeyDictionary[keras.Model, EarlierFit] = weakref.WeakKeyDictionary()
_rate_by_optimizer: weakref.WeakKeyDictionary[_optimizers.Optimizer, float] = weakref.WeakKeyDictionary()


def remember(run: CheckpointedRun, has_ended: bool) -> None:
    """Notes a run that is closing."""
    _fit_by_model[run.loop.model] = EarlierFit(run.folder.path.resolve(), has_ended)
    for optimizer in _optimizers.with_plain_rates(run.model).values():
        _rate_by_optimizer[optimizer] = _optimizers.rate_of(optimizer)


def in_same_folder(run: CheckpointedRun) -> EarlierFit | None:
    """The latest `fit` of this very model, if that used the same folder."""
    earlier = _fit_by_model.get(run.model)
    if earlier is not None and earlier.directory == run.folder.path.resolve():
        return earlier
    return None


def rate_left_in(optimizer: _optimizers.Optimizer) -> float | None:
    """The learning rate that this very optimizer had when its latest `fit` closed, if it has had one."""
    return _rate_by_optimizer.get(optimizer)
