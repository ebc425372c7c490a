"""The JSON file that gives our shards their dtypes and shapes, and says how many records there should be."""

import dataclasses
import json
import zlib
from pathlib import Path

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


@dataclasses.dataclass
class Manifest:
    #: Each feature's dtype and shape.
    features: dict[str, tuple[str, Shape]]
    #: Each file's number of records, and the sum of their lengths.
    shards: dict[str, tuple[int, int]]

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
    def refusal(problem: object) -> ValueError:
        return ValueError(
            f"{path} is damaged or unfinished: {problem}. Write the data set again, or move the manifest away to "
            "read the shards with an inferred schema."
        )

    if (size := path.stat().st_size) > MAX_BYTES:
        raise refusal(f"it has {size} bytes, and the limit is {MAX_BYTES}")
    try:
        content = json.loads(path.read_text("utf-8"))
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not JSON ({error})") from None
    if not isinstance(content, dict):
        raise refusal("it is not a JSON object")
    checks.format_version(path, content.get("version"), VERSION)
    features, shards = content.get("features"), content.get("shards")
    if not isinstance(features, dict) or not isinstance(shards, dict) or len(content) != 4:
        raise refusal("expected the entries version, features, shards and checksum")
    for name, entry in features.items():
        if not (_has(entry, dtype=str, shape=list) and entry["dtype"] in STORAGE and _is_shape(entry["shape"])):
            raise refusal(f"feature {name!r} has no valid dtype and shape")
    for name, entry in shards.items():
        if not _has(entry, records=int, bytes=int) or Path(name).name != name:
            raise refusal(f"shard {name!r} has no valid file name and counts")
    if content.pop("checksum", None) != _checksum(content):
        raise refusal("its content does not match its checksum")
    return Manifest(
        {name: (entry["dtype"], tuple(entry["shape"])) for name, entry in features.items()},
        {name: (entry["records"], entry["bytes"]) for name, entry in shards.items()},
    )


def joint_shape(first: Shape, second: Shape) -> Shape | None:
    """The shape that covers both, or None if they differ in more than the length of the first axis."""
    if len(first) != len(second) or first[1:] != second[1:]:
        return None
    return first if first == second else (None, *first[1:])


def _has(entry: Json, **types: type) -> bool:
    return isinstance(entry, dict) and {key: type(value) for key, value in entry.items()} == types


def _is_shape(shape: list[Json]) -> bool:
    sizes = shape[1:] if shape[:1] == [None] else shape
    return len(shape) <= MAX_RANK and all(type(size) is int and 0 <= size < 2**31 for size in sizes)


def _checksum(content: Config) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
