"""Several LSTMs as the blocks of one wide `DelayedLSTM`, which runs them in one loop."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import linalg

from keras_seq._core.types import Tensor
from keras_seq.models import DelayedLSTM


class Block(NamedTuple):
    """The weights of one LSTM and its head. Those of the LSTM have an axis for the four gates before the units."""

    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray
    head: np.ndarray
    head_bias: np.ndarray


def random_block(inputs: int, units: int, outputs: int, memory: int | None, rng: np.random.Generator) -> Block:
    """Its forget gates start with time scales of up to `memory` (Tallec and Ollivier, ICLR 2018).

    With None it starts as Keras's layers do, which carries over better from a short, clean recording to new ones.
    """
    limit = np.sqrt(6 / (inputs + 4 * units))
    recurrent = linalg.qr(rng.normal(size=(4 * units, units)), mode="economic")[0].T
    bias = np.zeros((4, units))
    bias[1] = np.maximum(1, np.log(rng.uniform(1, max(2, memory or 0), units)) * (rng.random(units) < 0.25))
    bias[0] = 1 - bias[1]
    head = rng.uniform(-1, 1, (units, outputs)) * np.sqrt((1 if memory else 6) / (units + outputs))
    return Block(
        rng.uniform(-limit, limit, (inputs, 4, units)),
        recurrent.reshape(units, 4, units),
        bias,
        head,
        np.zeros(outputs),
    )


def block_of(model: DelayedLSTM) -> Block:
    lstm = [weight.reshape(*weight.shape[:-1], 4, -1) for weight in model.get_layer("lstm0").get_weights()]
    return Block(*lstm, *model.get_layer("outputs").get_weights())


def side_by_side(blocks: Sequence[Block]) -> Block:
    """One block that runs them all, and gives their outputs one after another."""
    recurrent = np.stack(
        [linalg.block_diag(*(each.recurrent[:, gate] for each in blocks)) for gate in range(4)], axis=1
    )
    kernel, bias, head_bias = (np.concatenate([each[i] for each in blocks], axis=-1) for i in (0, 2, 4))
    return Block(kernel, recurrent, bias, linalg.block_diag(*(each.head for each in blocks)), head_bias)


def summed(block: Block, factors: Sequence[float]) -> Block:
    """From blocks side by side, one that gives the sum of their outputs times `factors`."""
    head, head_bias = (np.reshape(each, (*each.shape[:-1], len(factors), -1)) for each in (block.head, block.head_bias))
    return block._replace(head=np.einsum("ubo,b->uo", head, factors), head_bias=np.dot(factors, head_bias))


def set_block(model: DelayedLSTM, block: Block) -> None:
    model.get_layer("lstm0").set_weights([weight.reshape(*weight.shape[:-2], -1) for weight in block[:3]])
    model.get_layer("outputs").set_weights(list(block[3:]))


class _Masked(keras.constraints.Constraint):
    def __init__(self, mask: np.ndarray) -> None:
        self._mask = mask

    def __call__(self, weights: Tensor) -> Tensor:
        return weights * ops.cast(self._mask, weights.dtype)


def keep_apart(model: DelayedLSTM) -> None:
    """Keeps training from joining the blocks that have just been set: a weight between two of them stays 0."""
    for weight in model.get_layer("lstm0").cell.recurrent_kernel, model.get_layer("outputs").kernel:
        weight.constraint = _Masked((ops.convert_to_numpy(weight) != 0).astype("float32"))
