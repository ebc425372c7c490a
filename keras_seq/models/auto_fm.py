"""A factorisation machine that finds out which interactions matter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq import _checks, _cluster, _labels
from keras_seq._order import Order
from keras_seq.layers import FieldEmbedding, GatedInteractions
from keras_seq.metrics import PreciseAUC
from keras_seq.models import _fields
from keras_seq.models._recipe import RecipeModel
from keras_seq.optimizers import GRDA, LazyAdam


@keras.saving.register_keras_serializable("keras_seq")
class AutoFM(RecipeModel):
    """Predicts a click from categorical fields, and closes the gates of interactions that do not help.

        logit = b + sum_i w[x_i] + sum_{i<j} gate_ij * BN(<v[x_i], v[x_j]>)
                  + sum_{i<j<k} gate_ijk * BN(sum_d u[x_i]_d u[x_j]_d u[x_k]_d)

    Args:
        field_sizes: A dict from each field's name to its number of ids, such as `FieldEncoder.field_sizes_`, or a
            list. An id outside its field counts as 0.
        embedding_dim: Length of the vectors `v` and `u`.
        order: 2 for all pairs, or 3 for all triples as well, of which there may be 50,000.
        interactions: Instead of all: tuples of two or three field names, or the table from `interactions()`.
        search: Whether `GRDA` trains the gates, which lets them close. If not, one optimizer trains everything.
        gated: If False, this is the plain factorisation machine, and there is no search.
        l2: Penalty on the squares of the rows that an example looks up, logged as `penalty`.

    Shapes:
        `(batch, fields)` ids to `(batch, 1)` probabilities.

    Example:

    >>> search = AutoFM({"site": 20, "hour": 24, "device": 3})
    >>> search.compile()
    >>> history = search.fit(np.random.randint(0, 3, (64, 3)), np.arange(64) % 2, verbose=0)
    >>> len(search.interactions()), len(search.pruned(keep=1 / 3).interactions())
    (3, 1)

    Reference:
        Liu et al., "AutoFIS: Automatic Feature Interaction Selection in Factorization Models", KDD 2020.
    """

    def __init__(
        self,
        field_sizes: Mapping[Any, int] | Sequence[int],
        embedding_dim: int = 8,
        order: int = 2,
        interactions: Iterable[Sequence[Any]] | None = None,
        search: bool = True,
        gated: bool = True,
        l2: float = 0.0,
        **kwargs: Any,
    ) -> None:
        sizes = _fields.named_sizes(field_sizes)
        names = list(sizes)
        chosen = None if interactions is None else _fields.numbered(interactions, names)
        arguments: dict[str, Any] = {
            "field_sizes": sizes,
            "embedding_dim": _checks.integer("embedding_dim", embedding_dim),
            "order": _checks.choice("order", order, [2, 3]),
            "interactions": None if chosen is None else [[names[i] for i in each] for each in chosen],
            "search": bool(_checks.choice("search", search, [True, False]) and gated),
            "gated": bool(_checks.choice("gated", gated, [True, False])),
            "l2": _checks.number("l2", l2),
        }
        super().__init__(arguments, penalised=l2 > 0, **kwargs)
        self._bias = self.add_weight((), "zeros", name="bias", autocast=False)
        self._linear = self._table("linear", 1, embeddings_initializer="zeros")
        tables, terms = {}, {}
        for size, name in ((2, "pair"), (3, "triple")):
            members = None if chosen is None else [each for each in chosen if len(each) == size]
            if members or (chosen is None and size <= min(order, len(names))):
                terms[name] = GatedInteractions(size, members, gated, name=f"{name}s", dtype=self.dtype_policy)
                terms[name].build((None, len(names), embedding_dim))
            if name in terms or (size == 2 and self._reads_pair_vectors()):
                tables[name] = self._table(f"{name}_vectors", embedding_dim)
        self._tables, self._terms = tables, terms
        self.built = True

    def _table(self, name: str, width: int, **options: Any) -> FieldEmbedding:
        sizes, l2 = self._arguments.value["field_sizes"], self._arguments.value["l2"]
        table = FieldEmbedding(sizes, width, l2=l2, name=name, dtype=self.dtype_policy, **options)
        table.build((None, len(sizes)))
        return table

    def _reads_pair_vectors(self) -> bool:
        """Whether `_extra_logits` needs them."""
        return False

    def _extra_logits(self, vectors: dict[str, Any], training: bool) -> list[Any]:
        return []

    def compile(
        self, optimizer: Any = None, loss: Any = "binary_crossentropy", *, gate_optimizer: Any = None, **kwargs: Any
    ) -> None:
        """Defaults: `LazyAdam(0.003)`, `GRDA(0.3, c=0.16, mu=0.5)` for the gates of a search, and `PreciseAUC`.

        In a search the two are joined in a `MultiOptimizer`, under the names "weights" and "gates".
        `optimizer="adam"` is the paper's Adam: 0.001, with epsilon 1e-8.
        """
        searching = self._arguments.value["search"]
        if gate_optimizer is not None and not searching:
            raise ValueError("`gate_optimizer` needs a model with search=True and gated=True.")
        if isinstance(optimizer, str) and optimizer.lower() == "adam":
            optimizer = keras.optimizers.Adam(1e-3, epsilon=1e-8)
        optimizer = LazyAdam(3e-3) if optimizer is None else keras.optimizers.get(optimizer)
        if searching:
            optimizer = _with_gates(optimizer, gate_optimizer)
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["weighted_metrics"] = [PreciseAUC()]
        if keras.backend.backend() == "tensorflow":
            kwargs.setdefault("jit_compile", False)  # XLA over the whole step would slow the sparse updates.
        super().compile(optimizer, loss, **kwargs)

    def call(self, ids: Any, training: bool = False) -> Any:
        self.compute_output_shape(ids.shape)
        vectors = {name: table(ids) for name, table in self._tables.items()}
        logits = [ops.sum(self._linear(ids), axis=1), *self._extra_logits(vectors, training)]
        logits += [term(vectors[name], training=training) for name, term in self._terms.items()]
        return keras.activations.sigmoid(sum(ops.cast(logit, self.variable_dtype) for logit in logits) + self._bias)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        if self._penalty is not None and _cluster.replicas() > 1:
            # Replicas in one process share a layer's list of losses, and overwrite it while one waits for the others.
            for table in (self._linear, *self._tables.values()):
                table(x)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_output_shape(self, input_shape: Any) -> Any:
        fields = len(self._linear.field_sizes)
        if len(input_shape) != 2 or input_shape[1] != fields:
            raise ValueError(f"Ids must have the shape (batch, {fields}). Received: shape {tuple(input_shape)}")
        return input_shape[0], 1

    def interactions(self) -> pd.DataFrame:
        """A table of `fields` (a tuple of names), `gate` and `kept` (the gate is not 0), by falling size of gate."""
        names = list(self._arguments.value["field_sizes"])
        fields = [tuple(names[i] for i in each) for term in self._terms.values() for each in term.interactions]
        gates = [
            ops.convert_to_numpy(t.gates) if t.gated else np.ones(len(t.interactions)) for t in self._terms.values()
        ]
        gate = np.concatenate([[], *gates]) + 0.0  # Adding zero turns -0.0 into 0.0.
        table = pd.DataFrame({"fields": pd.Series(fields, dtype=object), "gate": gate, "kept": gate != 0})
        return table.sort_values("gate", key=abs, ascending=False, kind="stable", ignore_index=True)

    def pruned(self, keep: float | None = None, warm_start: bool = False) -> Self:
        """A new, uncompiled model with `search=False` that has only the kept interactions.

        Args:
            keep: Instead of the kept ones, this share of all interactions: the strongest.
            warm_start: Whether to start from this model's weights. The paper retrains from scratch.
        """
        table = self.interactions()
        count = table["kept"].sum() if keep is None else round(_checks.number("keep", keep, 0, 1, "[]") * len(table))
        arguments = {**self._arguments.value, "interactions": list(table["fields"][:count]), "search": False}
        model = type(self)(**arguments, dtype=self.dtype_policy)
        if warm_start:
            model._bias.assign(ops.convert_to_numpy(self._bias))
            for layer in model.layers:
                if isinstance(layer, GatedInteractions):
                    layer._copy_from(self.get_layer(layer.name))
                else:
                    layer.set_weights(self.get_layer(layer.name).get_weights())
        return model

    def _check_inputs(self, x: Any) -> None:
        _fields.check_ids(x, self._arguments.value["field_sizes"])

    def _check_targets(self, y: Any, name: str) -> None:
        if isinstance(y, Order):
            y.check_labels(2)
        elif _labels.is_flat(y):
            _labels.check_class_labels(y, 2, name)
        else:
            raise ValueError(f"{name} must hold one label, 0 or 1, for each example. Received: shape {y.shape}")

    def _signature(self) -> keras.InputSpec:
        return keras.InputSpec(shape=(None, len(self._linear.field_sizes)), dtype="int32", name="ids")

    def _endpoints(self, input_signature: Any, preprocessing: Any = None) -> dict[str, tuple[Callable[..., Any], Any]]:
        if preprocessing is None:
            return super()._endpoints(input_signature)
        if hasattr(preprocessing, "to_keras"):
            raise TypeError("`preprocessing` must be a layer. Pass `encoder.to_keras()`.")
        return {
            "serve": (lambda columns: self(preprocessing(columns)), input_signature or [preprocessing.input_signature])
        }

    def get_config(self) -> dict[str, Any]:
        # As pairs, because JSON would turn numbers that are names into strings, and may reorder a dict.
        return {
            **super().get_config(),
            "field_sizes": [list(item) for item in self._arguments.value["field_sizes"].items()],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**{**config, "field_sizes": dict(config["field_sizes"])})


def _with_gates(optimizer: Any, gate_optimizer: Any) -> Any:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = _with_gates(optimizer.inner_optimizer, gate_optimizer)
        return keras.optimizers.LossScaleOptimizer(inner, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        if gate_optimizer is not None:
            raise ValueError("A MultiOptimizer already says what trains the gates. Leave out `gate_optimizer`.")
        return optimizer
    gate_optimizer = GRDA(0.3, c=0.16, mu=0.5) if gate_optimizer is None else keras.optimizers.get(gate_optimizer)
    optimizer.name, gate_optimizer.name = "weights", "gates"
    by_path = keras.optimizers.OptimizerMap(optimizer, {"(.*/)?gates": gate_optimizer})
    return keras.optimizers.MultiOptimizer(by_path, loss_scale_factor=optimizer.loss_scale_factor)
