"""One progress bar for a whole run."""

import datetime
import math
import time

import keras
from tqdm import tqdm

from keras_seq._backend import cluster
from keras_seq._backend.internals import all_metrics, keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.types import Logs
from keras_seq.callbacks._optimizers import learning_rate_logs
from keras_seq.callbacks._steps import steps_done
from keras_seq.callbacks.eta._curves import HistoryPlot
from keras_seq.callbacks.eta._display import Display
from keras_seq.callbacks.eta._pace import Pace
from keras_seq.callbacks.eta._recent_auc import RecentAUC
from keras_seq.callbacks.eta._recent_loss import RecentLoss
from keras_seq.metrics import PreciseAUC

# An end that is further off is shown with its date.
_MAX_SECONDS_WITHOUT_DATE = 12 * 60 * 60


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
        can_plot = self._display is not None and self._display.is_notebook
        self._history_plot = HistoryPlot() if self.plot and can_plot else None

        # Where the run stands.
        self._steps_per_epoch: int | None = self.params.get("steps")
        self._epoch = 0
        self._step = 0
        self._epochs_seen = 0
        self._has_made_a_step = False
        self._is_between_epochs = False

        # The clock.
        self._pace = Pace()
        self._start_time = time.monotonic()
        self._lap_time = self._start_time
        self._shown_time = -math.inf

        # What the line reports.
        self._examples_per_step: float | None = None
        self._recent_losses: dict[str, RecentLoss] = {}
        self._recent_auc: RecentAUC | None = None
        self._validation_logs: dict[str, float] = {}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # Not in `on_epoch_end`, since Keras adds an epoch to the history after every callback has ended it.
        self._plot_history(final=False)
        self._epoch = epoch
        self._step = 0
        if self._recent_auc is not None:
            self._recent_auc.begin_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self._is_between_epochs:
            self._pace.add_gap(self._take_lap())
            self._is_between_epochs = False
        self._step = batch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        steps_before = self._step
        self._step = steps_done(batch, self.params)
        seconds = self._take_lap()
        if not self._may_have_compiled(steps_before):
            self._pace.add_steps(seconds, self._step - steps_before)
        if not self._has_made_a_step:
            self._has_made_a_step = True
            self._inspect_metrics()
        self._follow_losses(logs or {}, steps_before)
        self._follow_auc(logs or {})
        if self._display and self._lap_time - self._shown_time >= self._display.interval:
            self._show()

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._test_batch_start_time = time.monotonic()

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if hasattr(self, "_pace"):  # `evaluate` alone has nothing to estimate.
            self._pace.add_test_batch(time.monotonic() - self._test_batch_start_time)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._epochs_seen += 1
        self._is_between_epochs = True
        if not self.model.stop_training:
            # Data of unknown length has shown its length by now.
            self._steps_per_epoch = self._steps_per_epoch or self._step
            self._step = self._steps_per_epoch
        self._validation_logs = {
            name: value for name, value in (logs or {}).items() if name.startswith("val_") and isinstance(value, float)
        }

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._has_made_a_step:
            self._show(final=True)
        self._plot_history(final=True)

    # Measuring

    def _take_lap(self) -> float:
        """The seconds since the last call."""
        previous = self._lap_time
        self._lap_time = time.monotonic()
        return self._lap_time - previous

    def _may_have_compiled(self, steps_before: int) -> bool:
        """Keras compiles for the first step, for the short last batch, and after that perhaps for the next full one."""
        ends_first_epoch = self._epochs_seen == 0 and self._step == self._steps_per_epoch
        begins_second_epoch = self._epochs_seen == 1 and steps_before == 0
        return not self._has_made_a_step or ends_first_epoch or begins_second_epoch

    def _inspect_metrics(self) -> None:
        """Finds the AUC metric and the batch size. Call it after the first step, which builds the metrics."""
        auc_metrics = [metric for metric in all_metrics(self.model) if isinstance(metric, PreciseAUC)]
        if auc_metrics:
            self._recent_auc = RecentAUC(auc_metrics[0], self.window)
        loss_trackers = [metric for metric in self._mean_metrics() if metric.name == "loss"]
        if not loss_trackers:
            return
        # Keras's own tracker weights the loss by examples, so it counts them. A tracker of the user's counts steps.
        count = float(keras.ops.convert_to_numpy(loss_trackers[0].count))
        if count > self._step:
            self._examples_per_step = count / self._step

    def _mean_metrics(self) -> list[keras.metrics.Mean]:
        return [metric for metric in all_metrics(self.model) if isinstance(metric, keras.metrics.Mean)]

    def _follow_losses(self, logs: Logs, steps_before: int) -> None:
        for name, value in _training_losses(logs).items():
            recent = self._recent_losses.setdefault(name, RecentLoss(self.window))
            if recent.is_running_mean is None and steps_before > 0:
                recent.is_running_mean = self._is_result_of_a_mean(value)
            recent.add(value, steps_before, self._step)

    def _is_result_of_a_mean(self, value: float) -> bool:
        results = [float(keras.ops.convert_to_numpy(metric.result())) for metric in self._mean_metrics()]
        return any(math.isclose(result, value, rel_tol=1e-6) for result in results)

    def _follow_auc(self, logs: Logs) -> None:
        if self._recent_auc is None:
            return
        self._recent_auc.read_logs(logs)
        if self._recent_auc.is_window_full(self._step):
            _ = self.model  # On JAX, reading this brings the metric's variables up to date.
            self._recent_auc.close_window(self._step)

    # Showing

    def _plot_history(self, final: bool) -> None:
        if self._history_plot and self._epochs_seen:
            self._history_plot.show(self.model.history, final)

    def _show(self, final: bool = False) -> None:
        if self._display is None:
            return
        self._shown_time = time.monotonic()
        parts = [
            f"epoch {self._epoch + 1}/{self.params['epochs']}",
            f"step {self._step}/{self._steps_per_epoch or '?'}",
            *self._describe_time(final),
            *self._describe_recent_scores(),
            *self._describe_speed(),
            *self._describe_rates(),
            *(f"{name} {value:.4g}" for name, value in self._validation_logs.items()),
        ]
        self._display.show(self._share_done(), parts, final)

    def _share_done(self) -> float | None:
        if not self._steps_per_epoch:
            return None
        epochs_done = self._epoch + self._step / self._steps_per_epoch
        return min(1, epochs_done / self.params["epochs"])

    def _seconds_left(self) -> float | None:
        if not self._steps_per_epoch:
            return None
        epochs_left = self.params["epochs"] - self._epoch
        steps_left = epochs_left * self._steps_per_epoch - self._step
        return self._pace.seconds_left(steps_left, gaps=epochs_left)

    def _describe_time(self, final: bool) -> list[str]:
        if final:
            return [f"took {tqdm.format_interval(self._shown_time - self._start_time)}"]
        seconds_left = self._seconds_left()
        if seconds_left is None:
            return []
        end = datetime.datetime.now() + datetime.timedelta(seconds=seconds_left)
        time_format = "%b %d %H:%M" if seconds_left > _MAX_SECONDS_WITHOUT_DATE else "%H:%M"
        return [f"{tqdm.format_interval(seconds_left)} left, ends {end.strftime(time_format)}"]

    def _describe_recent_scores(self) -> list[str]:
        parts = [f"{name} {recent.mean():.4g}" for name, recent in self._recent_losses.items()]
        if self._recent_auc is not None and self._recent_auc.value is not None:
            parts.append(f"auc {self._recent_auc.value:.4f}")
        return parts

    def _describe_speed(self) -> list[str]:
        step_seconds = self._pace.step_seconds()
        if not step_seconds:
            return []
        if self._examples_per_step:
            return [f"{self._examples_per_step / step_seconds:,.0f} examples/s"]
        return [f"{1 / step_seconds:,.0f} steps/s"]

    def _describe_rates(self) -> list[str]:
        rates = learning_rate_logs(self.model)
        return [f"{name.replace('learning_rate', 'lr')} {rate:.3g}" for name, rate in rates.items()]


def _training_losses(logs: Logs) -> dict[str, float]:
    """The `loss`, or where there is none, as in a GAN, each number with that word in its name."""
    if "loss" in logs:
        names = ["loss"]
    else:
        names = [name for name in logs if "loss" in name.lower() and not name.startswith("val_")]
    return {name: logs[name] for name in names if isinstance(logs[name], float)}
