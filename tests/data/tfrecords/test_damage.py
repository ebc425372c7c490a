import gzip
import re
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.data.tfrecords import _frames as frames
from keras_seq.data.tfrecords import describe_tfrecords, tfrecord_dataset, write_tfrecords
from keras_seq.data.tfrecords._frames import checksum
from keras_seq.data.tfrecords._manifest import NAME


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def frame(payload):
    """A whole record, as it lies in a file."""
    return header(len(payload)) + payload + checksum(payload)


def example(n, text=b""):
    features = {"n": {"int64_list": {"value": [n]}}, "text": {"bytes_list": {"value": [text]}}}
    return tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True)


def flipped(data, *positions):
    """The data with one bit changed at each position."""
    data = bytearray(data)
    for position in positions:
        data[position] ^= 0x20
    return bytes(data)


def numbers(path, **kwargs):
    """The feature "n" of every record that is read."""
    return next(tfrecord_dataset(path, batch_size=10_000, **kwargs).as_numpy_iterator())["n"].tolist()


def scanned(path):
    """A file's intact payloads, and its damage."""
    parts = list(frames.scan(path, frames.is_gzip(path)))
    payloads = [part[1] for part in parts if not isinstance(part, frames.Damage)]
    return payloads, [part for part in parts if isinstance(part, frames.Damage)]


PAYLOADS = [example(n, b"abc") for n in range(8)]
WHOLE = b"".join(map(frame, PAYLOADS))
SIZE = len(WHOLE) // 8


def test_checksums_equal_tensorflows(tmp_path):
    # The last length starts with the bytes of gzip's signature.
    payloads = [np.random.default_rng(n).bytes(n) for n in [*range(130), 1019, 1020, 1021, 1025, 16_381, 0x088B1F]]
    payloads.reverse()
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        for payload in payloads:
            writer.write(payload)
    assert (tmp_path / "a").read_bytes() == b"".join(map(frame, payloads))
    assert scanned(tmp_path / "a") == (payloads, [])


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("data", "problem", "kept"),
    [
        (flipped(WHOLE, 2 * SIZE), "its length does not match", [0, 1, 3, 4, 5, 6, 7]),
        (flipped(WHOLE, 2 * SIZE + 20), "its data does not match", [0, 1, 3, 4, 5, 6, 7]),
        (WHOLE[: 2 * SIZE + 20], f"it is cut short, with 20 of {SIZE} bytes", [0, 1]),
        (WHOLE[: 2 * SIZE + 5], "it is cut short, with 5 of 12 bytes", [0, 1]),
        (WHOLE[: 2 * SIZE + 20] + WHOLE[3 * SIZE :], "its data does not match", [0, 1, 3, 4, 5, 6, 7]),
        (WHOLE[: 2 * SIZE] + bytes(200_000) + WHOLE[6 * SIZE :], "its length does not match", [0, 1, 6, 7]),
        (WHOLE[: 2 * SIZE] + header(2**60) + WHOLE[7 * SIZE :], "its length, .* is over the limit", [0, 1, 7]),
        (WHOLE[: 2 * SIZE] + frame(b"\xff\xff") + WHOLE[7 * SIZE :], "it is not a valid Example", [0, 1, 7]),
        (WHOLE[: 2 * SIZE] + frame(b"\x18\x01") + WHOLE[7 * SIZE :], "it is not a valid Example", [0, 1, 7]),
    ],
    ids=["length", "data", "cut", "cut header", "cut and joined", "zeros", "huge", "not protobuf", "other message"],
)
def test_damage_is_placed_or_skipped(tmp_path, compress, data, problem, kept):
    (tmp_path / "a.rec").write_bytes(compress(data))
    with pytest.raises(ValueError, match=rf"a.rec has a damaged record at offset {2 * SIZE}\b.*: {problem}"):
        tfrecord_dataset(tmp_path / "a.rec")
    with pytest.warns(UserWarning, match=f"a.rec: skipped 1 damaged record or more, and kept {len(kept)}"):
        assert numbers(tmp_path / "a.rec", on_corrupt="skip") == kept


def test_one_warning_for_each_file(tmp_path):
    (tmp_path / "a").write_bytes(flipped(WHOLE, 3, SIZE + 20, 5 * SIZE + 9))
    (tmp_path / "b").write_bytes(WHOLE)
    (tmp_path / "c").write_bytes(WHOLE[:-1])
    with pytest.warns(UserWarning, match="skipped") as caught:
        assert describe_tfrecords(tmp_path, on_corrupt="skip").loc["n", "records"] == 20
    assert [re.search(r"(\w): skipped (\d)", str(w.message)).groups() for w in caught] == [("a", "3"), ("c", "1")]
    assert {w.filename for w in caught} == {__file__}


