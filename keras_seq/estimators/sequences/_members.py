"""The members of the estimators for recordings, and how each is trained."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_seq._core.moments import Moments
from keras_seq._core.types import Nest, Tensor
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Task
from keras_seq.estimators.sequences import _blocks as blocks
from keras_seq.estimators.sequences import _linear as linear
from keras_seq.estimators.sequences._frames import MANY_RECORDINGS, Frames, Windows, deal_parts
from keras_seq.estimators.sequences._probe import probe
from keras_seq.models import DelayedLSTM

MEMBERS = ("narrow", "wide", "long", "linear")

# Below this many targets, a member is several networks that each hold out another part, so that no frame goes unused.
_FEW_FRAMES = 20_000
# With little noise, from here on the time is better spent on training one network for longer.
_ENOUGH_CLEAN_FRAMES = 2000
_MAX_HELD_FRAMES, _MAX_HELD_WINDOWS = 50_000, 256
# A held-out stretch is predicted from this far before it, if its recording reaches back so far.
_RUN_UP = 2000
# Past this share of unexplained variance, the targets count as noisy.
_NOISY = 0.1
_MAX_LINEAR_FEATURES, _MAX_LINEAR_FRAMES = 1000, 50_000
# After this many passes over noisy targets, a network only learns their noise.
_NOISY_PASSES = 150


class Recipe(NamedTuple):
    units: int
    folds: int
    warmup: int
    scored: int
    batch_size: int
    steps: int
    rate: float
    dropout: float


class SequenceTask(Task):
    """Part `i` of the frames is held out from each member's network `i`. Validation data is held out from all."""

    def __init__(
        self,
        frames: Frames,
        validation: Frames | None,
        groups: np.ndarray | None,
        classes: int | None,
        members: str | Sequence[str],
        delay: int | None,
        fraction: float,
        seed: int,
    ) -> None:
        self._classes, self._outputs, count = classes, classes or frames.y.shape[1], len(frames)
        self._input_scaling = _scaling("X", frames.x)
        self._target_scaling = (
            [np.zeros(classes), np.ones(classes)] if classes else _scaling("y", frames.y[frames.weights > 0])
        )
        self._size = int(np.count_nonzero(frames.weights))
        folds = 3 if self._size < _FEW_FRAMES else 1
        if validation is None:
            parts = deal_parts(frames, groups, fraction, np.random.default_rng(seed))
            self._held = parts[:, None] == np.arange(min(folds, parts.max() + 1))
        else:
            frames = frames.followed_by(validation)
            self._held = np.repeat(np.arange(len(frames))[:, None] >= count, folds, axis=1)
        scored = frames.weights > 0
        self._frames = frames = dataclasses.replace(frames, weights=frames.weights / frames.weights[scored].mean())

        x = self._scaled_inputs()
        y, first = np.nan_to_num(self._standardised(np.arange(len(frames)))), self._held[:, 0]
        # To the filters a missing target would look like noise, so they take whole frames where there are enough.
        whole = scored & ~np.isnan(frames.y).any(axis=1)
        probed = whole if 4 * whole.sum() > scored.sum() and 0 < (whole & first).sum() < whole.sum() else scored
        self.findings = probe(frames, x, y - y[probed].mean(axis=0), probed & ~first, probed & first, delay)
        if self._size >= _ENOUGH_CLEAN_FRAMES and not self._is_noisy():
            self._held = self._held[:, :1]
        self.recipes = self._recipes()
        self._usable = scored & self._settled(self._warmup())
        if not (self._usable[:, None] & self._held).any(axis=0).all() or not (self._usable & ~first).any():
            self._usable = scored
        chosen = self._usual_members() if members == "auto" else members
        self.costs = {name: _cost(self.recipes[name]) if name in self.recipes else 1.0 for name in chosen}

        rows = np.flatnonzero(self._usable & self._held.any(axis=1))
        # Of many, stretches from all over.
        self._rows = rows[np.arange(len(rows)) // _RUN_UP % (1 + len(rows) // _MAX_HELD_FRAMES) == 0]
        truth, self.weights = frames.y[self._rows], frames.weights[self._rows].astype("float64")
        self._gaps = np.isnan(truth)
        self.truth = (
            truth[:, 0].astype(int)
            if classes
            else np.where(self._gaps, self._target_scaling[0], truth).astype("float64")
        )

    def _scaled_inputs(self) -> np.ndarray:
        return np.nan_to_num((self._frames.x - self._input_scaling[0]) / self._input_scaling[1]).astype("float32")

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        """The targets of some frames: numbers with NaN, or one-hot rows that are 0 for a missing label."""
        y = self._frames.y[rows]
        if self._classes:
            return (y == np.arange(self._classes)).astype("float32")
        return ((y - self._target_scaling[0]) / self._target_scaling[1]).astype("float32")

    def _settled(self, warmup: int) -> np.ndarray:
        """A recording that begins in mid-motion begins with targets that nothing can predict, and few teach little."""
        settled = self._frames.ages() >= warmup
        return settled | (len(self._frames.edges) > MANY_RECORDINGS or settled.mean() < 0.7)

    def _is_noisy(self) -> bool:
        return bool(self._classes) or self.findings.unexplained > _NOISY

    def _is_short_and_clean(self) -> bool:
        return self._size < _FEW_FRAMES and not self._is_noisy()

    def _warmup(self) -> int:
        """On few frames the longest filters win by chance, and a warm-up that long takes time that training needs."""
        return int(np.clip(self.findings.memory, 16, 128 if self._size < _FEW_FRAMES else None))

    def _recipes(self) -> dict[str, Recipe]:
        frames, folds, is_noisy = self._frames, self._held.shape[1], self._is_noisy()
        longest, features = int(np.diff(frames.edges).max()), max(frames.x.shape[1], self._outputs)
        units = int(np.clip(8 * math.ceil(features / 4), 16 if folds > 1 else 32, 32 if folds > 1 else 64))
        batch_size = 16 if folds == 1 or is_noisy else 8
        effort = 0.4 if is_noisy else 0.6 if self._is_short_and_clean() else 1
        steps = int(min(30 * self._size**0.6, 120 * self._size**0.4, 20_000) * effort)
        rate = 0.01 * min(1, (16 / frames.x.shape[1]) ** 0.5)

        def recipe(units: int, warmup: int, dropout: float, share: float) -> Recipe:
            scored = int(np.clip(2 * warmup, 48, 256))
            if warmup + scored >= longest:  # Every window is a whole recording.
                warmup, scored = 0, longest
            most = _NOISY_PASSES * self._size / (batch_size * scored) if is_noisy else math.inf
            return Recipe(
                units, folds, warmup, scored, batch_size, max(40, int(min(steps * share, most))), rate, dropout
            )

        warmup = self._warmup()
        return {
            "narrow": recipe(units, warmup, 0.0, 1),
            "wide": recipe(2 * units, warmup, 0.3 if is_noisy else 0.0, 0.5),
            "long": recipe(units, int(np.clip(4 * warmup, 128, 512)), 0.1 if is_noisy else 0.0, 0.5),
        }

    def _usual_members(self) -> Sequence[str]:
        """Linear filters may miss a long memory. Where they have found one, a longer window would cost too much."""
        could_be_longer = self.findings.memory <= 48 and self.recipes["long"][2:4] != self.recipes["narrow"][2:4]
        is_small = len(self._frames) < _FEW_FRAMES and self._frames.x.shape[1] <= _MAX_LINEAR_FEATURES
        may_overfit = is_small and not self._classes and self._is_noisy()
        return [*(["linear"] if may_overfit else []), "narrow", "wide", *(["long"] if could_be_longer else [])]

    def fit_member(self, name: str, turn: Turn) -> tuple[keras.Model, np.ndarray]:
        model, folds = self._network(name, turn) if name in self.recipes else self._regression(), self._held.shape[1]
        member = self._model(blocks.summed(blocks.block_of(model), [1 / folds] * folds), name=name)
        member.get_layer("standardize_targets").set_weights(self._target_scaling)
        return member, self._held_out_scores(model)

    def _regression(self) -> DelayedLSTM:
        """A missing target counts as the mean."""
        frames, rows = self._frames, np.flatnonzero(self._usable)
        rows = rows[:: 1 + len(rows) // _MAX_LINEAR_FRAMES]
        x = linear.averages(self._scaled_inputs(), frames.edges)[
            frames.shifted(rows, np.array([self.findings.delay]))[:, 0]
        ]
        fitted = linear.fit(x, np.nan_to_num(self._standardised(rows)), frames.weights[rows], self._held[rows])
        return self._model(blocks.side_by_side(fitted))

    def _network(self, name: str, turn: Turn) -> DelayedLSTM:
        recipe, rng = self.recipes[name], np.random.default_rng(turn.seed)
        inputs, folds = self._frames.x.shape[1], recipe.folds
        memory = None if self._is_short_and_clean() and name != "long" else recipe.warmup or recipe.scored
        starts = [blocks.random_block(inputs, recipe.units, self._outputs, memory, rng) for _ in range(folds)]
        model = self._model(blocks.side_by_side(starts), dropout=recipe.dropout)
        blocks.keep_apart(model)
        optimizer = keras.optimizers.Adam(recipe.rate, beta_2=0.99, global_clipnorm=1.0)
        model.compile(optimizer, self._cross_entropy if self._classes else None, metrics=[])

        windows = Windows(self._frames, recipe.warmup, recipe.scored, self.findings.delay)
        stride = (
            max(1, recipe.scored * self._size // 4_000_000, recipe.scored // 32) if recipe.warmup else recipe.scored
        )
        spans = windows.spans(self._usable & ~self._held.all(axis=1), min(stride, recipe.scored))
        epochs = int(np.clip(recipe.steps // 40, min(8, recipe.steps // 10), 40))
        steps = recipe.steps // epochs
        # Short recordings have too few windows to fill an epoch.
        rows = np.resize(np.arange(len(spans)), max(len(spans), steps * recipe.batch_size))
        batches = training.Batches(
            lambda chosen: self._batch(windows, spans[chosen], False), rows, recipe.batch_size, turn.seed, steps
        )
        held = windows.spans(self._usable & self._held.any(axis=1), recipe.scored)
        held = held[:: 1 + len(held) // _MAX_HELD_WINDOWS]
        training.train(model, batches, self._batch(windows, held, True), epochs, turn)
        return model

    def _model(self, block: blocks.Block, **options: Any) -> DelayedLSTM:
        model = DelayedLSTM(len(block.kernel), len(block.head_bias), len(block.head), self.findings.delay, **options)
        model.get_layer("standardize_inputs").set_weights(self._input_scaling)
        blocks.set_block(model, block)
        return model

    def _batch(self, windows: Windows, spans: np.ndarray, held_out: bool) -> Nest:
        """The targets are there once for each network, and are missing where it is not to see them."""
        rows, inside = windows.cut(spans)
        shown = (inside & self._usable[rows])[..., None] & (self._held[rows] == held_out)
        y = np.where(shown[..., None], self._standardised(rows)[:, :, None], np.float32(0 if self._classes else np.nan))
        return self._frames.x[rows], y.reshape(*rows.shape, -1), self._frames.weights[rows] * shown.any(axis=-1)

    def _cross_entropy(self, y: Tensor, logits: Tensor) -> Tensor:
        shape = (-1, self._classes)
        terms = ops.reshape(y, shape) * ops.log_softmax(ops.reshape(logits, shape))
        return -ops.sum(ops.reshape(terms, ops.shape(y)), axis=-1)

    def _held_out_scores(self, model: DelayedLSTM) -> np.ndarray:
        """From whole stretches, as a prediction is made, and not from windows."""
        frames, rows, stream = self._frames, self._rows, model.stream()
        breaks = np.flatnonzero((np.diff(rows) > _RUN_UP) | (np.diff(frames.owners(rows)) > 0)) + 1
        parts = []
        for stretch in np.split(rows, breaks):
            (start, _), (_, end) = frames.shifted(stretch[[0, -1]], np.array([-_RUN_UP, model.delay]))
            parts.append(np.concatenate([stream.push(frames.x[start : end + 1]), stream.flush()])[stretch - start])
        held = self._held[rows]
        by_network = np.concatenate(parts).reshape(*held.shape, -1)
        scores = np.einsum("rn,rno->ro", held / held.sum(axis=1, keepdims=True), by_network)
        if self._classes:
            return scores
        return np.where(self._gaps, 0, scores) * self._target_scaling[1] + self._target_scaling[0]

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        used = [(blocks.block_of(model), factor) for model, factor in zip(models, blend.factors, strict=True) if factor]
        members, factors = zip(*used, strict=True)
        model = self._model(blocks.summed(blocks.side_by_side(members), factors), num_classes=self._classes)
        model.get_layer("standardize_targets").set_weights(self._target_scaling)
        return model


def _scaling(name: str, values: np.ndarray) -> list[np.ndarray]:
    """The weights of a `Standardize`."""
    moments = Moments(name, [values], values.shape[1])
    return [np.nan_to_num(moments.mean), np.where(moments.maximum > moments.minimum, moments.deviation, 1)]


def _cost(recipe: Recipe) -> float:
    return recipe.steps * (recipe.warmup + recipe.scored) * (32 + recipe.units * recipe.folds)
