"""The split frames of one `fit`, and what all members do with them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import keras
import numpy as np

from keras_seq._core.moments import Moments
from keras_seq._core.types import Shape
from keras_seq.estimators._base import holdout, training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.objectives import Classes, Quantities
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.schema import Schema
from keras_seq.estimators.sequences._causal import CausalModel
from keras_seq.estimators.sequences._frames import Frames, thinned
from keras_seq.estimators.sequences._losses import ClassLoss, SquaredLoss
from keras_seq.estimators.sequences._probe import Findings, integrates, probe
from keras_seq.estimators.sequences._recipes import FEW_FRAMES, Recipe, Traits
from keras_seq.estimators.sequences._windows import WindowBatches
from keras_seq.models._base.frames import FrameModel
from keras_seq.models.frame_ensemble import CausalNetwork, FrameEnsemble

#: `how` frames are held out from a system that never forgets, if it has too few recordings to spare a whole one.
ENDS_HELD_OUT = "the end of each recording"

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
_MIN_SCORED_RUNS = 20
# A held-out stretch is predicted from this far before it, if its recording reaches back so far.
_RUN_UP = 2000
_MAX_STRETCH = 20_000
_MAX_LINEAR_FEATURES = 1000
# Up to this memory, linear filters may have missed a longer one. Beyond it, a longer window would cost too much.
_SHORT_MEMORY = 48
# Recordings of up to this length fit into that longer window whole.
_SHORT_RECORDING = 512
# A network ends on every frame of a short recording, with these shares of its steps and of its first rate.
_LAST_STEPS_SHARE = 0.25
_LAST_RATE_SHARE = 0.3
_LAST_EPOCHS = 8


class SequenceTask(Task):
    """The frames of one `fit`, split.

    Part `i` of the frames is held out from each member's fold `i`. Validation data is held out from all.

    Attributes:
        frames: The training frames and then any for validation, with standardised inputs and 0 for a gap.
        held: `(frames, folds)`: where each fold may not train.
        parts: `held`, and on short recordings the other parts too, for a member that can afford to try each.
        is_validation: The frames that nothing may train on.
        usable: The frames that are trained on or scored.
        scored: The numbers of the held-out frames that the members are weighed on.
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
            self.is_validation = np.zeros(len(frames), bool)
            self.parts = self._hold_out(frames, groups, folds, fraction, np.random.default_rng(seed))
        else:
            self.how = "the validation data"
            self.is_validation = np.arange(len(frames) + len(validation)) >= len(frames)
            self.parts = np.repeat(self.is_validation[:, None], folds, axis=1)
            frames = frames.followed_by(validation)
        self.held = self.parts[:, :folds]
        self.frames = self._with_standardised_inputs(frames)

        findings = self._probe(delay)
        self.delay = findings.delay
        self.traits = self._traits_from(findings, targets)
        self._fit_split_to_traits(fraction)
        self.usable = self._usable_frames()
        self._choose_scored_frames()

    @property
    def output_shape(self) -> Shape:
        return None, self.num_outputs

    def _with_standardised_inputs(self, frames: Frames) -> Frames:
        """Returns the frames as members see them: the used inputs standardised, and weights with a mean of 1."""
        mean, deviation = self._input_scaling
        x = np.nan_to_num((frames.x - mean) / deviation)
        x = x[:, self._schema.used].astype("float32")
        weights = frames.weights / frames.weights[frames.weights > 0].mean()
        return dataclasses.replace(frames, x=x, weights=weights)

    def _traits_from(self, findings: Findings, targets: int) -> Traits:
        """Decides whether the system integrates, whether it is noisy, and how many folds are worth their time."""
        is_trained_on = (self.frames.weights > 0) & ~self.held[:, 0]
        has_sums = not self.classifies and integrates(self.frames, self.standardised, is_trained_on)
        is_noisy = self.classifies or (findings.unexplained > _NOISY and not has_sums)
        has_enough_clean_frames = targets >= _ENOUGH_CLEAN_FRAMES and not is_noisy
        folds = self.held.shape[1]
        if has_sums or has_enough_clean_frames:
            folds = 1
        return Traits(
            targets=targets,
            longest=int(np.diff(self.frames.edges).max()),
            features=self.frames.x.shape[1],
            outputs=self.num_outputs,
            folds=folds,
            memory=findings.memory,
            is_noisy=is_noisy,
            integrates=has_sums,
        )

    def _fit_split_to_traits(self, fraction: float) -> None:
        """Narrows `held` and `parts` to what the traits call for."""
        traits = self.traits
        self.held = self.held[:, : traits.folds]
        if traits.integrates and not self.is_validation.any():
            self._hold_out_the_ends(fraction)
        if traits.integrates or traits.targets >= FEW_FRAMES:
            self.parts = self.held

    def _hold_out(
        self, frames: Frames, groups: np.ndarray | None, folds: int, fraction: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Sets `how`, and returns the `(frames, parts)` mask of each part, with the folds' parts first."""
        rows = np.flatnonzero(frames.weights)
        labels = np.zeros(len(rows), "int64")
        if self.classifies:
            labels = frames.y[rows, 0].astype("int64")
        own_groups = None if groups is None else groups[rows]
        split = holdout.split_frames(labels, own_groups, frames.owners(rows), fraction, rng)
        self.how = split.how
        count = split.parts.max() + 1
        folds = min(folds, count)
        # Neighbouring parts are neighbouring stretches, and the folds are to see all kinds of stretch.
        of_folds = np.arange(folds) * count // folds
        order = np.concatenate([of_folds, np.setdiff1d(np.arange(count), of_folds)])
        parts = np.zeros((len(frames), count), bool)
        parts[rows] = split.parts[:, None] == order
        return parts

    def _hold_out_the_ends(self, fraction: float) -> None:
        """Holds out the end of each recording, unless whole recordings are held out.

        Errors add up in a sum, and a held-out stretch between two trained ones would hide that.
        """
        has_target = self.frames.weights > 0
        owners = self.frames.owners(np.arange(len(self.frames)))
        is_held = self.held[:, 0]
        split_recordings = np.intersect1d(owners[is_held], owners[has_target & ~is_held])
        if not split_recordings.size:
            return
        shares = [np.cumsum(each) / max(1, each.sum()) for each in self.frames.by_recording(has_target)]
        self.held = (has_target & (np.concatenate(shares) > 1 - fraction))[:, None]
        self.how = ENDS_HELD_OUT

    def _probe(self, delay: int | None) -> Findings:
        """Measures the system's memory and delay with linear filters.

        It prefers frames that have all their targets, because a missing target looks like noise to such a filter.
        """
        rows = self.frames.weights > 0
        is_held = self.held[:, 0]
        is_complete = rows & ~np.isnan(self.frames.y).any(axis=1)
        are_enough = is_complete.sum() > _MIN_COMPLETE_SHARE * rows.sum()
        are_on_both_sides = (is_complete & is_held).any() and (is_complete & ~is_held).any()
        if are_enough and are_on_both_sides:
            rows = is_complete
        return probe(self.frames, self.standardised, rows & ~is_held, rows & is_held, delay)

    def _usable_frames(self) -> np.ndarray:
        """Returns a mask of the frames that have a target, without each recording's warm-up if that can be spared.

        A recording that begins in mid-motion begins with targets that nothing can predict. Only many beginnings
        teach a model anything.
        """
        has_target = self.frames.weights > 0
        is_settled = self.frames.ages() >= self.traits.warmup
        has_many_beginnings = len(self.frames.edges) > holdout.MANY_RECORDINGS
        if has_many_beginnings or self.traits.integrates or is_settled.mean() < _MIN_SETTLED_SHARE:
            return has_target
        usable = has_target & is_settled
        is_on_both_sides = self.held[usable].any(axis=0) & ~self.held[usable].all(axis=0)
        return usable if is_on_both_sides.all() else has_target

    def _choose_scored_frames(self) -> None:
        """Sets `scored` and `objective`, from a bounded number of the held-out frames."""
        rows = np.flatnonzero(self.usable & self.held.any(axis=1))
        most = min(_MAX_HELD_FRAMES, _MAX_HELD_SCORES // self.num_outputs)
        run = min(_RUN_UP, most // _MIN_SCORED_RUNS + 1)
        self.scored = thinned(rows, most, run)
        truth = self.frames.y[self.scored]
        weights = self.frames.weights[self.scored]
        if self.classifies:
            self.objective = Classes(truth[:, 0].astype("int64"), weights)
        else:
            self.objective = Quantities(truth.astype("float64"), weights)

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        """Returns the targets of some frames: standardised numbers with NaN for a gap, or one-hot rows."""
        y = self.frames.y[rows]
        if self.classifies:
            return (y == np.arange(self.num_outputs)).astype("float32")
        mean, deviation = self._target_scaling
        return ((y - mean) / deviation).astype("float32")

    def usual_members(self) -> list[str]:
        traits = self.traits
        if traits.integrates:
            return ["linear", "state_space"]
        names = ["narrow", "wide"] if traits.is_noisy else ["narrow", "state_space"]
        is_small = len(self.frames) < FEW_FRAMES and traits.features <= _MAX_LINEAR_FEATURES
        if is_small and not self.classifies:
            names.insert(0, "lags")
        if is_small and traits.is_noisy and not self.classifies:
            names.insert(0, "linear")
        affords_long = traits.memory <= _SHORT_MEMORY or traits.longest <= _SHORT_RECORDING
        if affords_long and traits.usual_recipe().warmup:
            names.append("long")
        return names

    def network_cost(self) -> float:
        return self.traits.usual_recipe().cost()

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        """Trains a network for each fold. The member is their mean."""
        recipe = self.traits.usual_recipe()
        parts = []
        by_fold = []
        for fold in range(recipe.folds):
            stage = turn.stage(f"fold-{fold}", fold / recipe.folds, (fold + 1) / recipe.folds)
            network = self.checked_network(build(self), turn.name)
            part = CausalModel(network)
            part.check(turn.name, self.traits.features)
            by_fold.append(self.train(self.ensemble([part]), recipe, [fold], stage, network))
            part.check(turn.name, self.traits.features)  # A last layer that started at zero could hide anything.
            parts.append(part)
        return self.fitted(parts, np.stack(by_fold, axis=1), turn.name)

    def ensemble(self, parts: Sequence[CausalNetwork], name: str | None = None) -> FrameEnsemble:
        """Returns a model that is the mean of these networks, on standardised values."""
        features = self.traits.features
        factors = [1 / len(parts)] * len(parts)
        return FrameEnsemble(features, self.num_outputs, parts, factors, range(features), self.delay, name=name)

    def train(
        self, network: FrameModel, recipe: Recipe, folds: Sequence[int], turn: Turn, compiled: keras.Model | None = None
    ) -> np.ndarray:
        """Trains a network that gives the scores of these `folds` side by side, with the optimizer of `compiled`.

        Returns:
            Its outputs for the scored frames. On short recordings it has then gone on to train on these too.
        """
        frames = keras.Input(self.input_shape)
        model = keras.Model(frames, network(frames))
        optimizer = optimizer_of(compiled, recipe.new_optimizer())
        first_rate = training.rate_of(optimizer)
        loss = ClassLoss(self.num_outputs) if self.classifies else SquaredLoss()
        model.compile(optimizer, loss, steps_per_execution=training.STEPS_AT_ONCE)

        targets = self.frames.y
        if not self.classifies:
            targets = self.standardised(np.arange(len(self.frames)))
        windows = WindowBatches(self.frames, targets, self.classifies, self.delay, recipe)
        usable = self.usable[:, None]
        held = self.held[:, folds]
        ends_on_all = self.traits.targets < FEW_FRAMES and not self.is_validation.any()
        first_share = 1.0
        if ends_on_all:
            first_share = 1 / (1 + _LAST_STEPS_SHARE)

        stage = turn.stage("held-out", 0, first_share)
        schedule = recipe.schedule()
        batches = windows.for_training(usable & ~held, stage.seed)
        best_epoch = training.train(model, batches, windows.for_validation(usable & held), schedule, stage)
        outputs = self.predict_scored(network)
        if ends_on_all:
            stage = turn.stage("all", first_share, 1)
            training.restart_rate(optimizer, first_rate, _LAST_RATE_SHARE)
            steps = _LAST_STEPS_SHARE * best_epoch * schedule.steps
            batches = windows.for_training(np.broadcast_to(usable, held.shape), stage.seed)
            training.train(model, batches, None, training.Schedule.of_steps(steps, _LAST_EPOCHS), stage)
        return outputs

    def predict_scored(self, model: FrameModel) -> np.ndarray:
        """Returns a model's outputs for the scored frames. It runs on whole stretches, as `predict` does."""
        rows = self.scored
        run_up = self.traits.longest if self.traits.integrates else _RUN_UP
        is_break = (np.diff(rows) > run_up) | (np.diff(self.frames.owners(rows)) > 0)
        is_break |= np.diff(rows // _MAX_STRETCH) > 0
        stream = model.stream()
        outputs = []
        for stretch in np.split(rows, np.flatnonzero(is_break) + 1):
            start = self.frames.shifted(stretch[:1], np.array([-run_up])).item()
            end = self.frames.shifted(stretch[-1:], np.array([self.delay])).item()
            outputs.append(stream.whole(self.frames.x[start : end + 1])[stretch - start])
        return np.concatenate(outputs)

    def fitted(self, parts: Sequence[CausalNetwork], by_fold: np.ndarray, name: str) -> Fitted:
        """Wraps the mean of `parts` as a trained member. `by_fold` is `(scored frames, first folds, outputs)`."""
        held = self.held[self.scored, : by_fold.shape[1]]
        is_scored = held.sum(axis=1) > 0
        shares = held[is_scored] / held[is_scored].sum(axis=1, keepdims=True)
        scores = np.einsum("rf,rfo->ro", shares, by_fold[is_scored])
        mean, deviation = self._target_scaling
        scores = scores * deviation + mean
        return Fitted(self.ensemble(parts, name), Scores(scores, is_scored))

    def join(self, models: Sequence[FrameEnsemble], blend: Blend) -> keras.Model:
        parts = []
        factors = []
        for member, factor in zip(models, blend.factors, strict=True):
            if factor:
                parts += member.parts
                factors += [factor * own for own in member.factors]
        model = FrameEnsemble(
            input_dim=len(self._schema.columns),
            output_dim=self.num_outputs,
            parts=parts,
            factors=factors,
            features=self._schema.used,
            delay=self.delay,
            num_classes=len(self._schema.classes) or None,
        )
        model.get_layer("standardize_inputs").set_weights(self._input_scaling)
        model.get_layer("standardize_targets").set_weights(self._target_scaling)
        return model


def _scaling(name: str, values: np.ndarray) -> list[np.ndarray]:
    """Returns each column's mean and deviation, as the weights of a `Standardize`."""
    moments = Moments(name, [values], values.shape[1])
    varies = moments.maximum > moments.minimum
    return [np.nan_to_num(moments.mean), np.where(varies, moments.deviation, 1)]
