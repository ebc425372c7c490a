"""What code needs to know under a `tf.distribute` strategy. Without one, everything here is trivial."""

from typing import Any

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor


def replicas(model: keras.Model | None = None) -> int:
    """How many replicas run each step of `model`, or of the step being traced."""
    if not is_backend():
        return 1
    return (tf.distribute.get_strategy() if model is None else model.distribute_strategy).num_replicas_in_sync


def sum_over_replicas(value: Tensor) -> Tensor:
    """Inside a step, the differentiable sum of `value` over all replicas."""
    if replicas() == 1:
        return value
    context = tf.distribute.get_replica_context()
    return value if context is None else context.all_reduce("SUM", value)


def share_of_total(amount: Tensor) -> Tensor:
    """Inside a step, this replica's share of the sum of `amount` over all replicas."""
    if replicas() == 1:
        return 1.0
    amount = keras.ops.cast(amount, keras.config.floatx())
    return keras.ops.divide_no_nan(amount, sum_over_replicas(amount))


def _resolver(model: keras.Model) -> Any:
    """The description of the cluster, if `model` is trained by several processes."""
    resolver = model.distribute_strategy.cluster_resolver if replicas(model) > 1 else None
    return resolver if resolver is not None and resolver.cluster_spec().jobs else None


def is_chief(model: keras.Model) -> bool:
    """Whether this process is the one that writes and prints."""
    resolver = _resolver(model)
    if resolver is None:
        return True
    leader = "chief" if "chief" in resolver.cluster_spec().jobs else "worker"
    return (resolver.task_type, resolver.task_id) == (leader, 0)


class Vote:
    """Lets workers agree on what clocks and signals tell each of them. All must call it at the same step."""

    def __init__(self, model: keras.Model) -> None:
        self._strategy = None if _resolver(model) is None else model.distribute_strategy

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any worker raised it."""
        if self._strategy is None:
            return list(flags)
        votes = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant(flags, tf.int32))
        return [bool(count) for count in self._strategy.reduce("SUM", votes, axis=None).numpy()]
