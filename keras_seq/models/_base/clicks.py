"""The base of the click models: a linear term and gated interactions over the fields' vectors."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._backend import cluster, sparse
from keras_seq._backend.internals import inner_optimizers, trained_by
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.fields import Field, FieldSizes, are_ids, described, sizes_of, width_of
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, FieldName, Logs, Nest, Shape, Tensor
from keras_seq.callbacks._order import Turn
from keras_seq.layers import FieldEmbedding, GatedInteractions
from keras_seq.metrics import PreciseAUC
from keras_seq.models._base import click_optimizer, fields, inputs
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.model import Model
from keras_seq.optimizers import GRDA, LazyAdam

Interactions = Iterable[Sequence[FieldName]]


class ClickModel(Model):
    """A subclass that sets `_HAS_NETWORK` reads the pairs' vectors in `_extra_logits`, and calls `_finish` itself."""

    _HAS_NETWORK = False

    field_sizes = Argument[dict[FieldName, int]]()
    embedding_dim, order = Argument[int](), Argument[int]()
    search, gated, l2 = Argument[bool](), Argument[bool](), Argument[float]()
    smoothness = Argument[float]()
    logits = Argument[bool]()

    def __init__(
        self,
        field_sizes: FieldSizes,
        embedding_dim: int = 8,
        order: int = 2,
        interactions: Interactions | None = None,
        search: bool = True,
        gated: bool = True,
        l2: float = 0.0,
        *,
        smoothness: float = 0.0,
        logits: bool = False,
        **kwargs: Any,
    ) -> None:
        sizes = sizes_of(described(field_sizes))
        names = list(sizes)
        chosen = None if interactions is None else fields.numbered(interactions, names)
        arguments: Config = {
            "field_sizes": sizes,
            "embedding_dim": checks.integer("embedding_dim", embedding_dim),
            "order": checks.choice("order", order, [2, 3]),
            "interactions": None if chosen is None else [[names[i] for i in each] for each in chosen],
            "search": bool(checks.choice("search", search, [True, False]) and gated),
            "gated": bool(checks.choice("gated", gated, [True, False])),
            "l2": checks.number("l2", l2),
            "smoothness": checks.number("smoothness", smoothness),
            "logits": bool(checks.choice("logits", logits, [True, False])),
        }
        super().__init__(arguments, **kwargs)
        self._earlier_penalty: float | None = None
        self._bias = self.add_weight((), "zeros", name="bias", autocast=False)
        # To have seen an item says something else about a click than to be shown it, so no weight is shared here.
        unshared = {name: dataclasses.replace(field, shares=None) for name, field in self._fields().items()}
        self._linear = self._table("linear", unshared, 1, embeddings_initializer="zeros")
        tables, terms = {}, {}
        for size, name in ((2, "pair"), (3, "triple")):
            members = None if chosen is None else [each for each in chosen if len(each) == size]
            if members or (chosen is None and size <= min(order, len(names))):
                terms[name] = GatedInteractions(size, members, gated, name=f"{name}s", dtype=self.dtype_policy)
                terms[name].build((None, len(names), embedding_dim))
            if name in terms or (size == 2 and self._HAS_NETWORK):
                tables[name] = self._table(f"{name}_vectors", self._fields(), embedding_dim)
        self._tables, self._terms = tables, terms
        if not self._HAS_NETWORK:
            self._finish()

    def _fields(self) -> dict[FieldName, Field]:
        return self._arguments.value["field_sizes"].fields

    def _table(self, name: str, sizes: FieldSizes, width: int, **options: Any) -> FieldEmbedding:
        penalties: Config = {"l2": self.l2, "smoothness": self.smoothness}
        table = FieldEmbedding(sizes, width, **penalties, name=name, dtype=self.dtype_policy, **options)
        table.build((None, width_of(self._fields())))
        return table

    def _extra_logits(self, vectors: dict[str, Tensor], training: bool) -> list[Tensor]:
        return []

    def compile(
        self,
        optimizer: keras.Optimizer | str | None = None,
        loss: keras.Loss | str = "binary_crossentropy",
        *,
        gate_optimizer: keras.Optimizer | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Defaults: `LazyAdam(0.01)`, `GRDA(0.3, c=0.16, mu=0.5)` for the gates of a search, and `PreciseAUC`.

        The first `fit` gives that `LazyAdam` a `table_l2` and a `network_l2` of `100 / rows` and an `average` over a
        third of an epoch, and starts from the share of clicks. Weights that have been trained keep their penalty.

        In a search the two are joined in a `MultiOptimizer`, under the names "weights" and "gates".
        `optimizer="adam"` is the paper's Adam: 0.001, with epsilon 1e-8.
        """
        if gate_optimizer is not None and not self.search:
            raise ValueError("`gate_optimizer` needs a model with search=True and gated=True.")
        if isinstance(optimizer, str) and optimizer.lower() == "adam":
            optimizer = keras.optimizers.Adam(1e-3, epsilon=1e-8)
        optimizer = click_optimizer.default_optimizer() if optimizer is None else keras.optimizers.get(optimizer)
        self._earlier_penalty = self._table_penalty()
        if self.search:
            optimizer = _with_gates(optimizer, gate_optimizer)
        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["weighted_metrics"] = [PreciseAUC(from_logits=self.logits)]
        if self.logits and loss == "binary_crossentropy":
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
        if is_backend():
            kwargs.setdefault("jit_compile", False)  # XLA over the whole step would slow the sparse updates.
        super().compile(optimizer, loss, **kwargs)

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        self.compute_output_shape(ids.shape)
        vectors = {name: table(ids, training=training) for name, table in self._tables.items()}
        logits = [ops.sum(self._linear(ids, training=training), axis=1), *self._extra_logits(vectors, training)]
        logits += [term(vectors[name], training=training) for name, term in self._terms.items()]
        total = sum(ops.cast(logit, self.variable_dtype) for logit in logits) + self._bias
        return total if self.logits else keras.activations.sigmoid(total)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if self._penalty is not None and cluster.replicas() > 1:
            # Replicas in one process share a layer's list of losses, and overwrite it while one waits for the others.
            for table in (self._linear, *self._tables.values()):
                table(x, training=training)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def train_step(self, *state_and_data: Nest) -> Nest:
        tables = [] if is_backend() else [table.embeddings for table in (self._linear, *self._tables.values())]
        with sparse.row_gradients(table for table in tables if table.trainable and _takes_rows(self.optimizer, table)):
            return super().train_step(*state_and_data)

    def predict_on_batch(self, x: ArrayLike) -> np.ndarray:
        """As in Keras, and refuses rows that have not been encoded."""
        fields.check_rows(x, self._fields())
        return super().predict_on_batch(x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        width = width_of(self._fields())
        if len(input_shape) != 2 or input_shape[1] != width:
            raise ValueError(f"Ids must have the shape (batch, {width}). Received: shape {tuple(input_shape)}")
        return input_shape[0], 1

    def interactions(self) -> pd.DataFrame:
        """A table of `fields` (a tuple of names), `gate` and `kept` (the gate is not 0), by falling size of gate."""
        names = list(self.field_sizes)
        members = [tuple(names[i] for i in each) for term in self._terms.values() for each in term.interactions]
        gates = [_gates_of(term) for term in self._terms.values()]
        gate = np.concatenate([[], *gates]) + 0.0  # Adding zero turns -0.0 into 0.0.
        table = pd.DataFrame({"fields": pd.Series(members, dtype=object), "gate": gate, "kept": gate != 0})
        return table.sort_values("gate", key=abs, ascending=False, kind="stable", ignore_index=True)

    def pruned(self, keep: float | None = None, warm_start: bool = False) -> Self:
        """A new, uncompiled model with `search=False` that has only the kept interactions.

        Args:
            keep: Instead of the kept ones, this share of all interactions: the strongest.
            warm_start: Whether to start from this model's weights. The paper retrains from scratch.
        """
        table = self.interactions()
        count = table["kept"].sum() if keep is None else round(checks.number("keep", keep, 0, 1, "[]") * len(table))
        arguments = {**self._arguments.value, "interactions": list(table["fields"][:count]), "search": False}
        model = type(self)(**arguments, dtype=self.dtype_policy)
        if warm_start:
            model._take_weights(self)
        return model

    def grown(self, field_sizes: FieldSizes) -> Self:
        """A new, uncompiled model with this one's weights, and room for the ids that the encoder's `grow` added.

        Until it is trained further it predicts as this one does, since a new id starts as the unseen value that it was.

        Args:
            field_sizes: The grown encoder's `fields_`.
        """
        larger = described(field_sizes)
        fields.check_grown(self._fields(), larger)
        names = dict(zip(self.field_sizes, larger, strict=True))
        chosen = self._arguments.value["interactions"]
        changes = {
            "field_sizes": larger,
            "interactions": chosen and [[names[name] for name in each] for each in chosen],
        }
        model = type(self)(**{**self._arguments.value, **changes}, dtype=self.dtype_policy)
        model._take_weights(self)
        return model

    def _take_weights(self, source: Self) -> None:
        """From a model with more interactions, or with fewer ids."""
        self._quantize_layers(source._quantized_layers())
        self._earlier_penalty = source._table_penalty()
        self._bias.assign(ops.convert_to_numpy(source._bias))
        for layer in self.layers:
            if isinstance(layer, GatedInteractions):
                _copy_gates(source.get_layer(layer.name), layer)
            elif isinstance(layer, FieldEmbedding):
                layer.take_vectors(source.get_layer(layer.name))
            else:
                layer.set_weights(source.get_layer(layer.name).get_weights())

    def _table_penalty(self) -> float | None:
        """The `table_l2` that the weights were last trained with, if that is known."""
        return click_optimizer.penalty_of(getattr(self, "optimizer", None)) or self._earlier_penalty

    def _prepare(self, given: Config) -> None:
        optimizer = click_optimizer.unsized(self.optimizer)
        if optimizer is None:
            return
        is_trained = bool(ops.convert_to_numpy(self._bias))
        if not is_trained:
            self._bias.assign(click_optimizer.base_logit(given))
        # Only an optimizer that starts anew on trained weights may be meeting a small part of their data.
        is_warm_start = is_trained and not ops.convert_to_numpy(optimizer.iterations)
        earlier = (self._earlier_penalty or click_optimizer.NO_PENALTY) if is_warm_start else None
        click_optimizer.size_for(optimizer, given, earlier)
        self.train_function = None  # It holds the optimizer's settings as constants.

    def _own_callbacks(self) -> list[keras.callbacks.Callback]:
        optimizers = inner_optimizers(getattr(self, "optimizer", None))
        return [_UseAverages()] if any(isinstance(each, LazyAdam) and each.average for each in optimizers) else []

    def _check_inputs(self, x: Data) -> None:
        fields.check_ids(x, self._fields())

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        inputs.check_rates(y, name)

    def _signature(self) -> keras.InputSpec:
        dtype = "int32" if are_ids(self._fields()) else "float32"
        return keras.InputSpec(shape=(None, width_of(self._fields())), dtype=dtype, name="ids")

    def _endpoints(self, input_signature: Nest, preprocessing: keras.Layer | None = None) -> dict[str, Endpoint]:
        if preprocessing is None:
            return super()._endpoints(input_signature)
        if hasattr(preprocessing, "to_keras"):
            raise TypeError("`preprocessing` must be a layer. Pass `encoder.to_keras()`.")
        signature = input_signature or [preprocessing.input_signature]
        return {"serve": (lambda columns: self(preprocessing(columns)), signature)}

    def get_config(self) -> Config:
        # As pairs, because JSON would turn numbers that are names into strings, and may reorder a dict.
        return {
            **super().get_config(),
            "field_sizes": [[name, field.get_config()] for name, field in self._fields().items()],
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        return super().from_config({**config, "field_sizes": dict(config["field_sizes"])})


class _UseAverages(keras.callbacks.Callback):
    """Has validation, and each callback at an epoch's end, see the weights' average. Training goes on from it."""

    _turn = Turn.SETS_WEIGHTS

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._is_due = True

    def on_test_begin(self, logs: Logs | None = None) -> None:
        if self._is_due:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self._is_due = False

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.on_test_begin()


def _takes_rows(optimizer: keras.Optimizer, table: keras.Variable) -> bool:
    """Whether nothing but `LazyAdam`'s own update is going to read the table's gradient."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        owners = [each for each in optimizer.optimizers if any(table is other for other in trained_by(each))]
        optimizer = owners[0] if owners else optimizer
    if type(optimizer) is not LazyAdam or table.regularizer or keras.distribution.distribution():
        return False
    clips = optimizer.clipnorm or optimizer.clipvalue or optimizer.global_clipnorm
    return not (clips or optimizer.loss_scale_factor or optimizer.gradient_accumulation_steps)


def _gates_of(term: GatedInteractions) -> np.ndarray:
    return ops.convert_to_numpy(term.gates) if term.gated else np.ones(len(term.interactions))


def _copy_gates(source: GatedInteractions, target: GatedInteractions) -> None:
    """Takes the gates and statistics of `target`'s interactions from a layer that has them all."""
    position = {each: i for i, each in enumerate(source.interactions)}
    columns = [position[each] for each in target.interactions]
    target.set_weights([value[columns] if value.ndim else value for value in source.get_weights()])


def _with_gates(optimizer: keras.Optimizer, gate_optimizer: keras.Optimizer | str | None) -> keras.Optimizer:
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
