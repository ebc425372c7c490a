"""Gives the estimators that release 0.2 saved or pickled a schema, from what they knew. Nothing else uses this."""

from keras_seq._core.types import Config
from keras_seq.estimators.schema import Column, Schema


def with_schema(state: Config) -> Config:
    """Adds `schema_` to fitted attributes that lack it. A `ClickClassifier` makes its own, from its encoder."""
    needs_schema = "model_" in state and "schema_" not in state and "encoder_" not in state
    if not needs_schema:
        return state
    state = dict(state)
    if "_channels_" in state:
        names = [None] * state.pop("_channels_")
    else:
        names = state.pop("_columns_") or [None] * state["n_features_in_"]
    columns = tuple(Column(name) for name in names)
    if "classes_" in state:
        return {**state, "schema_": Schema(columns, classes=tuple(state["classes_"]))}
    targets = state.pop("_target_names_", None) or [None] * state["model_"].outputs[0].shape[-1]
    return {**state, "schema_": Schema(columns, targets=tuple(Column(name) for name in targets))}
