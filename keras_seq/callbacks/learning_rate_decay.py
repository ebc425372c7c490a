"""Decay of learning rates, by a factor or along a cosine."""

import math
import time
from collections.abc import Mapping, Sequence

from keras_seq._core import checks
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks import _optimizers
from keras_seq.callbacks._order import Turn, take_turns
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

    _turn = Turn.SETS_RATES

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
            for factor in rate.values() if isinstance(rate, Mapping) else [rate]:
                checks.number("rate", factor, ends="()")
        if minutes is not None and not is_cosine:
            raise ValueError(f'`minutes` needs rate="cosine". Received: rate={rate!r}, minutes={minutes}')
        periods = [is_cosine, every_epochs != 1, every_examples is not None, at_epochs is not None]
        if sum(periods) > 1:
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
        self._start = time.monotonic()
        self._share = 1.0  # Of the first rate, as far as the cosine has lowered it.
        names = list(_optimizers.in_use(self.model))
        if not names:
            raise ValueError("The model has no optimizer. Compile it with one, or leave out LearningRateDecay.")
        # The compiled optimizer of a model with others counts only from its first step on.
        names += [each.name for each in _optimizers.inner_optimizers(self.model.optimizer) if each.name not in names]
        for name in self.rate if isinstance(self.rate, Mapping) else ():
            if name not in names:
                raise ValueError(f"`rate` names the optimizer {name!r}, but the model's are {names}.")
        for name, optimizer in self._decayed().items():
            if _optimizers.follows_schedule(optimizer):
                raise ValueError(
                    f"The optimizer {name!r} follows a schedule, so its rate cannot be decayed. "
                    "Give it a number as `learning_rate`, or leave out LearningRateDecay."
                )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        take_turns()
        if self.rate != "cosine":
            return
        done = epoch / self.params["epochs"]
        if self.minutes is not None:
            done = max(done, (time.monotonic() - self._start) / (60 * self.minutes))
        cosine = (1 + math.cos(math.pi * min(done, 1))) / 2
        # The clock starts again in a resumed run, and the rate must not rise then.
        share = min(self._share, max(cosine, _FINAL_SHARE))
        for optimizer in self._decayed().values():
            _optimizers.set_rate(optimizer, _optimizers.rate_of(optimizer) * (share / self._share))
        self._share = share

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self.every_examples and self.batch_size:
            self._decay(self._advance(batch, self.every_examples, self.batch_size))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is not None:
            for name, rate in _optimizers.learning_rate_logs(self.model).items():
                logs.setdefault(name, rate)  # A callback that has logged the rate may have changed it since.
        if self.at_epochs is not None:
            self._decay(self.at_epochs.count(epoch + 1))
        elif not self.every_examples:
            self._decay((epoch + 1) % self.every_epochs == 0)

    def get_state(self) -> Config:
        """What `Checkpoint` saves."""
        return {**super().get_state(), "share": self._share}

    def set_state(self, state: Config) -> None:
        super().set_state(state)
        self._share = state.get("share", 1.0)

    def _decayed(self) -> dict[str, _optimizers.Optimizer]:
        """The optimizers whose rate is to fall, by name."""
        used = _optimizers.in_use(self.model)
        if isinstance(self.rate, Mapping):
            return {name: optimizer for name, optimizer in used.items() if name in self.rate}
        return used

    def _decay(self, periods: int) -> None:
        if not periods or isinstance(self.rate, str):
            return
        for name, optimizer in self._decayed().items():
            factor = self.rate[name] if isinstance(self.rate, Mapping) else self.rate
            _optimizers.set_rate(optimizer, _optimizers.rate_of(optimizer) * factor**periods)
