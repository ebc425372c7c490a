"""One progress bar for a whole run."""

import datetime
import math
import time

import keras
import numpy as np
from tqdm import tqdm

from keras_seq._backend import cluster
from keras_seq._backend.internals import all_metrics, keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks._evaluation import values_of
from keras_seq.callbacks._optimizers import learning_rate_logs
from keras_seq.callbacks._steps import steps_done
from keras_seq.callbacks.eta._curves import Curves
from keras_seq.callbacks.eta._display import Display
from keras_seq.callbacks.eta._losses import RecentLoss
from keras_seq.callbacks.eta._pace import Pace
from keras_seq.metrics import PreciseAUC, _auc_bins


class ETA(keras.callbacks.Callback):
    """Shows the progress of the whole run, and when it will end. Use it with `fit(verbose=0)`.

    The line has the percent done, epoch, step, time left, clock time of finish, recent loss, recent AUC (with
    `PreciseAUC` compiled), examples per second and learning rates. The estimate leaves out compilation, and allows for
    validation once it has timed one. Without a terminal or notebook it prints a plain line every ten seconds. It logs
    nothing, so that histories do not depend on the clock.

    Args:
        window: Steps that the recent loss and AUC cover.
        plot: Whether a notebook also shows each logged value by epoch, as training goes. It needs matplotlib.

    Example:

    >>> callbacks = [ETA()]
    """

    def __init__(self, window: int = 100, *, plot: bool = False) -> None:
        super().__init__()
        self.window = checks.integer("window", window)
        self.plot = checks.choice("plot", plot, [True, False])
        if plot:
            checks.extra("matplotlib", "plot", "ETA(plot=True)")

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        self._display = Display() if cluster.is_chief(self.model) else None
        self._curves = Curves() if self.plot and self._display and self._display.is_notebook else None
        self._batch_size: float | None = None
        self._pace = Pace()
        self._steps: int | None = self.params.get("steps")
        self._losses: dict[str, RecentLoss] = {}
        self._started = self._clock = self._shown = time.monotonic()
        self._epoch = self._step = self._executions = 0
        self._epochs_seen, self._between_epochs, self._has_shown = 0, False, False
        self._validation: dict[str, float] = {}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._draw(final=False)
        self._epoch, self._step = epoch, 0
        self._histogram: tuple[np.ndarray | int, int] = (0, 0)
        self._window_auc: float | None = None

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self._between_epochs:
            self._pace.add_gap(self._lap())
            self._between_epochs = False
        self._step = batch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        first, self._step = self._step, steps_done(batch, self.params)
        seconds = self._lap()
        # Compiled are the first step, the short last batch, and after that perhaps the next full one.
        compiled = (
            self._executions == 0
            or (self._epochs_seen, self._step) == (0, self._steps)
            or (self._epochs_seen, first) == (1, 0)
        )
        if not compiled:
            self._pace.add_steps(seconds, self._step - first)
        self._executions += 1
        if self._executions == 1:
            self._inspect_metrics()
        self._follow_losses(logs or {}, first)
        self._follow_auc(logs or {})
        if self._display and (self._clock - self._shown >= self._display.interval or not self._has_shown):
            self._show()

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._test_clock = time.monotonic()

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if hasattr(self, "_pace"):  # `evaluate` alone has nothing to estimate.
            self._pace.add_test_batch(time.monotonic() - self._test_clock)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._epochs_seen += 1
        self._between_epochs = True
        if not self.model.stop_training:
            self._step = self._steps = self._steps or self._step
        self._validation = {
            name: value for name, value in (logs or {}).items() if name.startswith("val_") and isinstance(value, float)
        }

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._executions:
            self._show(final=True)
        self._draw(final=True)

    def _draw(self, final: bool) -> None:
        """Keras completes the history after every callback's `on_epoch_end`."""
        if self._curves and self._epochs_seen:
            self._curves.show(self.model.history, final)

    def _lap(self) -> float:
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def _inspect_metrics(self) -> None:
        """After the first step, when they are built. The mean loss is weighted by examples, so it counts them."""
        self._metric = next((each for each in all_metrics(self.model) if isinstance(each, PreciseAUC)), None)
        loss = next((each for each in self._means() if each.name == "loss"), None)
        # A tracker of the user's own counts steps.
        if loss is not None and (examples := float(keras.ops.convert_to_numpy(loss.count))) > self._step:
            self._batch_size = examples / self._step

    def _means(self) -> list[keras.metrics.Mean]:
        return [metric for metric in all_metrics(self.model) if isinstance(metric, keras.metrics.Mean)]

    def _follow_losses(self, logs: Logs, first: int) -> None:
        """The `loss`, or where there is none, as in a GAN, each number with that word in its name."""
        for name in ["loss"] if "loss" in logs else [name for name in logs if "loss" in name.lower()]:
            if name.startswith("val_") or not isinstance(logs[name], float):
                continue
            recent = self._losses.setdefault(name, RecentLoss(self.window))
            if recent.is_running_mean is None and first:
                means = [float(keras.ops.convert_to_numpy(metric.result())) for metric in self._means()]
                recent.is_running_mean = any(math.isclose(mean, logs[name], rel_tol=1e-6) for mean in means)
            recent.add(logs[name], first, self._step)

    def _follow_auc(self, logs: Config) -> None:
        """The AUC of the last whole window is that of the difference between two of the metric's histograms."""
        if self._metric is None:
            return
        before, step = self._histogram
        if step == 0:
            self._window_auc = logs.get(self._metric.name)
        if self._step - step >= self.window and self.model is not None:  # Asking for the model syncs it on JAX.
            now = sum(part.astype("float64") for part in values_of(self._metric._parts()))
            self._window_auc = float(_auc_bins.area(keras.ops.convert_to_tensor(now - before, "float32")))
            self._histogram = (now, self._step)

    def _seconds_left(self) -> float | None:
        if not self._steps:
            return None
        epochs_left = self.params["epochs"] - self._epoch
        return self._pace.seconds_left(epochs_left * self._steps - self._step, epochs_left)

    def _show(self, final: bool = False) -> None:
        if self._display is None:
            return
        self._shown, self._has_shown = time.monotonic(), True
        epochs, steps = self.params["epochs"], self._steps
        parts = [f"epoch {self._epoch + 1}/{epochs}", f"step {self._step}/{steps or '?'}"]
        if final:
            parts.append(f"took {tqdm.format_interval(self._shown - self._started)}")
        elif (left := self._seconds_left()) is not None:
            end = datetime.datetime.now() + datetime.timedelta(seconds=left)
            parts.append(f"{tqdm.format_interval(left)} left, ends {end:{'%b %d %H:%M' if left > 43200 else '%H:%M'}}")
        parts += [f"{name} {recent.mean():.4g}" for name, recent in self._losses.items()]
        if self._window_auc is not None:
            parts.append(f"auc {self._window_auc:.4f}")
        if step_seconds := self._pace.step_seconds():
            unit = "examples" if self._batch_size else "steps"
            parts.append(f"{(self._batch_size or 1) / step_seconds:,.0f} {unit}/s")
        rates = learning_rate_logs(self.model)
        parts += [f"{name.replace('learning_rate', 'lr')} {rate:.3g}" for name, rate in rates.items()]
        parts += [f"{name} {value:.4g}" for name, value in self._validation.items()]
        self._display.show(min(1, (self._epoch + self._step / steps) / epochs) if steps else None, parts, final)
