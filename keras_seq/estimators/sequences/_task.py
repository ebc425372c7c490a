"""The split frames of one `fit`, and what all members do with them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import keras
import numpy as np

from keras_seq._core.moments import Moments
from keras_seq._core.types import Config, Dataset, Nest, Shape
from keras_seq.data import window_dataset
from keras_seq.estimators._base import holdout, training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.objectives import Classes, Quantities
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.schema import Schema
from keras_seq.estimators.sequences._causal import CausalModel
from keras_seq.estimators.sequences._frames import Frames
from keras_seq.estimators.sequences._losses import ClassLoss, SquaredLoss
from keras_seq.estimators.sequences._probe import Findings, integrates, probe
from keras_seq.estimators.sequences._recipes import FEW_FRAMES, Recipe, Traits
from keras_seq.models._base.frames import FrameModel
from keras_seq.models.frame_ensemble import CausalNetwork, FrameEnsemble
from keras_seq.optimizers import SOAP

_FOLDS = 3
# With little noise, from here on the time is better spent on training one network for longer.
_ENOUGH_CLEAN_FRAMES = 2000
# Past this share of unexplained variance, the targets count as noisy.
_NOISY = 0.1
_MIN_COMPLETE_SHARE = 0.25
_MIN_SETTLED_SHARE = 0.7
# Of more held-out frames, or more scores of them, only stretches from all over are scored.
_MAX_HELD_FRAMES = 50_000
_MAX_HELD_SCORES = 1 << 21
_MAX_HELD_WINDOWS = 256
# A held-out stretch is predicted from this far before it, if its recording reaches back so far.
_RUN_UP = 2000
_MAX_STRETCH = 20_000
_MAX_SPLICED_FRAMES = 500_000
_MAX_LINEAR_FEATURES = 1000
# Up to this memory, linear filters may have missed a longer one. Beyond it, a longer window would cost too much.
_SHORT_MEMORY = 48


class SequenceTask(Task):
    """Part `i` of the frames is held out from each member's fold `i`. Validation data is held out from all.

    Attributes:
        frames: The training frames and then any for validation, with standardised inputs and 0 for a gap.
        held: `(frames, folds)`: where each fold may not train.
        usable: The frames that are trained on or scored.
        delay: The frames that members may look ahead.
        traits: What decides the recipes.
    """

    def __init__(
        self,
        frames: Frames,
        validation: Frames | None,
        groups: np.ndarray | None,
        schema: Schema,
        delay: int | None,
        fraction: float,
        seed: int,
    ) -> None:
        self._schema = schema
        self.classifies = bool(schema.classes)
        self.num_outputs = len(schema.classes) or len(schema.targets)
        self.input_shape = None, len(schema.used)
        self._input_scaling = _scaling("X", frames.x)
        self._target_scaling = [np.zeros(self.num_outputs), np.ones(self.num_outputs)]
        if not self.classifies:
            self._target_scaling = _scaling("y", frames.y[frames.weights > 0])

        targets = int(np.count_nonzero(frames.weights))
        folds = _FOLDS if targets < FEW_FRAMES else 1
        if validation is None:
            self.held = self._hold_out(frames, groups, folds, fraction, np.random.default_rng(seed))
        else:
            self.how = "the validation data"
            is_validation = np.arange(len(frames) + len(validation)) >= len(frames)
            self.held = np.repeat(is_validation[:, None], folds, axis=1)
            frames = frames.followed_by(validation)
        mean, deviation = self._input_scaling
        x = np.nan_to_num((frames.x - mean) / deviation)[:, schema.used].astype("float32")
        weights = frames.weights / frames.weights[frames.weights > 0].mean()
        self.frames = dataclasses.replace(frames, x=x, weights=weights)

        findings = self._probe(delay)
        self.delay = findings.delay
        trains = (self.frames.weights > 0) & ~self.held[:, 0]
        has_sums = not self.classifies and integrates(self.frames, self.standardised, trains)
        is_noisy = self.classifies or (findings.unexplained > _NOISY and not has_sums)
        if has_sums or (targets >= _ENOUGH_CLEAN_FRAMES and not is_noisy):
            self.held = self.held[:, :1]
        if has_sums and validation is None:
            self._hold_out_the_ends(fraction)
        longest = int(np.diff(frames.edges).max())
        shape = x.shape[1], self.num_outputs, self.held.shape[1]
        self.traits = Traits(targets, longest, *shape, findings.memory, is_noisy, has_sums)
        self.usable = self._usable_frames()
        self._choose_scored_frames()

    @property
    def output_shape(self) -> Shape:
        return None, self.num_outputs

    def _hold_out(
        self, frames: Frames, groups: np.ndarray | None, folds: int, fraction: float, rng: np.random.Generator
    ) -> np.ndarray:
        rows = np.flatnonzero(frames.weights)
        labels = frames.y[rows, 0].astype("int64") if self.classifies else np.zeros(len(rows), "int64")
        own_groups = None if groups is None else groups[rows]
        split = holdout.split_frames(labels, own_groups, frames.owners(rows), fraction, rng)
        self.how = split.how
        held = np.zeros((len(frames), min(folds, split.parts.max() + 1)), bool)
        held[rows] = split.parts[:, None] == np.arange(held.shape[1])
        return held

    def _hold_out_the_ends(self, fraction: float) -> None:
        """Errors add up in a sum, and a stretch between two trained ones would hide that. Whole recordings do not."""
        has_target = self.frames.weights > 0
        owners = self.frames.owners(np.arange(len(self.frames)))
        is_held = self.held[:, 0]
        if not np.intersect1d(owners[is_held], owners[has_target & ~is_held]).size:
            return
        shares = [np.cumsum(each) / max(1, each.sum()) for each in self.frames.by_recording(has_target)]
        self.held = (has_target & (np.concatenate(shares) > 1 - fraction))[:, None]
        self.how = "the end of each recording"

    def _probe(self, delay: int | None) -> Findings:
        """Prefers frames that have all their targets, because a missing target looks like noise to a linear filter."""
        rows = self.frames.weights > 0
        is_held = self.held[:, 0]
        is_complete = rows & ~np.isnan(self.frames.y).any(axis=1)
        are_enough = is_complete.sum() > _MIN_COMPLETE_SHARE * rows.sum()
        are_on_both_sides = (is_complete & is_held).any() and (is_complete & ~is_held).any()
        if are_enough and are_on_both_sides:
            rows = is_complete
        return probe(self.frames, self.standardised, rows & ~is_held, rows & is_held, delay)

    def _usable_frames(self) -> np.ndarray:
        """A recording that begins in mid-motion begins with targets that nothing can predict, and few teach little."""
        has_target = self.frames.weights > 0
        is_settled = self.frames.ages() >= self.traits.warmup
        has_many_beginnings = len(self.frames.edges) > holdout.MANY_RECORDINGS
        if has_many_beginnings or self.traits.integrates or is_settled.mean() < _MIN_SETTLED_SHARE:
            return has_target
        usable = has_target & is_settled
        is_on_both_sides = self.held[usable].any(axis=0) & ~self.held[usable].all(axis=0)
        return usable if is_on_both_sides.all() else has_target

    def _choose_scored_frames(self) -> None:
        rows = np.flatnonzero(self.usable & self.held.any(axis=1))
        most = min(_MAX_HELD_FRAMES, _MAX_HELD_SCORES // self.num_outputs)
        self._scored = _thinned(rows, most, min(_RUN_UP, most // 20 + 1))
        truth = self.frames.y[self._scored]
        weights = self.frames.weights[self._scored]
        if self.classifies:
            self.objective = Classes(truth[:, 0].astype("int64"), weights)
        else:
            self.objective = Quantities(truth.astype("float64"), weights)

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        """The targets of some frames: numbers with NaN, or one-hot rows."""
        y = self.frames.y[rows]
        if self.classifies:
            return (y == np.arange(self.num_outputs)).astype("float32")
        return ((y - self._target_scaling[0]) / self._target_scaling[1]).astype("float32")

    def usual_members(self) -> list[str]:
        traits = self.traits
        if traits.integrates:
            return ["linear", "state_space"]
        names = ["narrow", "wide"]
        if traits.suits_soap:
            names.append("state_space")
        is_small = len(self.frames) < FEW_FRAMES and traits.features <= _MAX_LINEAR_FEATURES
        if is_small and traits.is_noisy and not self.classifies:
            names.insert(0, "linear")
        if traits.memory <= _SHORT_MEMORY and self._usual_recipe().warmup:
            names.append("long")
        return names

    def _usual_recipe(self) -> Recipe:
        return self.traits.recipe(1, self.traits.warmup, 0.0, 1.0)

    def network_cost(self) -> float:
        return self._usual_recipe().cost()

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        recipe = self._usual_recipe()

        def trained(fold: int, stage: Turn) -> CausalNetwork:
            network = self.checked_network(build(self), turn.name)
            part = CausalModel(network)
            part.check(turn.name, self.traits.features)
            self.train(self.ensemble([part]), recipe, [fold], stage, network)
            part.check(turn.name, self.traits.features)  # A last layer that started at zero could hide anything.
            return part

        return self.fit_each_fold(trained, turn)

    def fit_each_fold(self, trained: Callable[[int, Turn], CausalNetwork], turn: Turn) -> Fitted:
        """The mean of a network for each fold. `trained` takes a fold's number and its share of the turn."""
        folds = self.traits.folds
        parts = []
        for fold in range(folds):
            stage = turn.stage(f"fold-{fold}", fold / folds, (fold + 1) / folds)
            parts.append(trained(fold, stage))
        by_fold = np.stack([self.predict_scored(self.ensemble([part])) for part in parts], axis=1)
        return self.fitted(parts, by_fold, turn.name)

    def ensemble(self, parts: Sequence[CausalNetwork], name: str | None = None) -> FrameEnsemble:
        """The mean of networks, on standardised values."""
        features = self.traits.features
        factors = [1 / len(parts)] * len(parts)
        return FrameEnsemble(features, self.num_outputs, parts, factors, range(features), self.delay, name=name)

    def train(
        self, network: FrameModel, recipe: Recipe, folds: Sequence[int], turn: Turn, compiled: keras.Model | None = None
    ) -> None:
        """Trains a network that gives the scores of these `folds` side by side, with the optimizer of `compiled`."""
        frames = keras.Input(self.input_shape)
        model = keras.Model(frames, network(frames))
        kind = SOAP if recipe.optimizer == "soap" else keras.optimizers.Adam
        optimizer = optimizer_of(compiled, kind(recipe.rate, beta_2=0.99, global_clipnorm=1.0))
        model.compile(optimizer, ClassLoss(self.num_outputs) if self.classifies else SquaredLoss())

        held = self.held[:, folds]
        trains = self.usable[:, None] & ~held
        stride = recipe.scored
        if recipe.warmup:
            stride = min(stride, max(1, stride * self.traits.targets // 4_000_000, stride // 32))
        fewest_windows = trains.any(axis=1).sum() * (recipe.scored // stride) // recipe.scored
        size = int(np.clip(fewest_windows, 1, recipe.batch_size))
        sequences = self._sequences(trains)
        if self._classes_seldom_change(recipe):
            spliced = self._spliced(trains, recipe, np.random.default_rng(turn.seed))
            sequences = [[*each, more] for each, more in zip(sequences, spliced, strict=True)]
        batches = self._windows(sequences, recipe, stride, batch_size=size, seed=turn.seed, **training.ENDLESS)

        rows = np.flatnonzero(self.usable & held.any(axis=1))
        rows = _thinned(rows, _MAX_HELD_WINDOWS * recipe.scored, 4 * recipe.scored)
        validates = np.zeros_like(held)
        validates[rows] = held[rows]
        validation = self._windows(self._sequences(validates), recipe, recipe.scored, batch_size=4 * recipe.batch_size)
        epochs = int(np.clip(recipe.steps // 40, min(8, recipe.steps // 10), 40))
        training.train(model, batches, validation, training.Schedule(epochs, recipe.steps // epochs), turn)

    def _arrays(self, rows: np.ndarray, is_shown: np.ndarray) -> list[np.ndarray]:
        """The inputs, targets and weights of some frames. Each fold has the targets, or NaN if it may not see them."""
        y = self.frames.y[rows] if self.classifies else self.standardised(rows)
        targets = np.where(is_shown[..., None], y[:, None], np.float32(np.nan)).reshape(len(rows), -1)
        return [self.frames.x[rows], targets, self.frames.weights[rows]]

    def _sequences(self, is_shown: np.ndarray) -> list[list[np.ndarray]]:
        return [self.frames.by_recording(each) for each in self._arrays(np.arange(len(self.frames)), is_shown)]

    def _classes_seldom_change(self, recipe: Recipe) -> bool:
        """Whether most windows hold one class, and so teach nothing about leaving it."""
        if not self.classifies or not recipe.warmup:
            return False
        labels = self.frames.y[self.usable, 0]
        changes = int(np.count_nonzero(np.diff(labels)))
        return changes * (recipe.warmup + recipe.scored) < len(labels) / 2

    def _spliced(self, is_shown: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> list[np.ndarray]:
        """Pieces of the recordings in a random order, each with a warm-up of its own.

        A network that never saw one class follow another could stay with the first for good.
        """
        rows = np.flatnonzero(is_shown.any(axis=1))
        length = 2 * recipe.warmup + self.delay
        starts = rng.choice(rows, 1 + min(2 * len(rows), _MAX_SPLICED_FRAMES) // length)
        steps = np.arange(length)
        pieces = self.frames.shifted(starts, steps - recipe.warmup)
        is_scored = np.tile((steps >= recipe.warmup) & (steps < length - self.delay), len(starts))
        return self._arrays(pieces.ravel(), is_shown[pieces.ravel()] & is_scored[:, None])

    def _windows(self, sequences: list[list[np.ndarray]], recipe: Recipe, stride: int, **batching: Nest) -> Dataset:
        inputs, targets, weights = sequences
        length = recipe.warmup + recipe.scored + self.delay
        options: Config = {"lookahead": self.delay, "sample_weight": weights, "every_frame": True}
        return window_dataset(inputs, targets, length, stride, recipe.warmup, "pad", **options, **batching)

    def predict_scored(self, model: FrameModel) -> np.ndarray:
        """A model's outputs for the scored frames: from whole stretches, as a prediction is made, and not windows."""
        rows = self._scored
        run_up = self.traits.longest if self.traits.integrates else _RUN_UP
        is_break = (np.diff(rows) > run_up) | (np.diff(self.frames.owners(rows)) > 0)
        is_break |= np.diff(rows // _MAX_STRETCH) > 0
        stream = model.stream()
        outputs = []
        for stretch in np.split(rows, np.flatnonzero(is_break) + 1):
            (start, _), (_, end) = self.frames.shifted(stretch[[0, -1]], np.array([-run_up, self.delay]))
            outputs.append(stream.whole(self.frames.x[start : end + 1])[stretch - start])
        return np.concatenate(outputs)

    def fitted(self, parts: Sequence[CausalNetwork], by_fold: np.ndarray, name: str) -> Fitted:
        """The member that is the mean of `parts`. `by_fold` is `(scored frames, folds, outputs)`."""
        held = self.held[self._scored]
        scores = np.einsum("rf,rfo->ro", held / held.sum(axis=1, keepdims=True), by_fold)
        scores = scores * self._target_scaling[1] + self._target_scaling[0]
        return Fitted(self.ensemble(parts, name), Scores(scores, np.ones(len(scores), bool)))

    def join(self, models: Sequence[FrameEnsemble], blend: Blend) -> keras.Model:
        used = [(model, factor) for model, factor in zip(models, blend.factors, strict=True) if factor]
        model = FrameEnsemble(
            input_dim=len(self._schema.columns),
            output_dim=self.num_outputs,
            parts=[part for member, _ in used for part in member.parts],
            factors=[factor * own for member, factor in used for own in member.factors],
            features=self._schema.used,
            delay=self.delay,
            num_classes=len(self._schema.classes) or None,
        )
        model.get_layer("standardize_inputs").set_weights(self._input_scaling)
        model.get_layer("standardize_targets").set_weights(self._target_scaling)
        return model


def _scaling(name: str, values: np.ndarray) -> list[np.ndarray]:
    """The weights of a `Standardize`."""
    moments = Moments(name, [values], values.shape[1])
    return [np.nan_to_num(moments.mean), np.where(moments.maximum > moments.minimum, moments.deviation, 1)]


def _thinned(rows: np.ndarray, most: int, run: int) -> np.ndarray:
    """About `most` of the rows or fewer, in runs from all over."""
    return rows[np.arange(len(rows)) // run % (1 + len(rows) // most) == 0]
