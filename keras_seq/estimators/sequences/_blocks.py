"""Several LSTMs as the blocks of one wide `DelayedLSTM`, which runs them in one loop."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import linalg

from keras_seq._core.types import Tensor
from keras_seq.models import DelayedLSTM

# Keras orders an LSTM's four gates as input, forget, cell and output.
_GATES = 4
_INPUT_GATE = 0
_FORGET_GATE = 1
# The share of the units that start with a long memory.
_SLOW_SHARE = 0.25


class Block(NamedTuple):
    """The weights of one LSTM and its head. Those of the LSTM have an axis for the four gates before the units."""

    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray
    head: np.ndarray
    head_bias: np.ndarray


def random_block(inputs: int, units: int, outputs: int, memory: int | None, rng: np.random.Generator) -> Block:
    """Returns the initial weights of one LSTM and its head.

    Its forget gates start with time scales of up to `memory` (Tallec and Ollivier, ICLR 2018). With None it starts as
    Keras's layers do, which carries over better from a short, clean recording to new ones.
    """
    orthogonal, _ = linalg.qr(rng.normal(size=(_GATES * units, units)), mode="economic")
    recurrent = orthogonal.T.reshape(units, _GATES, units)

    time_scales = rng.uniform(1, max(2, memory or 0), units)
    is_slow = rng.random(units) < _SLOW_SHARE
    bias = np.zeros((_GATES, units))
    bias[_FORGET_GATE] = np.maximum(1, np.log(time_scales) * is_slow)
    bias[_INPUT_GATE] = 1 - bias[_FORGET_GATE]

    head_gain = 1 if memory else 6
    head = rng.uniform(-1, 1, (units, outputs)) * np.sqrt(head_gain / (units + outputs))
    glorot_limit = np.sqrt(6 / (inputs + _GATES * units))
    kernel = rng.uniform(-glorot_limit, glorot_limit, (inputs, _GATES, units))
    return Block(kernel, recurrent, bias, head, np.zeros(outputs))


def block_of(model: DelayedLSTM) -> Block:
    """Returns a model's weights as a block."""
    lstm = [weight.reshape(*weight.shape[:-1], _GATES, -1) for weight in model.get_layer("lstm0").get_weights()]
    return Block(*lstm, *model.get_layer("outputs").get_weights())


def side_by_side(blocks: Sequence[Block]) -> Block:
    """Returns one block that runs them all, and gives their outputs one after another."""
    by_gate = [linalg.block_diag(*(block.recurrent[:, gate] for block in blocks)) for gate in range(_GATES)]
    return Block(
        kernel=np.concatenate([block.kernel for block in blocks], axis=-1),
        recurrent=np.stack(by_gate, axis=1),
        bias=np.concatenate([block.bias for block in blocks], axis=-1),
        head=linalg.block_diag(*(block.head for block in blocks)),
        head_bias=np.concatenate([block.head_bias for block in blocks], axis=-1),
    )


def summed(block: Block, factors: Sequence[float]) -> Block:
    """Takes blocks side by side, and returns one that gives the sum of their outputs times `factors`."""
    head = block.head.reshape(len(block.head), len(factors), -1)
    head_bias = block.head_bias.reshape(len(factors), -1)
    return block._replace(head=np.einsum("ubo,b->uo", head, factors), head_bias=np.dot(factors, head_bias))


def set_block(model: DelayedLSTM, block: Block) -> None:
    """Sets a model's weights from a block."""
    lstm = [weight.reshape(*weight.shape[:-2], -1) for weight in (block.kernel, block.recurrent, block.bias)]
    model.get_layer("lstm0").set_weights(lstm)
    model.get_layer("outputs").set_weights([block.head, block.head_bias])


class _Masked(keras.constraints.Constraint):
    """Keeps the weights at 0 where the mask is 0."""

    def __init__(self, mask: np.ndarray) -> None:
        self._mask = mask

    def __call__(self, weights: Tensor) -> Tensor:
        return weights * ops.cast(self._mask, weights.dtype)


def keep_apart(model: DelayedLSTM) -> None:
    """Keeps training from joining the blocks that have just been set: a weight between two of them stays 0."""
    for weight in model.get_layer("lstm0").cell.recurrent_kernel, model.get_layer("outputs").kernel:
        weight.constraint = _Masked((ops.convert_to_numpy(weight) != 0).astype("float32"))
