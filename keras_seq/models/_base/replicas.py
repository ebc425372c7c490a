"""The loss of a batch that several replicas share."""

from keras import ops

from keras_seq._backend import cluster
from keras_seq._core.types import Tensor


def weighted_by_share(loss: Tensor, examples: Tensor, weights: Tensor | None) -> Tensor:
    """Keras gives every replica the same weight in the gradient, although their shares of a batch may differ.

    Args:
        examples: This replica's share of the examples, by which Keras weighs the replicas in the logs.
        weights: The sample weights, if the loss is their weighted mean.
    """
    if cluster.replicas() == 1:
        return loss
    share = examples if weights is None else cluster.share_of_total(ops.sum(weights))
    trained, logged = loss * share * cluster.replicas(), loss * ops.divide_no_nan(share, examples)
    return trained + ops.stop_gradient(logged - trained)
