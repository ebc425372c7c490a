"""The strategy behind `keras_seq.distribute`, apart from it because defining it imports TensorFlow."""

import tensorflow as tf

from keras_seq._core.types import Nest, Tensor


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """`MultiWorkerMirroredStrategy`, mended so that `fit` works under it, for any Keras model.

    Create it first thing in the program, with `TF_CONFIG` set, and build and compile the model in its `scope()`.
    Without `TF_CONFIG` it trains in one process.
    """

    def reduce(self, reduce_op: str | tf.distribute.ReduceOp, value: Nest, axis: int | None = None) -> Nest:
        """Reduces `value` over the replicas.

        Keras 3.16 asks to reduce a whole nest at once, and a scalar along axis 0. The stock method refuses both.
        """
        stock_reduce = super().reduce

        def reduce_leaf(leaf: Tensor) -> Tensor:
            local = tf.convert_to_tensor(self.experimental_local_results(leaf)[0])
            is_scalar = local.shape.rank == 0
            return stock_reduce(reduce_op, leaf, None if is_scalar else axis)

        return tf.nest.map_structure(reduce_leaf, value)
