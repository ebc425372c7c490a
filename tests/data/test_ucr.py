import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import read_ucr

NAN = np.nan
TS = "@problemName demo\n@classLabel true up down\n@data\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "signals.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_ucr(tmp_path / "signals.txt", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1\t0.5\t-2\t3\n-1\t4\t5\t6\n",
        "1,0.5,-2,3\r\n-1,4,5,6",
        "\ufeff1;0.5;-2;3;\n\n;;;\n-1;4;5;6;\n",
        "  1.0000000e+00   5.0e-01  -2   3\n -1.0000000e+00 4 5 6\n",
        '"1","0.5","-2","3"\n"-1","4","5","6"\n',
        "# a comment\n1, 0.5, -2, 3\r-1, 4, 5, 6\r",
    ],
)
def test_every_spelling_reads_alike(read, text):
    x, y, classes = read(text)
    assert (x.dtype, x[..., 0].tolist(), y.tolist(), classes) == ("float32", [[0.5, -2, 3], [4, 5, 6]], [1, 0], [-1, 1])


def test_ts_with_gaps_and_unequal_lengths(read):
    x, y, classes = read(TS + "1,2,3:4,?,6:up\n7:8:down\n")
    np.testing.assert_array_equal(x, [[[1, 4], [2, NAN], [3, 6]], [[7, 8], [NAN, NAN], [NAN, NAN]]])
    assert (y.tolist(), classes) == ([1, 0], ["down", "up"])


def test_a_test_file_takes_the_training_classes(read):
    assert read("3,0.1\n1,0.2\n", classes=[1, 2, 3])[1].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("1,2\n7,3\n", {"classes": [1, 2]}, "line 2: the label 7 is not one of the classes"),
        ("Engine noise\n1,2,3\n", {}, "line 1.*title"),
        ("label,t0,t1\n1,2,3\n", {}, "line 1, value 1.*header"),
        ("label,0,1,2,3\n1,5,2,7,1\n1,4,4,2,0\n", {}, "line 1 looks like a header"),
        ("1;0,5;2,5\n", {}, "decimal point"),
        ("1,2,x\n", {}, "line 1, value 2: expected a number, found 'x'"),
        ("1,2,inf\n", {}, "does not fit float32"),
        ("walk,1\nWalk,2\n", {}, "line 2.*only in case"),
        (b"\xff\xfe1\x00", {}, "not UTF-8"),
        (TS + "1,2:3,4:up\n1,2:down\n", {}, "line 5: expected 2 channels"),
        (TS + "1,2:3,4:up\n1,2:3", {}, "line 5: expected the line to end in a colon and a label"),
    ],
)
def test_a_fault_is_named(read, text, options, message):
    with pytest.raises(ValueError, match=r"signals\.txt.*" + message):
        read(text, **options)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tsv"):
        read_ucr(tmp_path / "absent.tsv")


@given(
    rows=st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=3), min_size=1, max_size=5),
    sep=st.sampled_from(["\t", ",", " ", ";"]),
)
def test_reads_what_was_printed(tmp_path_factory, rows, sep):
    path = tmp_path_factory.mktemp("ucr") / "signals"
    path.write_text("\n".join(sep.join(map(repr, [i, *row])) for i, row in enumerate(rows)))
    x, y, _ = read_ucr(path)
    assert [signal[~np.isnan(signal)].tolist() for signal in x] == rows
    assert y.tolist() == list(range(len(rows)))


def test_the_archives_files(real_data):
    x, _, classes = read_ucr(real_data / "ford_a/FordA_TEST.tsv")
    assert (x.shape, classes) == ((1320, 500, 1), [-1, 1])
    x, y, classes = read_ucr(real_data / "japanese_vowels/JapaneseVowels_TRAIN.ts")
    assert (x.shape, np.bincount(y).tolist(), classes) == ((270, 26, 12), [30] * 9, list(range(1, 10)))


@pytest.mark.parametrize("text", ["-0.5,2,7\n4,1\n", "@classLabel false\n@data\n-0.5,2,7\n4,1\n"])
def test_signals_without_labels(read, text):
    x, y, classes = read(text, classes=["up", "down"], labelled=False)
    np.testing.assert_array_equal(x[..., 0], [[-0.5, 2, 7], [4, 1, NAN]])
    assert (y.tolist(), classes) == ([-1, -1], ["up", "down"])
    with pytest.raises(ValueError, match="set `labelled` to false"):
        read(text, classes=["up", "down"])


@pytest.mark.parametrize(
    ("text", "message"),
    [("0,1,2,3,4\n5,3,1,2,2\n", "header"), ("up,1,2\n", "found 'up'"), (TS + "1,2:up\n", "without class labels")],
)
def test_a_header_or_a_label_is_not_taken_for_values(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, labelled=False)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("line", ["#DIV/0!,4,5", "#N/A,-.4,5", "#1\t4\t5", "%,4,5", "#####;4;5"])
def test_a_signal_is_not_dropped_as_a_comment(read, line, labelled):
    with pytest.raises(ValueError, match=r"line 2: .* may be a comment or a signal"):
        read(f"1,7,3\n{line}\n", labelled=labelled)
    with pytest.raises(ValueError, match=r"line 3: .* may be a comment or a signal"):
        read(f"@data\n7,3:1\n{line}:1\n", labelled=labelled)


@pytest.mark.parametrize("text", ["#label,a,b\n1,7,3\n# 2,4,5\n", "#Made in 1999\n@data\n7,3:1\n% 4,5:2\n"])
def test_comments_are_skipped(read, text):
    x, _, classes = read(text)
    assert (x[..., 0].tolist(), classes) == ([[7, 3]], [1])
