"""Keeps the model of the best epoch, by the Checkpoint's `monitor`."""

import math
import tempfile

import keras

from keras_seq._core import checks
from keras_seq._core.types import Logs
from keras_seq.callbacks import _monitors
from keras_seq.callbacks._variables import values_of
from keras_seq.callbacks.checkpoint._folder import BEST_STATE, CheckpointFolder
from keras_seq.callbacks.checkpoint._history import find_renamed
from keras_seq.callbacks.checkpoint._model import is_finite
from keras_seq.callbacks.checkpoint._run import CheckpointedRun


def save_if_best(run: CheckpointedRun, logs: Logs, has_validated: bool) -> bool:
    """Saves the model if the epoch with these logs is the best so far, and returns whether it is."""
    monitor = run.options.monitor
    if monitor is None:
        return False
    logged_name = monitor if monitor in logs else find_renamed(monitor, list(logs))
    if logged_name is None:
        _check_monitor_may_come(run, monitor, logs, has_validated)
        return False

    mode = _mode_of(run, logged_name)
    value = float(logs[logged_name])
    if mode == "max":
        is_better = value > run.progress.best.get(monitor, -math.inf)
    else:
        is_better = value < run.progress.best.get(monitor, math.inf)
    if not is_better or not is_finite(values_of(run.model.weights)):
        return False

    if run.is_chief:
        _save(run, run.folder)
    else:
        # Saving reads variables that all workers share, so each must do it.
        with tempfile.TemporaryDirectory() as scratch:
            _save(run, CheckpointFolder(scratch))
    run.progress.best = {monitor: value}
    return True


def _mode_of(run: CheckpointedRun, name: str) -> str:
    """Whether the logged value is best at its "max" or its "min". Raises if nothing says."""
    if run.options.mode != "auto":
        return run.options.mode
    mode = _monitors.mode_of(name, run.loop.model, run.callbacks)
    if mode is None:
        raise ValueError(
            f"Checkpoint cannot tell whether a higher or a lower {name!r} is better, since no metric of the model "
            'says so. Pass mode="max" or mode="min".'
        )
    return mode


def _check_monitor_may_come(run: CheckpointedRun, monitor: str, logs: Logs, has_validated: bool) -> None:
    """Raises for a monitor that is not in the logs, unless there is reason to expect it in a later epoch."""
    has_validation_data = run.loop.validation_data is not None
    was_validation_skipped = has_validation_data and not has_validated  # By `validation_freq`.
    was_logged_before = any(monitor in row for row in run.progress.history)
    if was_validation_skipped or was_logged_before:
        return
    if monitor.startswith("val_") and not has_validation_data:
        hint = " `fit` has no `validation_data`."
    else:
        hint = checks.suggestion(monitor, logs)
    raise ValueError(f"`monitor` must be one of the logged values, {sorted(logs)}. Received: {monitor!r}.{hint}")


def _save(run: CheckpointedRun, folder: CheckpointFolder) -> None:
    """Writes `best.keras`, or `best.npz` from the first time that Keras cannot save the model."""
    has_failed_before = folder.existing(BEST_STATE) is not None
    if not has_failed_before:
        if _try_to_save_with_keras(run.model, folder):
            return
        run.say('Keras cannot save this model, so the best is kept as best.npz. `restore(model, "best")` reads it.')
    folder.save_best_state({"model": run.capture_model()})


def _try_to_save_with_keras(model: keras.Model, folder: CheckpointFolder) -> bool:
    if not model.built:
        return False
    try:
        folder.save_best(model)
    except (NotImplementedError, TypeError, ValueError, AttributeError):
        return False
    return True
