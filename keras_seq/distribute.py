"""Training on several machines, with the TensorFlow backend."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_seq._backend.multi_worker import MultiWorkerStrategy

__all__ = ["MultiWorkerStrategy"]


def __getattr__(name: str) -> type:
    # Imported on first use, so that the package imports without TensorFlow.
    if name == "MultiWorkerStrategy":
        from keras_seq._backend.multi_worker import MultiWorkerStrategy

        return MultiWorkerStrategy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
