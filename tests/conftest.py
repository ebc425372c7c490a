import gc
import os
import signal
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Idle BLAS and OpenMP threads spin, and take the core of the other worker.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
# The tests' models are tiny, so JAX spends its time compiling.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

import hypothesis
import keras
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

# A job that a shell starts in the background ignores Ctrl-C, which the tests of interrupts need.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tracing makes many small objects, and collecting them at the default rate takes a good part of the run.
gc.freeze()
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KERAS_SEQ_DATA"):
        pytest.skip("set KERAS_SEQ_DATA to the folder of real data sets")
    return Path(os.environ["KERAS_SEQ_DATA"])
