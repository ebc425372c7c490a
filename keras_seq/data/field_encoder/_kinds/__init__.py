"""The kinds of column. Importing a kind's module registers it."""

# ruff: noqa: F401

from keras_seq.data.field_encoder._kinds.category import Category
from keras_seq.data.field_encoder._kinds.date import Date
from keras_seq.data.field_encoder._kinds.number import Number
from keras_seq.data.field_encoder._kinds.tokens import Tokens
from keras_seq.data.field_encoder._kinds.vector import Vector
