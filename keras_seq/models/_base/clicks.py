"""The base of the click models: a linear term and gated interactions over the fields' vectors."""

import dataclasses
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_seq._backend import cluster, sparse
from keras_seq._backend.tensorflow import is_backend
from keras_seq._core import checks
from keras_seq._core.fields import Field, FieldSizes, are_ids, described, sizes_of, width_of
from keras_seq._core.types import ArrayLike, Config, Data, Dataset, Endpoint, FieldName, Nest, Shape, Tensor
from keras_seq.layers import FieldEmbedding, GatedInteractions
from keras_seq.metrics import PreciseAUC
from keras_seq.models._base import click_optimizer, field_checks, inputs
from keras_seq.models._base.arguments import Argument
from keras_seq.models._base.interactions import Interactions, as_positions
from keras_seq.models._base.model import Model

#: By the number of fields in an interaction, the name under which its layers are stored.
_TERM_NAMES = {2: "pair", 3: "triple"}
# Of the vectors, by order. A triple's product starts about as large as a pair's. From a smaller one, the penalty would
# pull the vectors to zero before the loss could move them.
_FIRST_DEVIATIONS = {2: 0.01, 3: 0.05}


class ClickModel(Model):
    """Adds up a bias, a linear term, and a term each for pairs and for triples. `AutoFM` describes the arguments.

    A subclass that adds a network sets `_HAS_NETWORK`, overrides `_extra_logits`, and ends its constructor with
    `_finish`.
    """

    _HAS_NETWORK = False

    field_sizes = Argument[dict[FieldName, int]]()
    embedding_dim = Argument[int]()
    order = Argument[int]()
    search = Argument[bool]()
    gated = Argument[bool]()
    l2 = Argument[float]()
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
        chosen = None
        chosen_by_name = None
        if interactions is not None:
            chosen = as_positions(interactions, names)
            chosen_by_name = [[names[position] for position in positions] for positions in chosen]
        arguments: Config = {
            "field_sizes": sizes,
            "embedding_dim": checks.integer("embedding_dim", embedding_dim),
            "order": checks.choice("order", order, [2, 3]),
            "interactions": chosen_by_name,
            "search": bool(checks.choice("search", search, [True, False]) and gated),
            "gated": bool(checks.choice("gated", gated, [True, False])),
            "l2": checks.number("l2", l2),
            "smoothness": checks.number("smoothness", smoothness),
            "logits": bool(checks.choice("logits", logits, [True, False])),
        }
        super().__init__(arguments, **kwargs)
        #: The `table_l2` of an earlier optimizer, or of the model that the weights were copied from.
        self._earlier_penalty: float | None = None

        self._bias = self.add_weight((), "zeros", name="bias", autocast=False)
        # To have seen an item says something else about a click than to be shown it, so no weight is shared here.
        unshared = {name: dataclasses.replace(field, shares=None) for name, field in self._fields().items()}
        self._linear = self._new_table("linear", unshared, 1, initializer="zeros")
        self._tables, self._terms = self._new_interaction_layers(chosen)
        if not self._HAS_NETWORK:
            self._finish()

    def _fields(self) -> dict[FieldName, Field]:
        return self._arguments.value["field_sizes"].fields

    def _new_interaction_layers(
        self, chosen: list[tuple[int, ...]] | None
    ) -> tuple[dict[str, FieldEmbedding], dict[str, GatedInteractions]]:
        """The embedding tables and the interaction layers, each under "pair" or "triple".

        Args:
            chosen: The positions of the fields in each interaction. None means all up to the model's `order`.
        """
        num_fields = len(self.field_sizes)
        tables = {}
        terms = {}
        for order, name in _TERM_NAMES.items():
            if chosen is None:
                members = None
                has_term = order <= min(self.order, num_fields)
            else:
                members = [positions for positions in chosen if len(positions) == order]
                has_term = bool(members)

            if has_term:
                terms[name] = GatedInteractions(order, members, self.gated, name=f"{name}s", dtype=self.dtype_policy)
                terms[name].build((None, num_fields, self.embedding_dim))
            feeds_network = self._HAS_NETWORK and name == "pair"
            if has_term or feeds_network:
                initializer = keras.initializers.RandomNormal(stddev=_FIRST_DEVIATIONS[order])
                tables[name] = self._new_table(f"{name}_vectors", self._fields(), self.embedding_dim, initializer)
        return tables, terms

    def _new_table(
        self, name: str, field_sizes: FieldSizes, embedding_dim: int, initializer: keras.Initializer | str
    ) -> FieldEmbedding:
        table = FieldEmbedding(
            field_sizes,
            embedding_dim,
            l2=self.l2,
            smoothness=self.smoothness,
            embeddings_initializer=initializer,
            name=name,
            dtype=self.dtype_policy,
        )
        table.build((None, width_of(self._fields())))
        return table

    def _all_tables(self) -> list[FieldEmbedding]:
        return [self._linear, *self._tables.values()]

    def _extra_logits(self, vectors: dict[str, Tensor], training: bool) -> list[Tensor]:
        """The `(batch, 1)` terms that a subclass adds to the logit. `vectors` has the output of each of `_tables`."""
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
        optimizer = click_optimizer.resolve(optimizer)
        self._earlier_penalty = self._table_penalty()
        if self.search:
            optimizer = click_optimizer.with_gate_optimizer(optimizer, gate_optimizer)

        if "metrics" not in kwargs and "weighted_metrics" not in kwargs:
            kwargs["weighted_metrics"] = [PreciseAUC(from_logits=self.logits)]
        if self.logits and loss == "binary_crossentropy":
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
        if is_backend():
            kwargs.setdefault("jit_compile", False)  # XLA over the whole step would slow the sparse updates.
        super().compile(optimizer, loss, **kwargs)

    def call(self, ids: Tensor, training: bool = False) -> Tensor:
        self.compute_output_shape(ids.shape)  # It refuses a wrong shape.
        vectors = {name: table(ids, training=training) for name, table in self._tables.items()}

        summands = [ops.sum(self._linear(ids, training=training), axis=1)]
        summands += self._extra_logits(vectors, training)
        for name, term in self._terms.items():
            summands.append(term(vectors[name], training=training))
        logit = sum(ops.cast(summand, self.variable_dtype) for summand in summands) + self._bias
        if self.logits:
            return logit
        return keras.activations.sigmoid(logit)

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
            # Calling the tables again puts this replica's penalties back.
            for table in self._all_tables():
                table(x, training=training)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def train_step(self, *state_and_data: Nest) -> Nest:
        with sparse.row_gradients(self._variables_for_row_gradients()):
            return super().train_step(*state_and_data)

    def _variables_for_row_gradients(self) -> list[keras.Variable]:
        """The embeddings that we give sparse gradients on JAX and PyTorch. TensorFlow makes those by itself."""
        if is_backend():
            return []
        embeddings = [table.embeddings for table in self._all_tables()]
        trainable = [variable for variable in embeddings if variable.trainable]
        return [variable for variable in trainable if click_optimizer.takes_row_gradients(self.optimizer, variable)]

    def predict_on_batch(self, x: ArrayLike) -> np.ndarray:
        """As in Keras, and refuses rows that have not been encoded."""
        field_checks.check_rows(x, self._fields())
        return super().predict_on_batch(x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        width = width_of(self._fields())
        if len(input_shape) != 2 or input_shape[1] != width:
            raise ValueError(f"Ids must have the shape (batch, {width}). Received: shape {tuple(input_shape)}")
        return input_shape[0], 1

    def interactions(self) -> pd.DataFrame:
        """A table of `fields` (a tuple of names), `gate` and `kept` (the gate is not 0), by falling size of gate."""
        names = list(self.field_sizes)
        members = []
        gates_by_term = []
        for term in self._terms.values():
            members += [tuple(names[position] for position in positions) for positions in term.interactions]
            gates_by_term.append(_gates_of(term))
        # The empty list stands in for a model with no terms, and adding zero turns -0.0 into 0.0.
        gates = np.concatenate([[], *gates_by_term]) + 0.0
        table = pd.DataFrame({"fields": pd.Series(members, dtype=object), "gate": gates, "kept": gates != 0})
        return table.sort_values("gate", key=abs, ascending=False, kind="stable", ignore_index=True)

    def pruned(self, keep: float | None = None, warm_start: bool = False) -> Self:
        """A new, uncompiled model with `search=False` that has only the kept interactions.

        Args:
            keep: Instead of the kept ones, this share of all interactions: the strongest.
            warm_start: Whether to start from this model's weights. The paper retrains from scratch.
        """
        table = self.interactions()
        if keep is None:
            num_kept = table["kept"].sum()
        else:
            share = checks.number("keep", keep, 0, 1, "[]")
            num_kept = round(share * len(table))
        strongest = list(table["fields"][:num_kept])
        model = self._new_model_with(interactions=strongest, search=False)
        if warm_start:
            model._copy_weights_from(self)
        return model

    def grown(self, field_sizes: FieldSizes) -> Self:
        """A new, uncompiled model with this one's weights, and room for the ids that the encoder's `grow` added.

        Until it is trained further it predicts as this one does, since a new id starts as the unseen value that it was.

        Args:
            field_sizes: The grown encoder's `fields_`.
        """
        grown_fields = described(field_sizes)
        field_checks.check_grown(self._fields(), grown_fields)
        interactions = self._arguments.value["interactions"]
        if interactions:
            # Fields that were only numbered may now have names.
            new_name = dict(zip(self.field_sizes, grown_fields, strict=True))
            interactions = [[new_name[name] for name in interaction] for interaction in interactions]
        model = self._new_model_with(field_sizes=grown_fields, interactions=interactions)
        model._copy_weights_from(self)
        return model

    def _new_model_with(self, **changes: object) -> Self:
        """An untrained model with this one's arguments, except for `changes`."""
        arguments: Config = self._arguments.value | changes
        return type(self)(**arguments, dtype=self.dtype_policy)

    def _copy_weights_from(self, source: Self) -> None:
        """Copies the weights of a model that has more interactions than this one, or fewer ids."""
        self._quantize_layers(source._quantized_layers())
        self._earlier_penalty = source._table_penalty()
        self._bias.assign(ops.convert_to_numpy(source._bias))
        for layer in self.layers:
            source_layer = source.get_layer(layer.name)
            if isinstance(layer, GatedInteractions):
                _copy_gates(source_layer, layer)
            elif isinstance(layer, FieldEmbedding):
                layer.take_vectors(source_layer)
            else:
                layer.set_weights(source_layer.get_weights())

    def _table_penalty(self) -> float | None:
        """The `table_l2` that the weights were last trained with, if that is known."""
        optimizer = getattr(self, "optimizer", None)
        return click_optimizer.table_penalty(optimizer) or self._earlier_penalty

    def _prepare(self, given: Config) -> None:
        """With the default optimizer, starts the bias at the share of clicks, and sizes the optimizer for the data."""
        optimizer = click_optimizer.find_unsized(self.optimizer)
        if optimizer is None:
            return
        is_trained = bool(ops.convert_to_numpy(self._bias))
        if not is_trained:
            self._bias.assign(click_optimizer.click_rate_logit(given))

        # Only an optimizer that starts anew on trained weights may be meeting a small part of their data.
        is_warm_start = is_trained and not ops.convert_to_numpy(optimizer.iterations)
        earlier_penalty = None
        if is_warm_start:
            earlier_penalty = self._earlier_penalty or click_optimizer.NO_PENALTY
        click_optimizer.size_for_data(optimizer, given, earlier_penalty)
        self.train_function = None  # It holds the optimizer's settings as constants.

    def _own_callbacks(self) -> list[keras.callbacks.Callback]:
        return click_optimizer.averaging_callbacks(getattr(self, "optimizer", None))

    def _check_inputs(self, x: Data) -> None:
        field_checks.check_data(x, self._fields())

    def _check_targets(self, y: np.ndarray | Dataset, name: str) -> None:
        inputs.check_rates(y, name)

    def _signature(self) -> keras.InputSpec:
        dtype = "int32" if are_ids(self._fields()) else "float32"
        return keras.InputSpec(shape=(None, width_of(self._fields())), dtype=dtype, name="ids")

    def _endpoints(self, input_signature: Nest, preprocessing: keras.Layer | None = None) -> dict[str, Endpoint]:
        """With an encoder's layer as `preprocessing`, the exported model takes raw columns."""
        if preprocessing is None:
            return super()._endpoints(input_signature)
        if hasattr(preprocessing, "to_keras"):
            raise TypeError("`preprocessing` must be a layer. Pass `encoder.to_keras()`.")
        signature = input_signature or [preprocessing.input_signature]
        return {"serve": (lambda columns: self(preprocessing(columns)), signature)}

    def get_config(self) -> Config:
        # As pairs, because JSON would turn numbers that are names into strings, and may reorder a dict.
        pairs = [[name, field.get_config()] for name, field in self._fields().items()]
        return {**super().get_config(), "field_sizes": pairs}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        return super().from_config({**config, "field_sizes": dict(config["field_sizes"])})


def _gates_of(term: GatedInteractions) -> np.ndarray:
    """The gate of each interaction. In a layer without gates, all count as 1."""
    if term.gated:
        return ops.convert_to_numpy(term.gates)
    return np.ones(len(term.interactions))


def _copy_gates(source: GatedInteractions, target: GatedInteractions) -> None:
    """Copies the gates and statistics of `target`'s interactions from a layer that has them all."""
    column_of = {interaction: column for column, interaction in enumerate(source.interactions)}
    columns = [column_of[interaction] for interaction in target.interactions]
    weights = []
    for weight in source.get_weights():
        is_per_interaction = weight.ndim > 0
        weights.append(weight[columns] if is_per_interaction else weight)
    target.set_weights(weights)
