"""Which way a logged value is better, and Keras's callbacks that monitor one."""

import functools
import math
from collections.abc import Collection

import keras

from keras_seq._backend import internals
from keras_seq._backend.internals import fellow_callbacks
from keras_seq._core.types import Logs

_MONITORS = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau)


def mode_of(name: str, model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> str | None:
    """Whether a logged value is best at its "max" or its "min", if the callback or metric behind it says."""
    for callback in callbacks:
        if mode := getattr(callback, "_modes", {}).get(name):
            return mode
    # Keras puts `val_` and the name of an output before a metric's name. The longest name that fits is the metric's.
    fitting = [metric for metric in internals.all_metrics(model) if f"_{name}".endswith(f"_{metric.name}")]
    longest = max((len(metric.name) for metric in fitting), default=0)
    modes = {internals.mode_of(metric) for metric in fitting if len(metric.name) == longest}
    if len(modes) == 1 and None not in modes:
        return modes.pop()
    if "loss" in name.split("_"):
        return "min"
    return None


def prepare_monitors(logger: keras.callbacks.Callback, names: Collection[str]) -> None:
    """Readies the stock monitors of this `fit` for values that `logger` logs, which may be NaN.

    Left alone, they raise unless they are given a mode, and take a first NaN as a best that nothing can beat.
    """
    fellows = fellow_callbacks(logger)
    for monitor in _monitors_of(names, fellows):
        if monitor.mode == "auto":
            monitor.mode = mode_of(monitor.monitor, logger.model, fellows) or "auto"
        if monitor.best is None and monitor.mode != "auto":
            monitor.best = _worst(monitor.mode)


def spare_patience(logger: keras.callbacks.Callback, names: Collection[str]) -> None:
    """Keeps the stock monitors from counting this epoch, in which `logger` did not measure `names`."""
    for monitor in _monitors_of(names, fellow_callbacks(logger)):
        if hasattr(monitor, "wait"):
            monitor.on_epoch_end = functools.partial(_end_epoch_uncounted, monitor)


def forget_best(callbacks: list[keras.callbacks.Callback]) -> None:
    """Makes the stock monitors start again, so that none holds new scores against old ones, or restores old weights."""
    for monitor in callbacks:
        if not isinstance(monitor, _MONITORS):
            continue
        monitor.best = None if monitor.mode == "auto" else _worst(monitor.mode)
        if hasattr(monitor, "wait"):
            monitor.wait = 0
        if hasattr(monitor, "best_weights"):
            monitor.best_weights = None


def _worst(mode: str) -> float:
    return -math.inf if mode == "max" else math.inf


def _monitors_of(names: Collection[str], callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
    return [callback for callback in callbacks if isinstance(callback, _MONITORS) and callback.monitor in names]


def _end_epoch_uncounted(monitor: keras.callbacks.Callback, epoch: int, logs: Logs | None = None) -> None:
    del monitor.on_epoch_end
    counters = {name: getattr(monitor, name) for name in ("wait", "cooldown_counter") if hasattr(monitor, name)}
    monitor.wait = -math.inf
    monitor.cooldown_counter = 0
    monitor.on_epoch_end(epoch, logs)
    vars(monitor).update(counters)
