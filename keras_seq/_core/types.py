"""Type aliases for the annotations of the whole package."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
#: A file, a folder, a glob or a list of them.
Paths: TypeAlias = PathLike | Iterable[PathLike]
#: The sizes of the axes, with None where one is not known.
Shape: TypeAlias = tuple[int | None, ...]
#: What `get_config` and `get_state` return: settings or state by name.
Config: TypeAlias = dict[str, Any]
#: What `fit` tells a callback: numbers, and now and then an array, by name.
Logs: TypeAlias = dict[str, Any]
#: A function of a SavedModel, with its input signature.
Endpoint: TypeAlias = tuple[Callable[..., Any], list[Any]]
#: The name of a field: a column's, or its position.
FieldName: TypeAlias = str | int

# The classes behind these depend on the backend, or belong to libraries that ship no types.
#: A tensor of the backend, or a variable that stands for one.
Tensor: TypeAlias = Any
#: A `tf.data.Dataset`.
Dataset: TypeAlias = Any
#: What `np.asarray` makes numbers of: an array, a memory map, a DataFrame, a tensor or nested lists.
ArrayLike: TypeAlias = Any
#: Tensors or arrays in tuples, lists and dicts, or just one.
Nest: TypeAlias = Any
#: Whatever `fit` takes: a nest of arrays, a dataset, a `PyDataset`, a `DataLoader` or a generator.
Data: TypeAlias = Any
#: A value as `json.loads` returns it, not yet checked.
Json: TypeAlias = Any
#: A number, a `LearningRateSchedule`, or a function that returns one.
LearningRate: TypeAlias = float | Callable[..., Any]
