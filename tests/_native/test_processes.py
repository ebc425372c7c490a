"""The kernel among threads, across a fork, short of memory, and under sanitizers."""

import concurrent.futures
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from keras_seq._native import library
from keras_seq._native.pooled_convolution import TrainingStage
from keras_seq._native.recurrence import Recurrence
from tests._native import exact
from tests._native.processes import CPP, needs_kernel, run_alone
from tests.helpers import thorough

pytestmark = needs_kernel
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's own calls")


def results_and_gradients(seed):
    rng = np.random.default_rng(seed)
    x, kernel, gamma, beta = exact.normal(rng, (9, 70, 3), (5, 3, 20), 20, 20)
    cases = [
        (Recurrence(False, False, True, 3), exact.recurrence_operands(rng, False, 13, 9, 4, 20, True)),
        (TrainingStage(4, 1e-3, 3), [x, kernel, np.full(9, 70, "float32"), gamma, beta]),
    ]
    found = []
    for operation, operands in cases:
        results, tape = operation.record(*operands)
        found += results + operation.backward(tape, results, operands)
    return found


@mock.patch.object(library, "_WORK_PER_THREAD", 1)
def test_calls_from_several_threads_give_the_bits_of_a_single_call():
    expected = [results_and_gradients(seed) for seed in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(results_and_gradients, [0, 1, 2, 3] * 50))
    np.testing.assert_equal(found, expected * 50)


@linux_only
@mock.patch.object(library, "_WORK_PER_THREAD", 1)
def test_the_caller_keeps_its_cores():
    cores = os.sched_getaffinity(0)
    for seed in range(50):
        results_and_gradients(seed)
    assert os.sched_getaffinity(0) == cores


FORKS = """
import os, signal, threading
library._WORK_PER_THREAD = 1
lstm = recurrence.Recurrence(False, False, True, 3)
operands = exact.recurrence_operands(np.random.default_rng(0), False, 12, 20, 4, 20, False)
expected = lstm.record(*operands)[0][0]

def keep_busy():
    while not is_done:
        lstm.record(*operands)

is_done = False
busy = threading.Thread(target=keep_busy)
busy.start()
codes = []
for _ in range(50):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        is_right = np.array_equal(lstm.record(*operands)[0][0], expected)
        has_own_helpers = len(os.listdir("/proc/self/task")) >= 3
        os._exit(0 if is_right and has_own_helpers else 1)
    codes.append(os.waitpid(child, 0)[1])
is_done = True
busy.join()
print(set(codes))
"""


@linux_only
def test_a_child_that_is_forked_during_a_call_starts_its_own_threads():
    assert run_alone(FORKS).strip() == "{0}"


LITTLE_MEMORY = """
import resource
shapes = [(1, 1, 1), (1, 0), (1, 4000), (1, 4000), (1, 16000), (4000, 16000), 16000]
operands = [np.zeros(shape, "float32") for shape in shapes]
library.built()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, -1))
try:
    recurrence.Recurrence(False, False, False, 1).forward(*operands)
except MemoryError as error:
    print(error)
"""


@linux_only
def test_a_failed_allocation_is_a_memory_error():
    assert "not enough memory for recurrence_forward with batch=1, steps=1, features=1, units=4000" in run_alone(
        LITTLE_MEMORY
    )


SWEEP = """
import pathlib
kernel = library.open_kernel(pathlib.Path({path!r}))
library.built = lambda: kernel
library._WORK_PER_THREAD = 1
rng = np.random.default_rng(0)
count = 0
for lanes in [lanes for lanes in library.INSTRUCTION_SETS if lanes <= kernel.keras_seq_widest_vector()]:
    library.widest_vector = lambda: lanes
    for check in exact.CHECKS * 64:
        arrays.ReusedMemory._pool.clear()  # A tape that is larger than needed would hide an overrun.
        check(rng, int(rng.integers(1, 4)))
        count += 1
print(count)
"""


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("compiler", ["g++", thorough("clang++")])
def test_under_sanitizers(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    path = tmp_path / "kernel.so"
    flags = ["-std=c++17", "-O0", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread"]
    flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    runtime = "libasan.so"
    if compiler == "clang++":
        flags.append("-shared-libsan")
        runtime = "libclang_rt.asan-x86_64.so"
    subprocess.run([compiler, *flags, CPP / "kernel.cpp", "-o", path], check=True)
    preload = subprocess.check_output([compiler, f"-print-file-name={runtime}"], text=True).strip()
    printed = run_alone(SWEEP.format(path=str(path)), LD_PRELOAD=preload, ASAN_OPTIONS="detect_leaks=0")
    assert int(printed) >= 64 * len(exact.CHECKS)