def test_any_one_damaged_byte_or_cut_loses_only_its_record(tmp_path):
    # The records inside the second one's payload must never be taken for the file's own.
    payloads = [example(0), example(1, frame(example(98)) + frame(example(99)) + b"."), example(2)]
    data = b"".join(map(frame, payloads))
    owners = np.repeat(range(3), [len(frame(payload)) for payload in payloads])
    inner_ends = [data.index(frame(example(n))) + len(frame(example(n))) for n in [98, 99]]
    for position, owner in enumerate(owners):
        (tmp_path / "a").write_bytes(flipped(data, position))
        found, damage = scanned(tmp_path / "a")
        assert (found, len(damage)) == (payloads[:owner] + payloads[owner + 1 :], 1), position
        if position not in inner_ends:  # A cut there makes the very bytes of a cut record followed by whole ones.
            (tmp_path / "a").write_bytes(data[:position])
            assert scanned(tmp_path / "a")[0] == payloads[:owner], position


def test_a_cut_or_damaged_gzip_stream_keeps_what_came_before(tmp_path):
    rng = np.random.default_rng(0)
    shard = write_tfrecords(tmp_path, ({"n": n, "noise": rng.bytes(100)} for n in range(100)), compression="gzip")[0]
    data = shard.read_bytes()
    shard.write_bytes(data[: len(data) // 2])
    intact = len(zlib.decompressobj(31).decompress(data[: len(data) // 2])) // (len(gzip.decompress(data)) // 100)
    with pytest.warns(UserWarning, match=f"skipped {100 - intact} damaged records, and kept {intact}"):
        assert numbers(tmp_path, on_corrupt="skip") == list(range(intact))
    shard.write_bytes(flipped(data, -6))
    with pytest.raises(ValueError, match=r"gzip stream cannot be read .*incorrect data check"):
        tfrecord_dataset(tmp_path)
    with pytest.warns(UserWarning, match="skipped 0 damaged records"):
        assert numbers(tmp_path, on_corrupt="skip") == list(range(100))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no intact records"),
        (b"label,value\n1,2\n", "may not be a plain or gzip TFRecord file"),
        (frame(b""), "have no features"),
    ],
)
def test_files_with_nothing_to_read(tmp_path, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        tfrecord_dataset(tmp_path / "a")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [frames.MAX_RECORD_BYTES, 2**40])
def test_a_claimed_length_is_not_allocated(tmp_path, compress, length):
    (tmp_path / "a").write_bytes(compress(header(length) + b"abc"))
    tracemalloc.start()
    try:
        found, damage = scanned(tmp_path / "a")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found, len(damage)) == ([], 1)
    assert peak < 1 << 22


@st.composite
def mutations(draw, data):
    """The data with up to three stretches of it replaced, removed or inserted."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        replaced = draw(st.sampled_from([0, 1, 1, 4, 30, len(data)]))
        data = data[:start] + draw(st.binary(min_size=min(replaced, 1), max_size=4)) + data[start + replaced :]
    return data


@settings(max_examples=300)
@given(st.data(), st.sampled_from([WHOLE, gzip.compress(WHOLE, mtime=0)]))
def test_fuzzed_frames(tmp_path_factory, data, original):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    mutated = data.draw(mutations(original))
    path.write_bytes(mutated)
    found, damage = scanned(path)
    assert set(found) <= set(PAYLOADS)
    assert damage or found == PAYLOADS[: len(found)]
    if original is WHOLE and mutated.startswith(b"\x1f\x8b\x08"):  # Nothing tells this from a broken gzip file.
        assert damage
    elif original is WHOLE:
        assert found == [payload for payload in PAYLOADS if frame(payload) in mutated]


@settings(max_examples=40)
@given(st.data(), st.sampled_from([None, "gzip"]), st.booleans(), st.sampled_from(["error", "skip"]))
def test_fuzzed_data_sets(tmp_path_factory, data, compression, in_manifest, on_corrupt):
    folder = tmp_path_factory.mktemp("fuzzed")
    examples = [{"n": np.int16(n), "x": np.full((2, 3), n / 3)} for n in range(6)]
    shards = write_tfrecords(folder, examples, 3, compression)
    path = folder / NAME if in_manifest else shards[0]
    path.write_bytes(data.draw(mutations(path.read_bytes())))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dataset = tfrecord_dataset(folder, on_corrupt=on_corrupt)
            refusal = None
        except ValueError as error:
            refusal = str(error)
    if refusal:
        assert str(path) in refusal
        assert in_manifest or on_corrupt == "error"
        return
    batch = next(dataset.as_numpy_iterator())
    assert batch["n"].dtype == "int16"
    assert batch["n"].tolist() == list(range(6)) or any(str(path) in str(w.message) for w in caught)
    np.testing.assert_array_equal(batch["x"], [examples[n]["x"] for n in batch["n"]], strict=True)


@settings(max_examples=60)
@given(mutations(PAYLOADS[1]))
def test_fuzzed_payloads_with_right_checksums(tmp_path_factory, payload):
    path = tmp_path_factory.getbasetemp() / "payloads"
    path.write_bytes(frame(PAYLOADS[0]) + frame(payload))
    try:
        dataset = tfrecord_dataset(path, features=["n"])
        refusal = None
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert str(path) in refusal
        return
    values = list(tf.train.SequenceExample.FromString(payload).context.feature["n"].int64_list.value)
    assert np.ravel(next(dataset.as_numpy_iterator())["n"][1]).tolist() == (values or [-1])
