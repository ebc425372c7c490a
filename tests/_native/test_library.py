import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq._native import filters, interactions, library
from keras_seq._native.recurrence import Operands, Options, Recurrence
from tests._native import exact
from tests.helpers import ROOT, thorough

COMPILER = shutil.which("g++") or shutil.which("clang++")
pytestmark = pytest.mark.skipif(not (library.built() or COMPILER), reason="needs a C++ compiler")
LSTM = Options(is_gru=False, reverse=False, sequences=True, threads=2)


def example(options=LSTM, sizes=(5, 4, 3, 6), masked=True):
    return exact.operands(np.random.default_rng(0), options.is_gru, *sizes, masked)


@pytest.mark.parametrize("lanes", list(library.INSTRUCTION_SETS))
@settings(max_examples=60)
@given(
    options=st.builds(Options, st.booleans(), st.booleans(), st.booleans(), st.integers(1, 3)),
    sizes=st.tuples(st.integers(1, 45), st.integers(1, 12), st.integers(1, 70), st.integers(1, 83)),
    masked=st.booleans(),
)
def test_results_and_gradients_at_each_vector_width(lanes, options, sizes, masked):
    if lanes > library.widest():
        pytest.skip("this processor has no such vectors")
    with mock.patch.multiple(library, widest=lambda: lanes, _WORK_PER_THREAD=1):
        exact.check(Recurrence(options), example(options, sizes, masked), np.random.default_rng(1))


@pytest.mark.parametrize("lanes", list(library.INSTRUCTION_SETS))
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), threads=st.integers(1, 3))
def test_pooled_convolutions_and_interactions_at_each_vector_width(lanes, seed, threads):
    if lanes > library.widest():
        pytest.skip("this processor has no such vectors")
    with mock.patch.multiple(library, widest=lambda: lanes, _WORK_PER_THREAD=1):
        exact.check_filters(filters, np.random.default_rng(seed), threads)
        exact.check_interactions(interactions, np.random.default_rng(seed), threads)


def test_the_filters_check_shapes_and_types():
    x, kernel, bias, ends = (np.ones(shape, "float32") for shape in [(2, 5, 3), (3, 3, 4), 4, 2])
    with pytest.raises(ValueError, match="`kernel` must have the shape"):
        filters.max_pooled(2, 1, x, kernel[:, 1:], bias, bias, ends)
    with pytest.raises(TypeError, match="`ends` must be float32"):
        filters.max_pooled(2, 1, x, kernel, bias, bias, ends.astype(int))


def test_the_interactions_check_shapes_and_types():
    x, weights, total = np.ones((2, 3, 4), "float32"), np.ones(1, "float32"), interactions.WeightedSum([(0, 2)], 3)
    with pytest.raises(ValueError, match="`x` must have the shape"):
        total(1, x[:, 1:], weights)
    with pytest.raises(TypeError, match="`weights` must be float32"):
        total(1, x, weights.astype(int))
    with pytest.raises(ValueError, match="field numbers below 2"):
        interactions.WeightedSum([(0, 2)], 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only there are threads moved")
def test_the_caller_keeps_its_cores():
    recurrence, arrays, cores = Recurrence(LSTM), example(), os.sched_getaffinity(0)
    with mock.patch.object(library, "_WORK_PER_THREAD", 1):
        for _ in range(300):
            recurrence.forward(False, *arrays)
    assert os.sched_getaffinity(0) == cores


def test_an_earlier_pass_is_run_again_and_every_run_gives_the_same_bits():
    recurrence, arrays = Recurrence(LSTM), example(sizes=(33, 50, 9, 40))
    *results, ticket = recurrence.forward(True, *arrays)
    gradients = recurrence.backward(ticket, *results, *arrays)
    *_, stale = recurrence.forward(True, *arrays)
    recurrence.forward(True, -arrays[0], *arrays[1:])
    np.testing.assert_equal(recurrence.backward(stale, *results, *arrays), gradients)


@pytest.mark.parametrize("is_gru", [False, True])
def test_nan_stays_in_its_row_and_out_of_masked_steps(is_gru):
    recurrence = Recurrence(LSTM._replace(is_gru=is_gru))
    x, mask, *others = example(recurrence.options)
    x[~mask] = np.nan
    *results, ticket = recurrence.forward(True, x, mask, *others)
    assert all(np.isfinite(each).all() for each in [*results, *recurrence.backward(ticket, *results, x, mask, *others)])
    mask[2], x[2] = True, np.nan
    assert np.isnan(recurrence.forward(False, x, mask, *others)[1]).any(axis=1).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e30])
