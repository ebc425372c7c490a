"""The loss of a batch that several replicas share."""

from keras import ops

from keras_seq._backend import cluster
from keras_seq._core.types import Tensor


def weighted_by_share(loss: Tensor, examples: Tensor, weights: Tensor | None) -> Tensor:
    """Weighs a replica's loss by its share of the batch. Keras would give all replicas the same weight in the gradient.

    Args:
        loss: The loss on this replica's examples.
        examples: This replica's share of the examples, by which Keras weighs the replicas in the logs.
        weights: The sample weights, if the loss is their weighted mean.
    """
    if cluster.replicas() == 1:
        return loss
    share = examples if weights is None else cluster.share_of_total(ops.sum(weights))
    for_gradient = loss * share * cluster.replicas()
    for_logs = loss * ops.divide_no_nan(share, examples)
    # This has the value of `for_logs`, and the gradient of `for_gradient`.
    return for_gradient + ops.stop_gradient(for_logs - for_gradient)
