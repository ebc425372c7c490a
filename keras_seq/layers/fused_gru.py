"""A drop-in GRU that is fast on CPUs."""

import keras

from keras_seq._backend import fast_path
from keras_seq._core.types import Config, Tensor
from keras_seq.layers._kernels import recurrence


@keras.saving.register_keras_serializable("keras_seq")
class FusedGRU(keras.layers.GRU):
    """`keras.layers.GRU`, with the same arguments, weights and results, and much faster on a CPU.

    It runs in the native kernel wherever `FusedLSTM` does, unless `reset_after=False`. Elsewhere it is the stock layer.

    Example:

    >>> FusedGRU(8)(keras.ops.ones((4, 10, 3))).shape == (4, 8)
    True
    """

    def inner_loop(self, sequences: Tensor, initial_state: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        path = fast_path.choose(self.compute_dtype, sequences, training)
        if path is fast_path.Path.PORTABLE:
            return recurrence.portable(self, sequences, initial_state, mask, training)
        if path is fast_path.Path.NATIVE and self.reset_after and recurrence.is_fusable(self, training):
            return recurrence.native(self, sequences, initial_state, mask, training)
        return super().inner_loop(sequences, initial_state, mask, training)

    def get_config(self) -> Config:
        return {**super().get_config(), "use_cudnn": self.use_cudnn}
