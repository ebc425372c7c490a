"""Reads and sets the state of Keras's own callbacks, which they keep in undocumented attributes."""

import functools
import math
from pathlib import Path
from typing import TypeAlias

from keras import callbacks

from keras_seq._core.types import Config, Logs

#: A callback that watches one logged value, and remembers its best.
Monitor: TypeAlias = callbacks.EarlyStopping | callbacks.ModelCheckpoint | callbacks.ReduceLROnPlateau

# What each callback carries from one step to the next. Checkpoints hold the values under these names.
_STATE_ATTRIBUTES = {
    callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    callbacks.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    callbacks.ModelCheckpoint: ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    callbacks.SwapEMAWeights: ("_ema_weights_in_model",),
    callbacks.TensorBoard: ("_global_train_batch", "_global_test_batch", "_previous_epoch_iterations"),
    callbacks.CSVLogger: ("keys",),
}
_PATIENCE_COUNTERS = ("wait", "cooldown_counter")


def has_state(callback: object) -> bool:
    """Whether it is one of Keras's callbacks whose state `get_state` can read."""
    return isinstance(callback, tuple(_STATE_ATTRIBUTES))


def get_state(callback: callbacks.Callback) -> Config:
    """What the callback carries from one step to the next."""
    names = next(names for kind, names in _STATE_ATTRIBUTES.items() if isinstance(callback, kind))
    return {name: getattr(callback, name) for name in names if hasattr(callback, name)}


def set_state(callback: callbacks.Callback, state: Config) -> None:
    """Puts back what `get_state` returned."""
    vars(callback).update(state)


def has_swapped(callback: callbacks.SwapEMAWeights) -> bool:
    """Whether the moving averages are in the model at the moment, in place of its weights."""
    return getattr(callback, "_ema_weights_in_model", False)


def replace_log(logger: callbacks.CSVLogger, content: bytes) -> None:
    """Overwrites the file that a running logger holds open, and makes the logger append to the new content."""
    path = Path(logger.filename)
    logger.csv_file.close()
    path.write_bytes(content)
    logger.csv_file = path.open("a")
    logger.append_header = not content


def set_default_mode(monitor: Monitor, mode: str | None) -> None:
    """Gives a monitor "min" or "max", unless it has a mode. Keras raises if no metric of the model tells it one."""
    if monitor.mode == "auto" and mode:
        monitor.mode = mode


def set_default_best(monitor: Monitor) -> None:
    """Gives a monitor without a best the worst there is. Keras would take a first NaN as a best that nothing beats."""
    if monitor.best is None:
        monitor.best = _initial_best(monitor)


def forget_best(monitor: Monitor) -> None:
    """Resets a monitor's best value, its best weights and its patience."""
    monitor.best = _initial_best(monitor)
    if hasattr(monitor, "wait"):
        monitor.wait = 0
    if hasattr(monitor, "best_weights"):
        monitor.best_weights = None


def _initial_best(monitor: Monitor) -> float | None:
    if monitor.mode == "auto":
        return None
    return -math.inf if monitor.mode == "max" else math.inf


def leave_epoch_uncounted(monitor: Monitor) -> None:
    """Keeps the monitor's next `on_epoch_end` from using up patience. Keras counts a NaN as no improvement."""
    if hasattr(monitor, "wait"):
        monitor.on_epoch_end = functools.partial(_end_epoch_uncounted, monitor)


def _end_epoch_uncounted(monitor: Monitor, epoch: int, logs: Logs | None = None) -> None:
    """Stands in for the hook once. It still calls the real one, since `ReduceLROnPlateau` logs the rate there."""
    del monitor.on_epoch_end
    counters = {name: getattr(monitor, name) for name in _PATIENCE_COUNTERS if hasattr(monitor, name)}
    monitor.wait = -math.inf
    monitor.cooldown_counter = 0
    monitor.on_epoch_end(epoch, logs)
    vars(monitor).update(counters)
