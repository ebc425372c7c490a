"""Frame-by-frame regression or classification by linear filters with small networks between them."""

from typing import Any

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.types import Config, Tensor
from keras_seq.layers import LinearRecurrence
from keras_seq.layers._signal.standardize import Standardize
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.frame_network import FrameNetwork, checked_sizes
from keras_seq.models._base.stacks import build_in_turn
from keras_seq.models._base.steps import Step
from keras_seq.models._state_space_step import Stage, StateSpaceStep
from keras_seq.optimizers import SOAP


@keras.saving.register_keras_serializable("keras_seq")
class StateSpace(FrameNetwork):
    """Learned linear filters, each followed by a small tanh network. Output `t` may see input up to `t + delay`.

    It suits physical systems that are mostly linear, and those with a very long memory, such as an integrator. Each
    stage is a `LinearRecurrence` and then `x + dense(tanh(dense(x)))`. The filters start at rest.

    Look-ahead, padding, gaps, missing targets and standardisation are as in `DelayedLSTM`.

    Args:
        input_dim, output_dim: Features of an input frame and of a target frame.
        units: Width of each tanh network.
        delay: Frames of look-ahead.
        channels: Signals that one stage passes to the next. With many outputs or classes, raise it.
        poles: Complex poles of each filter.
        depth: Number of stages.
        memory: The longest time constant that the poles start with, in frames. Set it to about the system's memory.
        num_classes: In place of `output_dim`, for a label on each frame: the whole numbers below this, of the shape
            `(batch, time)` or `(batch, time, 1)`. The outputs are then the classes' probabilities.

    Shapes:
        `(batch, time, input_dim)` to `(batch, time, output_dim)`.

    Example:

    >>> model = StateSpace(3, 2, delay=5)
    >>> stream = model.stream()
    >>> stream.push([[0.0, 0.0, 0.0]] * 8).shape, stream.flush().shape
    ((3, 2), (5, 2))

    Reference:
        Forgione and Piga, "dynoNet: a neural network architecture for learning dynamical systems", 2021.
    """

    units = Argument[int]()
    channels = Argument[int]()
    poles = Argument[int]()
    depth = Argument[int]()
    memory = Argument[float]()

    def __init__(
        self,
        input_dim: int,
        output_dim: int | None = None,
        units: int = 16,
        delay: int = 0,
        *,
        channels: int = 4,
        poles: int = 16,
        depth: int = 2,
        memory: float = 100.0,
        num_classes: int | None = None,
        **kwargs: Any,
    ) -> None:
        arguments: Config = {
            **checked_sizes(input_dim, output_dim, num_classes),
            "units": checks.integer("units", units),
            "delay": checks.integer("delay", delay, 0),
            "channels": checks.integer("channels", channels),
            "poles": checks.integer("poles", poles),
            "depth": checks.integer("depth", depth),
            "memory": checks.number("memory", memory, 1),
        }
        super().__init__(arguments, **kwargs)
        self._input_scaling = Standardize(input_dim, name="standardize_inputs")
        self._stages = [self._new_stage(i) for i in range(self.depth)]
        self._head = keras.layers.Dense(self.output_dim, name="outputs", dtype=keras.config.floatx())
        build_in_turn([*keras.tree.flatten(self._stages), self._head], (None, None, self.input_dim))
        self._target_scaling = Standardize(self.output_dim, name="standardize_targets")
        self._finish()

    def _new_stage(self, number: int) -> Stage:
        policy = self.dtype_policy
        recurrence = LinearRecurrence(
            self.channels, self.poles, self.memory, return_state=True, name=f"filter{number}", dtype=policy
        )
        # Without offsets, the network would start as an odd function, and be slow to learn a diode or a square.
        offsets = keras.initializers.RandomUniform(-1, 1)
        hidden = keras.layers.Dense(self.units, bias_initializer=offsets, name=f"hidden{number}", dtype=policy)
        # The model starts out nearly linear.
        small = keras.initializers.VarianceScaling(0.01)
        mixing = keras.layers.Dense(self.channels, kernel_initializer=small, name=f"mixing{number}", dtype=policy)
        return recurrence, hidden, mixing

    def compile(
        self, optimizer: keras.Optimizer | str | None = None, loss: keras.Loss | str | None = None, **kwargs: Any
    ) -> None:
        """Defaults: squared error of standardised targets, `rmse`, and `SOAP` at 0.005.

        The gradient's norm is clipped at 10. A loss that you pass sees the targets' units. With `num_classes` the
        defaults are cross-entropy and `accuracy`.
        """
        if optimizer is None:
            optimizer = SOAP(5e-3, global_clipnorm=10.0)
        super().compile(optimizer, loss, **kwargs)

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor]:
        """The state is every filter's, side by side."""
        states = [None] * self.depth
        if state is not None:
            states = ops.split(state, self.depth, axis=1)
        new_states = []
        for (recurrence, hidden, mixing), old_state in zip(self._stages, states, strict=True):
            x, new_state = recurrence(x, initial_state=old_state)
            x = x + mixing(ops.tanh(hidden(x)))
            new_states.append(new_state)
        joined_state = ops.concatenate(new_states, axis=1)
        return self._head(x), ops.cast(joined_state, "float32")

    def state_size(self) -> int:
        return sum(recurrence.state_size for recurrence, _, _ in self._stages)

    def numpy_step(self) -> Step:
        return StateSpaceStep(self._stages, self._head)
