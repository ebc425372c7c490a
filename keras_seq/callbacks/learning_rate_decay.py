"""Decay of learning rates, by a factor or along a cosine."""

import math
import time
from collections.abc import Mapping, Sequence

from keras_seq._backend.internals import inner_optimizers
from keras_seq._core import checks
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks import _optimizers
from keras_seq.callbacks._order import Priority, sort_callbacks_of_fit
from keras_seq.callbacks._steps import StepCounter

#: The share of the first rate at which a cosine stays.
_FINAL_SHARE = 0.002


class LearningRateDecay(StepCounter):
    """Multiplies the learning rate at the end of each period.

    It works on the current rate, so it combines with `ReduceLROnPlateau`. It logs the rate at which each epoch ended
    as `learning_rate`, or as `learning_rate_<name>` for each of several optimizers. Those in a `MultiOptimizer` go
    by their `name`, and those that a model holds as attributes, as a GAN does, by the attribute.

    Args:
        rate: The factor, or a dict of factors by the name of an optimizer. Those left out keep their rate.
            `"cosine"` lowers the rate before each epoch, along a cosine over the epochs of `fit`, to 0.2%.
        every_epochs: The period in epochs.
        every_examples: The period in examples instead. Each step counts as `batch_size`, which must be given.
        batch_size: Examples in a step.
        at_epochs: Numbers of finished epochs instead: `[10, 20]` decays after the 10th and the 20th.
        minutes: For a cosine beside a `TimeLimit`. It then follows the epochs or the clock, whichever is further on.

    Example:

    >>> callbacks = [LearningRateDecay(0.95), LearningRateDecay({"gates": 0.5}, at_epochs=[3, 6])]
    """

    _priority = Priority.SETS_RATES

    def __init__(
        self,
        rate: float | Mapping[str, float] | str,
        every_epochs: int = 1,
        *,
        every_examples: int | None = None,
        batch_size: int | None = None,
        at_epochs: Sequence[int] | None = None,
        minutes: float | None = None,
    ) -> None:
        super().__init__()
        is_cosine = rate == "cosine"
        if not is_cosine:
            factors = rate.values() if isinstance(rate, Mapping) else [rate]
            for factor in factors:
                checks.number("rate", factor, ends="()")
        if minutes is not None and not is_cosine:
            raise ValueError(f'`minutes` needs rate="cosine". Received: rate={rate!r}, minutes={minutes}')
        periods_given = [is_cosine, every_epochs != 1, every_examples is not None, at_epochs is not None]
        if sum(periods_given) > 1:
            raise ValueError(
                f"Give one period, or none with a cosine. Received: every_epochs={every_epochs}, "
                f"every_examples={every_examples}, at_epochs={at_epochs}"
            )
        if (every_examples is None) != (batch_size is None):
            raise ValueError(
                "`every_examples` and `batch_size` go together. "
                f"Received: every_examples={every_examples}, batch_size={batch_size}"
            )
        self.rate = rate
        self.every_epochs = checks.integer("every_epochs", every_epochs)
        self.every_examples = None if every_examples is None else checks.integer("every_examples", every_examples)
        self.batch_size = None if batch_size is None else checks.integer("batch_size", batch_size)
        self.at_epochs = None if at_epochs is None else [checks.integer("at_epochs", epoch) for epoch in at_epochs]
        self.minutes = None if minutes is None else checks.number("minutes", minutes, ends="(]")

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self._start_time = time.monotonic()
        #: The share of the first rate to which the cosine has lowered it so far.
        self._cosine_share = 1.0
        self._check_optimizer_names()
        self._check_rates_can_be_set()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        sort_callbacks_of_fit()
        if self.rate == "cosine":
            self._follow_cosine(epoch)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self.every_examples and self.batch_size:
            periods = self._count_execution(batch, self.every_examples, units_per_step=self.batch_size)
            self._decay(periods)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is not None:
            for name, rate in _optimizers.learning_rate_logs(self.model).items():
                logs.setdefault(name, rate)  # A callback that has logged the rate may have changed it since.
        epochs_done = epoch + 1
        if self.at_epochs is not None:
            self._decay(periods=self.at_epochs.count(epochs_done))
        elif not self.every_examples and epochs_done % self.every_epochs == 0:
            self._decay(periods=1)

    def get_state(self) -> Config:
        """What `Checkpoint` saves."""
        return {**super().get_state(), "share": self._cosine_share}

    def set_state(self, state: Config) -> None:
        """Puts back what `get_state` returned."""
        super().set_state(state)
        self._cosine_share = state.get("share", 1.0)  # Older checkpoints lack it.

    def _check_optimizer_names(self) -> None:
        """Raises if the model has no optimizer, or if `rate` names one that it does not have."""
        names = list(_optimizers.in_use(self.model))
        if not names:
            raise ValueError("The model has no optimizer. Compile it with one, or leave out LearningRateDecay.")
        if not isinstance(self.rate, Mapping):
            return
        # The compiled optimizer of a model with others is in use only from its first step on.
        compiled_names = [optimizer.name for optimizer in inner_optimizers(self.model.optimizer)]
        names += [name for name in compiled_names if name not in names]
        for name in self.rate:
            if name not in names:
                raise ValueError(f"`rate` names the optimizer {name!r}, but the model's are {names}.")

    def _check_rates_can_be_set(self) -> None:
        for name, optimizer in self._optimizers_to_decay().items():
            if _optimizers.follows_schedule(optimizer):
                raise ValueError(
                    f"The optimizer {name!r} follows a schedule, so its rate cannot be decayed. "
                    "Give it a number as `learning_rate`, or leave out LearningRateDecay."
                )

    def _optimizers_to_decay(self) -> dict[str, _optimizers.Optimizer]:
        optimizers = _optimizers.in_use(self.model)
        if isinstance(self.rate, Mapping):
            return {name: optimizer for name, optimizer in optimizers.items() if name in self.rate}
        return optimizers

    def _decay(self, periods: int) -> None:
        """Multiplies each rate by its factor, once for each period that has ended."""
        if not periods or isinstance(self.rate, str):
            return
        for name, optimizer in self._optimizers_to_decay().items():
            factor = self.rate[name] if isinstance(self.rate, Mapping) else self.rate
            _optimizers.scale_rate(optimizer, factor**periods)

    def _follow_cosine(self, epoch: int) -> None:
        """Lowers the rates to where the cosine stands at the start of this epoch."""
        progress = epoch / self.params["epochs"]
        if self.minutes is not None:
            seconds = time.monotonic() - self._start_time
            progress = max(progress, seconds / (60 * self.minutes))
        cosine = (1 + math.cos(math.pi * min(progress, 1))) / 2
        share = max(cosine, _FINAL_SHARE)
        # The clock starts again in a resumed run, and the rate must not rise then.
        share = min(self._cosine_share, share)
        for optimizer in self._optimizers_to_decay().values():
            _optimizers.scale_rate(optimizer, share / self._cosine_share)
        self._cosine_share = share
