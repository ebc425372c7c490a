"""Runs a user's Keras model on a recording in pieces, by carrying the state of its layers from one to the next."""

import threading
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.models._base.arguments import Untracked
from keras_seq.models._base.steps import CompiledStep, Step

# A model is checked on this many random frames, whole and cut in two. The results may differ by this share.
_CHECK_FRAMES = 24
_CHECK_CUT = 9
_CHECK_TOLERANCE = 5e-3


@keras.saving.register_keras_serializable("keras_seq")
class CausalModel(keras.Layer):
    """A functional or sequential `network` of recurrent layers, causal convolutions and layers that see one frame."""

    def __init__(self, network: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.built = True
        carriers: list[_Carrier] = []

        def carried(layer: keras.Layer) -> keras.Layer:
            for kind in (_RecurrentCarrier, _ConvolutionCarrier):
                if kind.suits(layer):
                    carriers.append(kind(layer))
                    return carriers[-1]
            return layer

        # The twin shares the network's weights, which must be saved only once.
        twin = keras.models.clone_model(network, clone_function=carried, recursive=True)
        self._stepping = Untracked({"twin": twin, "carriers": carriers})
        self._copy = Untracked({})

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor | None]:
        if state is None:
            return self.network(x, training=training), None
        carriers = self._stepping.value["carriers"]
        start = 0
        for carrier in carriers:
            carrier.slot.state = state[:, start : start + carrier.size]
            start += carrier.size
        scores = self._stepping.value["twin"](x, training=False)
        new_states = [ops.cast(vars(carrier.slot).pop("state"), state.dtype) for carrier in carriers]
        if not new_states:
            return scores, state
        return scores, ops.concatenate(new_states, axis=1)

    def state_size(self) -> int:
        """Returns the size of all layers' states together, but at least 1: not every runtime takes an empty input."""
        return max(1, sum(carrier.size for carrier in self._stepping.value["carriers"]))

    def numpy_step(self) -> Step:
        """Returns a compiled step. Compiling takes a while, so it is kept for as long as the weights stay the same."""
        weights = self.get_weights()
        kept = self._copy.value
        is_up_to_date = bool(kept) and all(map(np.array_equal, weights, kept["weights"]))
        if not is_up_to_date:
            copy = self.from_config(self.get_config())
            copy.set_weights(weights)
            kept.update(weights=weights, step=CompiledStep(copy.advance, [copy]).step)
        return kept["step"]

    def check(self, name: str, features: int) -> None:
        """Raises unless the model gives the same outputs for a recording in two pieces as for the whole."""
        x = ops.convert_to_tensor(np.random.default_rng(0).normal(size=(1, _CHECK_FRAMES, features)), "float32")
        whole = ops.convert_to_numpy(ops.cast(self.network(x), "float32"))
        first, state = self.advance(x[:, :_CHECK_CUT], ops.zeros((1, self.state_size())))
        second, _ = self.advance(x[:, _CHECK_CUT:], state)
        pieces = ops.convert_to_numpy(ops.cast(ops.concatenate([first, second], axis=1), "float32"))
        tolerance = _CHECK_TOLERANCE * np.abs(whole).max()
        if pieces.shape != whole.shape or np.abs(pieces - whole).max() > tolerance:
            raise ValueError(
                f"The member {name!r} cannot run on a stream. Build it from forward recurrent layers, `Conv1D` with "
                'padding="causal", and layers that see one frame at a time. To look ahead, set `delay`.'
            )

    def get_config(self) -> Config:
        return {**super().get_config(), "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})


class _Carrier(keras.Layer):
    """Stands in for a layer with a memory. It finds its `(batch, size)` state in `slot`, and puts the new there."""

    def __init__(self, layer: keras.Layer, size: int) -> None:
        super().__init__()
        self.layer = layer
        self.size = size
        self.slot = threading.local()
        self.built = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)


class _RecurrentCarrier(_Carrier):
    """Carries the state of a recurrent layer, through a twin that shares its cell and returns its state."""

    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return isinstance(layer, keras.layers.RNN) and layer.return_sequences and not layer.return_state

    def __init__(self, layer: keras.layers.RNN) -> None:
        sizes = keras.tree.flatten(layer.state_size)
        super().__init__(layer, sum(sizes))
        self._ends = np.cumsum(sizes).tolist()
        twin = type(layer).from_config({**layer.get_config(), "return_state": True})
        twin.cell = layer.cell
        self._twin = Untracked({"layer": twin})

    def call(self, x: Tensor) -> Tensor:
        state = ops.cast(self.slot.state, self.layer.compute_dtype)
        initial = [state[:, start:end] for start, end in zip([0, *self._ends], self._ends, strict=False)]
        outputs, *final = self._twin.value["layer"](x, initial_state=initial)
        self.slot.state = ops.concatenate(final, axis=1)
        return outputs


class _ConvolutionCarrier(_Carrier):
    """Carries the latest inputs of a causal convolution. They start as zeros, as the causal padding does."""

    @staticmethod
    def suits(layer: keras.Layer) -> bool:
        return isinstance(layer, keras.layers.Conv1D) and layer.padding == "causal" and layer.kernel_size[0] > 1

    def __init__(self, layer: keras.layers.Conv1D) -> None:
        reach = (layer.kernel_size[0] - 1) * layer.dilation_rate[0]
        channels = layer.kernel.shape[1] * layer.groups
        super().__init__(layer, reach * channels)
        self._shape = -1, reach, channels

    def call(self, x: Tensor) -> Tensor:
        reach = self._shape[1]
        earlier = ops.reshape(ops.cast(self.slot.state, x.dtype), self._shape)
        x = ops.concatenate([earlier, x], axis=1)
        self.slot.state = ops.reshape(x[:, -reach:], (-1, self.size))
        return self.layer(x)[:, reach:]
