"""Turns the arguments and the pickled state of an older encoder into those of this release."""

from keras_seq._core.types import Config
from keras_seq.data.field_encoder._encoding import Encoding
from keras_seq.data.field_encoder._kinds import Number, Tokens, Vector, base
from keras_seq.data.field_encoder._kinds.base import Kind
from keras_seq.data.field_encoder._older.fields import Bins, ExactCategory, ListedNumbers, UnixDate
from keras_seq.data.field_encoder._older.stand_ins import PickledObject
from keras_seq.data.field_encoder._older.tallies import fields_from_tallies
from keras_seq.data.field_encoder._settings import EncoderSettings

# By the name of a pickled field's class: the class that reads it now, and the attributes that are its arguments.
_PICKLED_FIELDS: dict[str, tuple[type[Kind], tuple[str, ...]]] = {
    "Categories": (ExactCategory, ("values",)),
    "Hashed": (ExactCategory, ("buckets",)),
    "Bins": (Bins, ("edges",)),
    "Numbers": (ListedNumbers, ("values", "added")),
    "Knots": (Number, ("knots",)),
    "DatePart": (UnixDate, ("part", "unix")),
    "Vector": (Vector, ("mean", "scale", "separator")),
    "Tokens": (Tokens, ("vocabulary", "width", "separator", "shares")),
}


def upgraded_params(params: Config) -> Config:
    """An older encoder's arguments, as the constructor takes them now."""
    return {"max_tokens": 64, **params, "kinds": params.get("kinds") or "auto"}


def from_pickle(state: Config) -> tuple[Config, Encoding | None]:
    """Splits an older encoder's pickled state into its arguments, and its encoding if it was fitted."""
    state = dict(state)
    tallies = state.pop("_tallies", None)
    fields = state.pop("_decided", None)
    vocabulary = state.pop("_vocabulary", None)
    if vocabulary is not None:
        tallies = vocabulary.tallies
        fields = vocabulary._fields
    state = upgraded_params(state)
    if fields:
        return state, Encoding(base.linked([_upgraded_field(pickled) for pickled in fields]))
    if tallies:
        return state, Encoding(fields_from_tallies(tallies, EncoderSettings.checked(state)))
    return state, None


def _upgraded_field(pickled: PickledObject) -> Kind:
    kind, keys = _PICKLED_FIELDS[type(pickled).__name__]
    given = vars(pickled)
    arguments = {key: given[key] for key in keys if key in given}
    if "vocabulary" in arguments:
        arguments["vocabulary"] = _upgraded_field(arguments["vocabulary"])
    field = kind(pickled.name, **arguments)
    field.column = given.get("source") or pickled.name
    field.earlier = given.get("earlier", ())
    return field
