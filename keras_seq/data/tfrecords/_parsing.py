"""Runs TensorFlow's parsers on a batch of `Example` or `SequenceExample` records."""

from keras_seq._backend.tensorflow import tf
from keras_seq._core.types import Tensor


class BatchParser:
    """Parses plain features and feature lists together. A `SequenceExample`'s context is stored like an `Example`."""

    def __init__(self) -> None:
        self._plain_specs: dict[str, object] = {}
        self._sequence_specs: dict[str, object] = {}

    def add(self, name: str, spec: object, is_sequence: bool) -> None:
        """Asks for a feature. `spec` is a `tf.io.RaggedFeature` or a `tf.io.FixedLenFeature`."""
        if is_sequence:
            self._sequence_specs[name] = spec
        else:
            self._plain_specs[name] = spec

    def parse(self, serialized: Tensor) -> dict[str, Tensor]:
        parsed = {}
        if self._plain_specs:
            parsed.update(tf.io.parse_example(serialized, self._plain_specs))
        if self._sequence_specs:
            _, sequences, _ = tf.io.parse_sequence_example(serialized, None, self._sequence_specs)
            parsed.update(sequences)
        return parsed
