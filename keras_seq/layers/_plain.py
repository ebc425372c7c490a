"""A switch that keeps our layers to ordinary ops."""

import contextlib
import contextvars
from collections.abc import Iterator

wanted = contextvars.ContextVar("plain_ops", default=False)


@contextlib.contextmanager
def plain_ops() -> Iterator[None]:
    """Makes our layers use neither XLA nor cuDNN, so that an exported graph runs on any build of TensorFlow."""
    token = wanted.set(True)
    try:
        yield
    finally:
        wanted.reset(token)
