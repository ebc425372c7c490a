"""The width, the window and the length of training that suit a recording."""

import dataclasses
import math
from typing import NamedTuple

import keras
import numpy as np

from keras_seq.estimators._base.training import Schedule
from keras_seq.optimizers import SOAP

#: Below this many targets, a member is several networks that each hold out another part, so that no frame goes unused.
FEW_FRAMES = 20_000
# After this many passes over noisy targets, a network only learns their noise.
_NOISY_PASSES = 150
_MIN_STEPS = 40
# SOAP takes a network further than Adam does, in this share of the steps, if they are not too few.
_SOAP_SHARE = 0.35
_MIN_SOAP_STEPS = 3500
_SOAP_RATE = 0.02
_ADAM_RATE = 0.01
# With more inputs than this, the rate falls with the root of their number.
_FEATURES_FOR_FULL_RATE = 16
# The bounds on the frames that a window scores, and on its warm-up.
_SCORED_FRAMES = (48, 256)
_MIN_WARMUP = 16
_MAX_WARMUP_OF_FEW = 128
_FILTER_RATE = 0.03
# A step of a `StateSpace` takes about as long for short windows as for these, in which less is lost to the warm-up.
_FILTER_WARMUP = 96
_FILTER_WINDOW = 512
# Where every window is a whole recording: the frames in a batch, and in all steps together.
_WHOLE_BATCH_FRAMES = 25_000
_WHOLE_FRAMES = 30_000_000
_WHOLE_BATCH_SIZES = (1, 8)
_WHOLE_STEPS = (100, 1200)
_FILTER_UNITS = 16
_FILTER_BATCH_SIZE = 6
# The overhead of a frame takes as long as this many more units would.
_OVERHEAD_UNITS = 32
# An epoch has about this many steps, and a short run has epochs of no fewer than that.
_EPOCH_STEPS = 40
_MIN_EPOCH_STEPS = 10
_MIN_EPOCHS = 8
_MAX_EPOCHS = 40
_MAX_STEPS = 20_000
# The shares of the usual steps that noisy targets get, and few clean ones.
_NOISY_EFFORT = 0.4
_SHORT_EFFORT = 0.6


