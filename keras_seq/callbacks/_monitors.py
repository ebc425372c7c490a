"""Which way a logged value is better, and how Keras's monitoring callbacks are to treat the values that ours log."""

from collections.abc import Collection

import keras
from keras.callbacks import Callback

from keras_seq._backend import internals, stock_callbacks
from keras_seq._backend.callback_list import fellow_callbacks
from keras_seq._backend.stock_callbacks import Monitor


def mode_of(name: str, model: keras.Model, callbacks: list[Callback]) -> str | None:
    """Whether a logged value is best at its "max" or its "min", if the callback or metric behind it says."""
    for callback in callbacks:
        declared_modes = getattr(callback, "_modes", {})
        if declared_modes.get(name):
            return declared_modes[name]
    modes = {internals.mode_of(metric) for metric in _metrics_logged_as(name, model)}
    if len(modes) == 1 and None not in modes:
        return modes.pop()
    if "loss" in name.split("_"):
        return "min"
    return None


def _metrics_logged_as(name: str, model: keras.Model) -> list[keras.Metric]:
    # Keras puts `val_` and the name of an output before a metric's name. The longest name that fits is the metric's.
    fitting = [metric for metric in internals.all_metrics(model) if f"_{name}".endswith(f"_{metric.name}")]
    longest = max((len(metric.name) for metric in fitting), default=0)
    return [metric for metric in fitting if len(metric.name) == longest]


def prepare_monitors(logger: Callback, names: Collection[str]) -> None:
    """Readies the stock monitors of this `fit` for values that `logger` logs, which may be NaN.

    Left alone, they raise unless they are given a mode, and take a first NaN as a best that nothing can beat.
    """
    callbacks = fellow_callbacks(logger)
    for monitor in _monitors_of(names, callbacks):
        mode = mode_of(monitor.monitor, logger.model, callbacks)
        stock_callbacks.set_default_mode(monitor, mode)
        stock_callbacks.set_default_best(monitor)


def spare_patience(logger: Callback, names: Collection[str]) -> None:
    """Keeps the stock monitors from counting this epoch, in which `logger` did not measure `names`."""
    for monitor in _monitors_of(names, fellow_callbacks(logger)):
        stock_callbacks.leave_epoch_uncounted(monitor)


def forget_best(callbacks: list[Callback]) -> None:
    """Makes the stock monitors start again, so that none holds new scores against old ones, or restores old weights."""
    for callback in callbacks:
        if isinstance(callback, Monitor):
            stock_callbacks.forget_best(callback)


def _monitors_of(names: Collection[str], callbacks: list[Callback]) -> list[Monitor]:
    return [callback for callback in callbacks if isinstance(callback, Monitor) and callback.monitor in names]
