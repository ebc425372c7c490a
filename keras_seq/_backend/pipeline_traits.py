"""Finds what a `tf.data` pipeline does besides yielding its examples: whether it shuffles, caches or runs Python.

TensorFlow tells none of it. It is read from the private class names of the stages, and from the ops in their functions.
"""

import dataclasses

from keras_seq._backend import pipelines, tracing
from keras_seq._core.types import Dataset

# Stages that make iterators over their input as they go, each of which draws from the input's shuffle.
_REOPENING_STAGES = {"RepeatDataset", "ConcatenateDataset", "DirectedInterleaveDataset"}
_STATE_CHANGING_OPS = {"AssignVariableOp", "RngReadAndSkip"}
_GENERATOR_OP = "GeneratorDataset"


@dataclasses.dataclass(frozen=True)
class PipelineTraits:
    """What the stages of a pipeline do, leaving out those inside our loaders."""

    shuffles: bool
    #: A later stage starts a shuffle again and again within one pass.
    reopens_shuffle: bool
    caches: bool
    #: A function of a stage draws random numbers, changes a variable, shuffles or reads a generator.
    has_stateful_function: bool
    #: A function that draws random numbers or changes a variable runs in several threads.
    has_parallel_stateful_function: bool
    runs_python: bool
    #: A stage has been allowed to yield its elements in the order in which they happen to be ready.
    may_reorder: bool


def traits_of(data: Dataset) -> PipelineTraits:
    """Inspects a pipeline without reading it."""
    kinds = pipelines.kinds(data)
    ops_by_stage = [_ops_of(stage) for stage in pipelines.user_stages(data)]
    all_ops = set().union(*ops_by_stage)
    shuffle_places = [place for place, kind in enumerate(kinds) if "Shuffle" in kind or "Random" in kind]
    # The last stage is listed first.
    kinds_after_shuffle = kinds[: max(shuffle_places, default=0)]
    stateful_kinds = [kind for kind, ops in zip(kinds, ops_by_stage, strict=True) if _changes_state(ops)]
    reads_generator = _GENERATOR_OP in all_ops
    shuffles_inside_function = any("Shuffle" in op for op in all_ops)
    return PipelineTraits(
        shuffles=bool(shuffle_places),
        reopens_shuffle=any(kind in _REOPENING_STAGES for kind in kinds_after_shuffle),
        caches="CacheDataset" in kinds,
        has_stateful_function=bool(stateful_kinds) or shuffles_inside_function or reads_generator,
        has_parallel_stateful_function=any(kind.startswith("Parallel") for kind in stateful_kinds),
        runs_python=reads_generator or any("PyFunc" in op for op in all_ops),
        may_reorder=_may_reorder(data),
    )


def _ops_of(stage: Dataset) -> set[str]:
    """The types of the ops in the functions of one stage."""
    ops: set[str] = set()
    for wrapper in stage._functions():
        ops |= tracing.op_types(wrapper.function.graph)
    return ops


def _changes_state(ops: set[str]) -> bool:
    return tracing.draws_at_random(ops) or bool(ops & _STATE_CHANGING_OPS)


def _may_reorder(data: Dataset) -> bool:
    has_unordered_stage = any(getattr(stage, "_deterministic", None) == "false" for stage in pipelines.stages(data))
    return has_unordered_stage or data.options().deterministic is False
