"""AutoFM with a deep network beside it."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_seq._core import checks
from keras_seq._core.fields import FieldSizes
from keras_seq._core.types import Config, Tensor
from keras_seq.layers._batch_norm import BatchNorm
from keras_seq.layers._cross import Cross
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.clicks import Interactions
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

    hidden_units, dropout, normalization = Argument[list[int]](), Argument[float](), Argument[str | None]()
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
        widths = checked_units(hidden_units, "hidden_units")
        dropout = checks.number("dropout", dropout, 0, 1)
        checks.choice("normalization", normalization, ["batch", "layer", None])
        depth = checks.integer("cross_layers", cross_layers, 0)
        kwargs.update(smoothness=smoothness, logits=logits)
        super().__init__(field_sizes, embedding_dim, order, interactions, search, gated, l2, **kwargs)
        self._arguments.value.update(
            hidden_units=widths, dropout=dropout, normalization=normalization, cross_layers=depth
        )
        policy = self.dtype_policy
        layers: list[keras.Layer] = [Cross(depth, name="cross", dtype=policy)] if depth else []
        for i, width in enumerate(widths):
            layers.append(keras.layers.Dense(width, use_bias=normalization != "batch", name=f"dense{i}", dtype=policy))
            if normalization == "batch":
                layers.append(BatchNorm(f"norm{i}"))
            elif normalization == "layer":
                layers.append(keras.layers.LayerNormalization(name=f"norm{i}", dtype=policy))
            layers.append(keras.layers.Activation("relu", name=f"relu{i}", dtype=policy))
            if dropout:
                layers.append(keras.layers.Dropout(dropout, name=f"dropout{i}", dtype=policy))
        # Starting from zero, the network adds only what the simpler terms have not learned first.
        last = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="deep_logit", dtype=policy)
        self._network = [*layers, last]
        build_in_turn(self._network, (None, len(field_sizes) * embedding_dim))
        self._finish()

    def _extra_logits(self, vectors: Config, training: bool) -> list[Tensor]:
        x = vectors["pair"]
        x = ops.reshape(x, (-1, x.shape[1] * x.shape[2]))
        for layer in self._network:
            x = layer(x, training=training)
        return [x]
