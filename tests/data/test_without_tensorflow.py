import itertools
import json

import numpy as np
import pytest

import keras_seq as ks
from tests.helpers import run_python, tensorflow_only, thorough

SCRIPT = """
import json, sys
sys.modules["tensorflow"] = None
from tests.data.without_tensorflow import main
main(json.loads(sys.argv[1]))
"""


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize(("backend", "drop_remainder"), [("torch", False), thorough("jax", True)])
def test_loaders_give_the_same_batches_and_resume_exactly(backend, drop_remainder):
    options = {"batch_size": 5, "shuffle": True, "seed": 1, "drop_remainder": drop_remainder}
    printed = run_python("-c", SCRIPT, json.dumps(options), KERAS_BACKEND=backend)
    assert printed.count("history, data order") == 2
    found = json.loads(printed.splitlines()[-1])
    endless = ks.data.array_dataset(np.arange(22), **options, repeat=True)
    expected = [batch.tolist() for batch in itertools.islice(endless.as_numpy_iterator(), 15)]
    steps = 4 if drop_remainder else 5
    assert found["repeating"] == expected[:12]
    # On some backends Keras reads a first batch to build the model, which uses up a pass.
    assert found["epochs"] in (expected[: 2 * steps], expected[steps : 3 * steps])
    assert found["steps"] in (expected[:8], expected[steps : steps + 8])
