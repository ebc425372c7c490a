"""A learned linear filter whose memory can be as long as the recording."""

import math
from typing import Any

import keras
from keras import ops

from keras_seq._backend.precision import matmul
from keras_seq._core import checks
from keras_seq._core.types import Config, Nest, Shape, Tensor
from keras_seq.layers._kernels import block_filter

# Keeps a decay or an angle, and the gradients, finite and above 0 in float32.
_LOG_RANGE = (-30.0, 5.0)
# A pole's first angle is between these multiples of its decay: from nearly a moving average to a mild resonance.
_FIRST_ANGLES = (0.3, 3.0)


@keras.saving.register_keras_serializable("keras_seq")
class LinearRecurrence(keras.Layer):
    """A causal linear filter with learned complex poles, which is stable whatever its weights.

        pole = exp(-exp(log_decay) + i * exp(log_angle))
        h[t] = pole * h[t - 1] + sqrt(1 - |pole|**2) * (x[t] @ input_kernel)
        y[t] = [real(h[t]), imag(h[t])] @ output_kernel + x[t] @ skip_kernel

    The columns of `input_kernel` are the real parts followed by the imaginary parts. Frames are computed in blocks, so
    a whole recording can be one training example. The layer holds a matrix of `1024 * features * units` numbers while
    it runs, which suits up to about a hundred features and units.

    An input that is NaN or masked counts as zero, and the state goes on decaying through it. Under mixed precision
    only the outputs are rounded to 16 bits.

    Args:
        units: Features of an output frame.
        poles: Complex poles. Each stands for a conjugate pair, so the filter's order is twice this.
        memory: The poles start with time constants from 1 frame to this many. Training may take them further.
        return_state: Whether to return the last state too, of the shape `(batch, state_size)`. Pass it to the next
            call as `initial_state` to carry on. Zeros are the state at rest.

    Shapes:
        `(batch, time, features)` to `(batch, time, units)`.

    Example:

    >>> layer = LinearRecurrence(2, poles=4, return_state=True)
    >>> outputs, state = layer(ops.ones((1, 100, 3)))
    >>> outputs, state = layer(ops.ones((1, 7, 3)), initial_state=state)
    >>> tuple(outputs.shape)
    (1, 7, 2)

    Reference:
        Orvieto et al., "Resurrecting Recurrent Neural Networks for Long Sequences", ICML 2023.
    """

    def __init__(
        self, units: int, poles: int = 16, memory: float = 100.0, *, return_state: bool = False, **kwargs: Any
    ) -> None:
        # The state must not be rounded to 16 bits between calls.
        super().__init__(**{**kwargs, "autocast": False})
        self.units = checks.integer("units", units)
        self.poles = checks.integer("poles", poles)
        self.memory = checks.number("memory", memory, 1)
        self.return_state = return_state
        self.supports_masking = True
        self.input_spec = keras.InputSpec(ndim=3)

    @property
    def state_size(self) -> int:
        """The real and the imaginary parts of `h`, and then the rounding error of each."""
        return 4 * self.poles

    def build(self, x_shape: Shape) -> None:
        features = x_shape[-1]
        self.log_decay = self._add_weight("log_decay", (self.poles,), self._first_log_decay)
        self.log_angle = self._add_weight("log_angle", (self.poles,), self._first_log_angle)
        self.input_kernel = self._add_weight("input_kernel", (features, 2 * self.poles), "glorot_uniform")
        self.output_kernel = self._add_weight("output_kernel", (2 * self.poles, self.units), "glorot_uniform")
        self.skip_kernel = self._add_weight("skip_kernel", (features, self.units), "glorot_uniform")
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: features})

    def _add_weight(self, name: str, shape: Shape, initializer: object) -> keras.Variable:
        """Adds a weight of at least 32 bits, since 16 cannot tell a slow pole from 1."""
        dtype = "float64" if self.variable_dtype == "float64" else "float32"
        return self.add_weight(shape=shape, initializer=initializer, dtype=dtype, autocast=False, name=name)

    def _first_log_decay(self, shape: Shape, dtype: str) -> Tensor:
        """Spreads the time constants evenly on a log scale, from `memory` frames down to 1."""
        return ops.cast(ops.linspace(-math.log(self.memory), 0.0, self.poles), dtype)

    def _first_log_angle(self, shape: Shape, dtype: str) -> Tensor:
        """Draws each pole's angle as a random multiple of its decay."""
        low, high = map(math.log, _FIRST_ANGLES)
        return self._first_log_decay(shape, dtype) + keras.initializers.RandomUniform(low, high)(shape, dtype)

    def coefficients(self) -> block_filter.Filter:
        """Returns the filter that the weights stand for, with the poles' gains folded into its `input_kernel`."""
        decay = ops.exp(ops.clip(self.log_decay, *_LOG_RANGE))
        angle = ops.exp(ops.clip(self.log_angle, *_LOG_RANGE))
        gain = ops.sqrt(block_filter.one_minus_exp(2 * decay))
        input_kernel = self.input_kernel * ops.concatenate([gain, gain])
        return block_filter.Filter(decay, angle, input_kernel, ops.convert_to_tensor(self.output_kernel))

    def call(self, x: Tensor, initial_state: Tensor | None = None, mask: Tensor | None = None) -> Nest:
        dtype = self.log_decay.dtype
        x = ops.cast(x, dtype)
        is_missing = ops.isnan(x)
        if mask is not None:
            is_missing = ops.logical_or(is_missing, ops.logical_not(mask)[..., None])
        x = ops.where(is_missing, ops.zeros_like(x), x)
        if initial_state is None:
            initial_state = ops.zeros((ops.shape(x)[0], self.state_size), dtype)
        outputs, state = block_filter.run(self.coefficients(), x, ops.cast(initial_state, dtype))
        outputs = outputs + matmul(x, ops.convert_to_tensor(self.skip_kernel))
        outputs = ops.cast(outputs, self.compute_dtype)
        if self.return_state:
            return outputs, state
        return outputs

    def compute_mask(self, x: Tensor, mask: Tensor | None) -> Nest:
        if self.return_state:
            return [mask, None]
        return mask

    def compute_output_shape(self, x_shape: Shape) -> Shape | tuple[Shape, Shape]:
        outputs = (*x_shape[:2], self.units)
        if self.return_state:
            return outputs, (x_shape[0], self.state_size)
        return outputs

    def compute_output_spec(self, x: Tensor, initial_state: Tensor | None = None, mask: Tensor | None = None) -> Nest:
        """Keeps the state at full precision, where Keras's default would give it the compute dtype."""
        outputs = keras.KerasTensor((*x.shape[:2], self.units), self.compute_dtype)
        if self.return_state:
            return outputs, keras.KerasTensor((x.shape[0], self.state_size), self.log_decay.dtype)
        return outputs

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "poles": self.poles,
            "memory": self.memory,
            "return_state": self.return_state,
        }
