import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import read_ucr
from tests.helpers import damaged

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
        ('1,"1,300.5"\n', {}, "line 1: a quoted value holds the separator"),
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


ARFF = "% credit\n@relation r\n@attribute t0 numeric\n@attribute 't 1' REAL\n@attribute target {a,'b, c'}\n@data\n"
RELATIONAL = (
    "@relation r\n@attribute all relational\n@attribute t0 numeric\n@attribute t1 numeric\n@end all\n"
    "@attribute target numeric\n@data\n"
)
STAMPED = "@timeStamps true\n@classLabel true a b\n@data\n"


@pytest.mark.parametrize(
    ("text", "x", "y", "classes"),
    [
        (ARFF + "1,?,'b, c'\n3, 4, a\n", [[[1], [NAN]], [[3], [4]]], [1, 0], ["a", "b, c"]),
        (RELATIONAL + "'1,2\\n3,4',0.1\n", [[[1, 3], [2, 4]]], [0.1], None),
        ("@classLabel false\n@targetLabel true\n@data\n1,2:0.1\n3,4:-7\n", [[[1], [2]], [[3], [4]]], [0.1, -7], None),
        ("@dimensions 2\n@seriesLength 2\n" + TS + "1,2:?:up\n", [[[1, NAN], [2, NAN]]], [1], ["down", "up"]),
        (STAMPED + "(3,4),(0,1),(1,2):(1,7):b\n", [[[1, NAN], [2, 7], [NAN, NAN], [4, NAN]]], [1], ["a", "b"]),
        (
            STAMPED + "(2020-01-01 08:00:00,1),(2020-02-01 08:00:00,2),(2020-03-01,3):a",
            [[[1], [2], [3]]],
            [0],
            ["a", "b"],
        ),
        ("caf\u00e9,1\ncafe\u0301,2\n", [[[1]], [[2]]], [0, 0], ["caf\u00e9"]),
    ],
)
def test_the_archives_other_forms(read, text, x, y, classes):
    found = read(text)
    np.testing.assert_array_equal(found.x, x)
    assert (found.y.tolist(), found.classes) == (y, classes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@dimensions 2\n" + TS + "1,2:up\n", "line 5: expected 2 channels as the header says"),
        ("@univariate true\n" + TS + "1:2:up\n", "line 5: expected 1 channels"),
        ("@seriesLength 3\n" + TS + "1,2:up\n", "line 5: expected 3 values"),
        ("@equalLength true\n" + TS + "1,2:up\n1:up\n", "line 6: expected 2 values"),
        ("@class_label false\n@data\n1,2:3,4\n", "set `labelled` to false"),
        ("@data\n1,2:3,4\n", "set `labelled` to false"),
        ("@targetLabel true\n@data\n1,2:?\n", "line 3: expected a number as the target"),
        (STAMPED + "(0,1),(2,1),(7,1):a\n", "line 4: .* not evenly spaced"),
        (STAMPED + "(0,1),(1,1),(1e12,1):a\n", "line 4: .* not evenly spaced"),
        (STAMPED + "(0,1),(0,2):a\n", "line 4: channel 1 repeats a time stamp"),
        (STAMPED + "(01/02/2020,1):a\n", "line 4: expected a time stamp"),
        (STAMPED + "(0,1),(1:a\n", "line 4: expected pairs"),
        (ARFF + "1,a\n", "line 7: expected 2 values and a label"),
        (ARFF + "1,2,3,a\n", "line 7: .* found the label '3,a'"),
        (ARFF + "{0 1}\n", "sparse ARFF"),
        (ARFF.replace("t0 numeric", "id string") + "x,2,a\n", "line 3: expected a numeric ARFF attribute"),
        ("@relation r\n@attribute t0 real\n@attribute t1 real\n@data\n1,2\n", "set `labelled` to false"),
        ("nm,900,850,790,700\n1,5,3,2,4\n2,4,4,0,1\n", "line 1 looks like a header"),
        ("time,x,y\n0,1,2\n", "windows_from_table"),
        ("".join(f"2020-05-01 08:00:{i:02},{i % 3},2\n" for i in range(30)), "windows_from_table"),
    ],
)
def test_rows_are_held_to_their_header(read, text, message):
    with pytest.raises(ValueError, match=r"signals\.txt.*" + message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(f"{i / 64},{i % 3},2\n" for i in range(30)), "windows_from_table"),
        ("a,1,2\nb,3,1\nTotal,4,3\n", "line 3 is the sum"),
        ("a,1,2\nb,3,1\nAverage,2,1.5\n", "line 3 is the mean"),
        ("".join(f"{i // 1.1},{i % 3},2\n" for i in range(30)), "windows_from_table"),
        ("a,5,2\nb,1,300.5,2\n", "line 2 may have commas between thousands"),
        ("walk,1\nwalk.,2\n", "look alike"),
    ],
    ids=range(6),
)
def test_a_doubtful_file_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_listed_classes_settle_the_doubt(read):
    assert read("a,1,2\nb,3,1\nTotal,4,3\n", classes=["a", "b", "Total"]).y.tolist() == [0, 1, 2]
    assert read("".join(f"{i},{i % 3},2\n" for i in range(30)), classes=range(30)).y.tolist() == list(range(30))


@pytest.mark.parametrize(("text", "y"), [(TS + "1,2:UP\n", 1), (TS + "1,2:down\n", 0), (ARFF + "1,2,'b, c'\n", 1)])
def test_a_class_that_the_header_declares_keeps_its_number(read, text, y):
    found = read(text)
    assert (found.y.tolist(), len(found.classes)) == ([y], 2)


@given(data=st.data(), text=st.sampled_from([ARFF + "1,2,a\n", RELATIONAL + "'1,2',3\n", STAMPED + "(0,1),(1,2):a\n"]))
def test_a_damaged_file_is_read_or_named(tmp_path_factory, data, text):
    path = tmp_path_factory.mktemp("ucr") / "signals"
    path.write_bytes(data.draw(damaged(text.encode())))
    try:
        outcome = read_ucr(path).x.ndim == 3
    except ValueError as error:
        outcome = str(path) in str(error)
    assert outcome


def test_real_targets(real_data):
    x, y, classes = read_ucr(real_data / "covid/Covid3Month_TRAIN.ts")
    assert (x.shape, y.shape, y.dtype, classes) == ((140, 84, 1), (140,), "float64", None)
