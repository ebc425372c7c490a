"""AutoFM with a deep network beside it."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.fields import FieldSizes
from keras_seq._core.types import Tensor
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._cross import Cross
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.interactions import Interactions
from keras_seq.models._base.stacks import build_in_turn, checked_units
from keras_seq.models.auto_fm import AutoFM


@keras.saving.register_keras_serializable("keras_seq")
class AutoDeepFM(AutoFM):
    """`AutoFM`, plus a multilayer perceptron over the same field vectors. With `gated=False` it is DeepFM.

        logit = AutoFM's logit + MLP(concat_i v[x_i])

    Args:
        field_sizes, embedding_dim, order, interactions, search, gated, l2, smoothness, logits: As in `AutoFM`.
        hidden_units: Widths of the hidden layers, each followed by normalisation, ReLU and dropout.
        dropout: Rate of that dropout.
        normalization: `"batch"`, `"layer"` or None.
        cross_layers: How many cross layers of DCN V2 (Wang et al., WWW 2021) come before the hidden ones.

    Example:

    >>> model = AutoDeepFM({"site": 20, "hour": 24, "device": 3}, interactions=[("site", "hour")], search=False)
    >>> tuple(model(ops.zeros((5, 3), "int32")).shape)
    (5, 1)
    """

    _HAS_NETWORK = True

    hidden_units = Argument[list[int]]()
    dropout = Argument[float]()
    normalization = Argument[str | None]()
    cross_layers = Argument[int]()

    def __init__(
        self,
        field_sizes: FieldSizes,
        embedding_dim: int = 8,
        order: int = 2,
        interactions: Interactions | None = None,
        search: bool = True,
        gated: bool = True,
        l2: float = 0.0,
        hidden_units: int | Sequence[int] = (64, 64),
        dropout: float = 0.0,
        normalization: str | None = "batch",
        *,
        smoothness: float = 0.0,
        logits: bool = False,
        cross_layers: int = 0,
        **kwargs: Any,
    ) -> None:
        network_arguments = {
            "hidden_units": checked_units(hidden_units, "hidden_units"),
            "dropout": checks.number("dropout", dropout, 0, 1),
            "normalization": checks.choice("normalization", normalization, ["batch", "layer", None]),
            "cross_layers": checks.integer("cross_layers", cross_layers, 0),
        }
        kwargs.update(smoothness=smoothness, logits=logits)
        super().__init__(field_sizes, embedding_dim, order, interactions, search, gated, l2, **kwargs)
        self._arguments.value.update(network_arguments)
        self._network = self._new_network()
        build_in_turn(self._network, (None, len(field_sizes) * embedding_dim))
        self._finish()

    def _new_network(self) -> list[keras.Layer]:
        """The layers from the concatenated field vectors to one logit."""
        policy = self.dtype_policy
        layers: list[keras.Layer] = []
        if self.cross_layers:
            layers.append(Cross(self.cross_layers, name="cross", dtype=policy))
        for number, units in enumerate(self.hidden_units):
            layers += self._new_hidden_block(number, units)
        # Starting from zero, the network adds only what the simpler terms have not learned first.
        layers.append(
            keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="deep_logit", dtype=policy)
        )
        return layers

    def _new_hidden_block(self, number: int, units: int) -> list[keras.Layer]:
        """A dense layer, with the normalisation, the ReLU and the dropout that follow it."""
        policy = self.dtype_policy
        use_bias = self.normalization != "batch"  # Batch normalisation would subtract it again.
        layers = [keras.layers.Dense(units, use_bias=use_bias, name=f"dense{number}", dtype=policy)]
        if self.normalization == "batch":
            layers.append(BatchNorm(f"norm{number}"))
        elif self.normalization == "layer":
            layers.append(keras.layers.LayerNormalization(name=f"norm{number}", dtype=policy))
        layers.append(keras.layers.Activation("relu", name=f"relu{number}", dtype=policy))
        if self.dropout:
            layers.append(keras.layers.Dropout(self.dropout, name=f"dropout{number}", dtype=policy))
        return layers

    def _extra_logits(self, vectors: dict[str, Tensor], training: bool) -> list[Tensor]:
        _, num_fields, embedding_dim = vectors["pair"].shape
        x = ops.reshape(vectors["pair"], (-1, num_fields * embedding_dim))
        for layer in self._network:
            x = layer(x, training=training)
        return [x]