def test_tiny_and_huge_inputs(scale):
    x, mask, h, c, kernel, recurrent, bias = example()
    arrays = [x * np.float32(scale), mask, 0 * h, 0 * c, kernel, recurrent, 0 * bias]
    wanted = exact.expected(LSTM, *arrays)[0]
    np.testing.assert_allclose(Recurrence(LSTM).forward(False, *arrays)[0], wanted, atol=1e-5 * min(1, scale))


def test_an_empty_batch_has_no_gradient():
    recurrence, arrays = Recurrence(LSTM), example(sizes=(0, 4, 3, 6), masked=False)
    *results, ticket = recurrence.forward(True, *arrays)
    assert results[0].shape == (0, 4, 6)
    assert not any(each.any() for each in recurrence.backward(ticket, *results, *arrays))


@pytest.mark.parametrize(("place", "name"), list(enumerate(Operands._fields)))
def test_shapes_and_types_are_checked(place, name):
    arrays = example()
    with pytest.raises(TypeError, match=f"`{name}` must be"):
        Recurrence(LSTM).forward(False, *arrays[:place], arrays[place].astype("float64"), *arrays[place + 1 :])
    with pytest.raises(ValueError, match="must have the shape"):
        Recurrence(LSTM).forward(False, *arrays[:place], arrays[place][1:], *arrays[place + 1 :])


def alone(code, **environment):
    """Runs code with the bindings and `exact`, and without the frameworks."""
    code = f"""
import sys, types
sys.path.append({str(ROOT / "tests/_native")!r})
sys.modules["keras_seq"] = package = types.ModuleType("keras_seq")
package.__path__ = [{str(ROOT / "keras_seq")!r}]
import exact, numpy as np
from keras_seq._native import filters, interactions, library, recurrence
{code}"""
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
def test_a_failed_allocation_is_a_memory_error():
    code = """
import resource
shapes = [(1, 1, 1), (1, 0), (1, 4000), (1, 4000), (1, 16000), (4000, 16000), 16000]
arrays = [np.zeros(shape, "float32") for shape in shapes]
arrays[1] = arrays[1].astype(bool)
library.built()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, -1))
try:
    recurrence.Recurrence(recurrence.Options(False, False, False, 1)).forward(False, *arrays)
except MemoryError as error:
    print(error)
"""
    assert "not enough memory for 1 sequences and 4000 units" in alone(code)


SWEEP = """
import itertools, pathlib
kernel = library.opened(pathlib.Path({path!r}))
library.built, library._WORK_PER_THREAD, rng, count = lambda: kernel, 1, np.random.default_rng(0), 0
for lanes in [lanes for lanes in library.INSTRUCTION_SETS if lanes <= kernel.keras_seq_lanes()]:
    library.widest = lambda: lanes
    for *flags, masked in list(itertools.product([False, True], repeat=4)) * 4:
        recurrence._Tape._spare.clear()
        options = recurrence.Options(*flags, int(rng.integers(1, 4)))
        arrays = exact.operands(rng, options.is_gru, *rng.integers(1, [40, 12, 40, 80]), masked)
        exact.check(recurrence.Recurrence(options), arrays, rng)
        exact.check_filters(filters, rng, options.threads)
        exact.check_interactions(interactions, rng, options.threads)
        count += 1
print(count)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="preloads the sanitizer as Linux does")
@pytest.mark.parametrize("compiler", ["g++", thorough("clang++")])
def test_under_sanitizers(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    path, runtime = tmp_path / "kernel.so", "libasan.so" if compiler == "g++" else "libclang_rt.asan-x86_64.so"
    flags = ["-std=c++17", "-O0", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread", "-fno-sanitize-recover=all"]
    flags += ["-fsanitize=address,undefined", *(["-shared-libsan"] if compiler == "clang++" else [])]
    subprocess.run([compiler, *flags, ROOT / "keras_seq/_native/cpp/kernel.cpp", "-o", path], check=True)
    preload = subprocess.check_output([compiler, f"-print-file-name={runtime}"], text=True).strip()
    assert int(alone(SWEEP.format(path=str(path)), LD_PRELOAD=preload, ASAN_OPTIONS="detect_leaks=0")) >= 64
