"""The JSON file that gives our shards their dtypes and shapes, and says how many records there should be."""

import dataclasses
import json
import zlib
from pathlib import Path
from typing import NamedTuple

from keras_seq._core import checks
from keras_seq._core.types import Config, Json, Shape

NAME = "keras_seq_manifest.json"
VERSION = 1
MAX_BYTES = 1 << 24
MAX_RANK = 16

#: How each dtype is stored. An `Example` has no list wide enough for the raw ones, which are little-endian bytes.
STORAGE = {
    **dict.fromkeys(["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"], "int64"),
    **dict.fromkeys(["float16", "bfloat16", "float32"], "float32"),
    **dict.fromkeys(["float64", "complex64", "complex128"], "raw"),
    "string": "string",
}
_ENTRIES = ("version", "features", "shards", "checksum")
_AXIS_LIMIT = 2**31


class FeatureType(NamedTuple):
    """The dtype of a feature, and its shape in one example."""

    dtype: str
    shape: Shape


class ShardSize(NamedTuple):
    """How much a shard holds."""

    records: int
    payload_bytes: int


@dataclasses.dataclass
class Manifest:
    """The features by name, and the shards by file name."""

    features: dict[str, FeatureType]
    shards: dict[str, ShardSize]

    def to_bytes(self) -> bytes:
        content = {
            "version": VERSION,
            "features": {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in self.features.items()},
            "shards": {name: {"records": records, "bytes": size} for name, (records, size) in self.shards.items()},
        }
        data = json.dumps({**content, "checksum": _checksum(content)}, indent=1).encode()
        if len(data) > MAX_BYTES:
            raise ValueError(f"A manifest may have up to {MAX_BYTES} bytes, not {len(data)}. Raise `shard_size`.")
        return data


def read_manifest(path: Path) -> Manifest:
    """Reads a manifest, and raises if it is damaged or from a later release."""
    content = _read_json(path)
    checks.format_version(path, content.get("version"), VERSION)
    has_both_tables = isinstance(content.get("features"), dict) and isinstance(content.get("shards"), dict)
    if not has_both_tables or len(content) != len(_ENTRIES):
        raise _damaged(path, "expected the entries version, features, shards and checksum")

    features = {}
    for name, entry in content["features"].items():
        if not _is_feature_entry(entry):
            raise _damaged(path, f"feature {name!r} has no valid dtype and shape")
        features[name] = FeatureType(entry["dtype"], tuple(entry["shape"]))

    shards = {}
    for name, entry in content["shards"].items():
        if not _has_exactly(entry, records=int, bytes=int) or Path(name).name != name:
            raise _damaged(path, f"shard {name!r} has no valid file name and counts")
        shards[name] = ShardSize(entry["records"], entry["bytes"])

    stored_checksum = content.pop("checksum", None)
    if stored_checksum != _checksum(content):
        raise _damaged(path, "its content does not match its checksum")
    return Manifest(features, shards)


def joint_shape(first: Shape, second: Shape) -> Shape | None:
    """The shape that covers both, or None if they differ in more than the length of the first axis."""
    if len(first) != len(second) or first[1:] != second[1:]:
        return None
    if first == second:
        return first
    return (None, *first[1:])


def _read_json(path: Path) -> Config:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise _damaged(path, f"it has {size} bytes, and the limit is {MAX_BYTES}")
    try:
        content = json.loads(path.read_text("utf-8"))
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON ({error})") from None
    if not isinstance(content, dict):
        raise _damaged(path, "it is not a JSON object")
    return content


def _damaged(path: Path, problem: str) -> ValueError:
    return ValueError(
        f"{path} is damaged or unfinished: {problem}. Write the data set again, or move the manifest away to "
        "read the shards with an inferred schema."
    )


def _has_exactly(entry: Json, **types: type) -> bool:
    """Whether `entry` is a dict with just these keys, whose values have just these types."""
    if not isinstance(entry, dict):
        return False
    return {key: type(value) for key, value in entry.items()} == types


def _is_feature_entry(entry: Json) -> bool:
    if not _has_exactly(entry, dtype=str, shape=list):
        return False
    sizes = entry["shape"]
    if entry["dtype"] not in STORAGE or len(sizes) > MAX_RANK:
        return False
    if sizes[:1] == [None]:  # Only the first axis may vary.
        sizes = sizes[1:]
    return all(type(size) is int and 0 <= size < _AXIS_LIMIT for size in sizes)


def _checksum(content: Config) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
