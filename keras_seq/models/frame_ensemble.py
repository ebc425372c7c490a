"""A weighted sum of causal networks. It is the fitted model of the estimators for recordings."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Config, Tensor
from keras_seq.layers._signal.standardize import Standardize
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.frames import FrameModel
from keras_seq.models._base.steps import Step


class CausalNetwork(Protocol):
    """A layer that can run a recording in pieces. `FrameModel` describes the methods."""

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor | None]: ...

    def state_size(self) -> int: ...

    def numpy_step(self) -> Step: ...


@keras.saving.register_keras_serializable("keras_seq")
class FrameEnsemble(FrameModel):
    """Adds up the scores of several causal networks. It predicts, streams and exports as `DelayedLSTM` does.

    Args:
        input_dim, output_dim, delay, num_classes: As in `DelayedLSTM`.
        parts: The networks, each from standardised frames to standardised targets or logits.
        factors: What multiplies each network's scores.
        features: The positions of the input features that the networks see. The others have no effect.
    """

    factors = Argument[list[float]]()
    features = Argument[list[int]]()

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        parts: Sequence[CausalNetwork],
        factors: Sequence[float],
        features: Sequence[int],
        delay: int = 0,
        num_classes: int | None = None,
        **kwargs: Any,
    ) -> None:
        arguments: Config = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "factors": [float(factor) for factor in factors],
            "features": [int(feature) for feature in features],
            "delay": delay,
            "num_classes": num_classes,
        }
        super().__init__(arguments, **kwargs)
        self._input_scaling = Standardize(input_dim, name="standardize_inputs")
        self.parts = list(parts)
        self._target_scaling = Standardize(output_dim, name="standardize_targets")
        self._finish()

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor | None]:
        """The state is that of each network, side by side."""
        if len(self.features) < self.input_dim:
            x = ops.take(x, np.array(self.features, "int32"), axis=-1)
        total = 0.0
        new_states = []
        for part, factor, state_slice in zip(self.parts, self.factors, self._state_slices(), strict=True):
            part_state = None if state is None else state[:, state_slice]
            scores, new_state = part.advance(x, part_state, training)
            total = ops.cast(scores, self.variable_dtype) * factor + total
            new_states.append(new_state)
        if state is None:
            return total, None
        return total, ops.concatenate(new_states, axis=1)

    def state_size(self) -> int:
        return sum(part.state_size() for part in self.parts)

    def numpy_step(self) -> Step:
        part_steps = [part.numpy_step() for part in self.parts]
        terms = list(zip(part_steps, self.factors, self._state_slices(), strict=True))
        features = np.array(self.features)

        def step(x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            x = x[:, features]
            total = np.zeros((len(x), self.output_dim), "float32")
            new_state = np.empty_like(state)
            for part_step, factor, state_slice in terms:
                scores, new_state[state_slice] = part_step(x, state[state_slice])
                total += factor * scores
            return total, new_state

        return step

    def _state_slices(self) -> list[slice]:
        """Where each network's state lies in the ensemble's."""
        sizes = [part.state_size() for part in self.parts]
        ends = np.cumsum(sizes).tolist()
        return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def get_config(self) -> Config:
        parts = [keras.saving.serialize_keras_object(part) for part in self.parts]
        return {**super().get_config(), "parts": parts}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        parts = [keras.saving.deserialize_keras_object(part, custom_objects) for part in config["parts"]]
        return super().from_config({**config, "parts": parts})
