"""What code needs to know under a `tf.distribute` strategy. Without one, everything here is trivial."""

from typing import Any, TypeAlias

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor

#: A `tf.distribute.cluster_resolver.ClusterResolver`.
_ClusterResolver: TypeAlias = Any


def replicas(model: keras.Model | None = None) -> int:
    """How many replicas run each step of `model`, or of the step being traced."""
    if not is_backend():
        return 1
    if model is None:
        return tf.distribute.get_strategy().num_replicas_in_sync
    return model.distribute_strategy.num_replicas_in_sync


def sum_over_replicas(value: Tensor) -> Tensor:
    """Inside a step, the differentiable sum of `value` over all replicas."""
    if replicas() == 1:
        return value
    context = tf.distribute.get_replica_context()
    if context is None:
        return value
    return context.all_reduce("SUM", value)


def share_of_total(amount: Tensor) -> Tensor:
    """Inside a step, this replica's share of the sum of `amount` over all replicas."""
    if replicas() == 1:
        return 1.0
    amount = keras.ops.cast(amount, keras.config.floatx())
    return keras.ops.divide_no_nan(amount, sum_over_replicas(amount))


def is_chief(model: keras.Model) -> bool:
    """Whether this process is the one that writes and prints."""
    resolver = _cluster_resolver(model)
    if resolver is None:
        return True
    leading_job = "chief" if "chief" in resolver.cluster_spec().jobs else "worker"
    return resolver.task_type == leading_job and resolver.task_id == 0


class Vote:
    """Lets workers agree on what clocks and signals tell each of them. All must call it at the same step."""

    def __init__(self, model: keras.Model) -> None:
        self._strategy = None
        if _cluster_resolver(model) is not None:
            self._strategy = model.distribute_strategy

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any worker raised it."""
        if self._strategy is None:
            return list(flags)
        votes = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant(flags, tf.int32))
        counts = self._strategy.reduce("SUM", votes, axis=None)
        return [bool(count) for count in counts.numpy()]


def _cluster_resolver(model: keras.Model) -> _ClusterResolver | None:
    """The description of the cluster, or None if `model` is trained by one process."""
    if replicas(model) == 1:
        return None
    resolver = model.distribute_strategy.cluster_resolver
    if resolver is None or not resolver.cluster_spec().jobs:
        return None
    return resolver