class Recipe(NamedTuple):
    """How one network trains. A window scores `scored` frames, after `warmup` for the state to settle."""

    units: int
    folds: int
    warmup: int
    scored: int
    batch_size: int
    steps: int
    rate: float
    dropout: float
    optimizer: str = "adam"

    def cost(self) -> float:
        """Returns a number that grows like the training time."""
        return self.steps * (self.warmup + self.scored) * (_OVERHEAD_UNITS + self.units * self.folds)

    def new_optimizer(self) -> keras.Optimizer:
        if self.optimizer == "soap":
            # With a longer momentum than its default, SOAP ends far lower on clean data.
            return SOAP(self.rate, beta_1=0.98, beta_2=0.99, precondition_frequency=5, global_clipnorm=1.0)
        return keras.optimizers.Adam(self.rate, beta_2=0.99, global_clipnorm=1.0)

    def schedule(self) -> Schedule:
        """Divides the steps into epochs."""
        fewest_epochs = min(_MIN_EPOCHS, self.steps // _MIN_EPOCH_STEPS)
        epochs = int(np.clip(self.steps // _EPOCH_STEPS, fewest_epochs, _MAX_EPOCHS))
        return Schedule.of_steps(self.steps, epochs)


@dataclasses.dataclass(frozen=True)
class Traits:
    """What decides the recipes. Their numbers were chosen on held-out parts of the benchmarks' training data.

    Attributes:
        targets: The number of frames that have one.
        longest: The frames of the longest recording.
        memory: How far back linear filters found the targets' causes.
        integrates: Whether the targets follow sums of the inputs since the start, so that no window is long enough.
    """

    targets: int
    longest: int
    features: int
    outputs: int
    folds: int
    memory: int
    is_noisy: bool
    integrates: bool = False

    @property
    def is_short_and_clean(self) -> bool:
        return self.targets < FEW_FRAMES and not self.is_noisy

    @property
    def suits_soap(self) -> bool:
        """Whether to train with SOAP, which gains on many clean frames. These have one fold, so it mixes no blocks."""
        return self.targets >= FEW_FRAMES and not self.is_noisy

    @property
    def warmup(self) -> int:
        """The frames that a window gives the state to settle."""
        warmup = max(_MIN_WARMUP, self.memory)
        if self.targets < FEW_FRAMES:
            # On few frames the longest filters win by chance, and such a warm-up takes time that training needs.
            return min(warmup, _MAX_WARMUP_OF_FEW)
        return warmup

    def recipe(self, width: int, warmup: int, dropout: float, share: float) -> Recipe:
        """Returns an LSTM's recipe, with `width` times the usual units and a `share` of the usual steps.

        Only noisy targets get the dropout.
        """
        scored = int(np.clip(2 * warmup, *_SCORED_FRAMES))
        if warmup + scored >= self.longest:  # Every window is a whole recording.
            warmup = 0
            scored = self.longest
        has_clean_folds = self.folds > 1 and not self.is_noisy
        batch_size = 8 if has_clean_folds else 16
        steps = self._usual_steps() * share
        if self.is_noisy:
            steps = min(steps, _NOISY_PASSES * self.targets / (batch_size * scored))
        optimizer = "adam"
        rate = _ADAM_RATE
        if self.suits_soap:
            optimizer = "soap"
            rate = _SOAP_RATE
            steps = max(_SOAP_SHARE * steps, _MIN_SOAP_STEPS * share)
        rate *= min(1, (_FEATURES_FOR_FULL_RATE / self.features) ** 0.5)
        return Recipe(
            units=width * self._usual_units(),
            folds=self.folds,
            warmup=warmup,
            scored=scored,
            batch_size=batch_size,
            steps=max(_MIN_STEPS, int(steps)),
            rate=rate,
            dropout=dropout if self.is_noisy else 0.0,
            optimizer=optimizer,
        )

    def usual_recipe(self) -> Recipe:
        """Returns the recipe of the usual width and length, without dropout."""
        return self.recipe(width=1, warmup=self.warmup, dropout=0.0, share=1.0)

    def filter_recipe(self) -> Recipe:
        """Returns the recipe of a `StateSpace`. That takes long to compile, so it has only the first fold."""
        usual = self.usual_recipe()._replace(units=_FILTER_UNITS, folds=1, rate=_SOAP_RATE, optimizer="soap")
        if self.suits_soap and self.longest > 2 * _FILTER_WINDOW:
            warmup = max(usual.warmup, _FILTER_WARMUP)
            scored = max(usual.scored, _FILTER_WINDOW - warmup)
            usual = usual._replace(warmup=warmup, scored=scored, rate=_FILTER_RATE)
        if not self.integrates:
            return usual._replace(batch_size=_FILTER_BATCH_SIZE)
        batch_size = int(np.clip(_WHOLE_BATCH_FRAMES // self.longest, *_WHOLE_BATCH_SIZES))
        steps = int(np.clip(_WHOLE_FRAMES // (batch_size * self.longest), *_WHOLE_STEPS))
        return usual._replace(warmup=0, scored=self.longest, batch_size=batch_size, steps=steps, rate=_SOAP_RATE / 2)

    def _usual_units(self) -> int:
        """Returns about two units for each input or output, in multiples of 8. Several folds are narrower."""
        fewest = 16 if self.folds > 1 else 32
        wanted = 8 * math.ceil(max(self.features, self.outputs) / 4)
        return int(np.clip(wanted, fewest, 2 * fewest))

    def _usual_steps(self) -> int:
        """Returns a number that grows with the targets, ever more slowly."""
        steps = min(30 * self.targets**0.6, 120 * self.targets**0.4, _MAX_STEPS)
        effort = 1.0
        if self.is_noisy:
            effort = _NOISY_EFFORT
        elif self.is_short_and_clean:
            effort = _SHORT_EFFORT
        return int(steps * effort)
