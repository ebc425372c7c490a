"""What tests in several folders share."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from hypothesis import strategies as st

ROOT = Path(__file__).parent.parent

tensorflow_only = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend")
# Keras warns of each layer that has nothing to quantize.
quantize_skips_layers = pytest.mark.filterwarnings(
    "ignore:.*(do not support quantization|does not have a `quantize`):UserWarning"
)
# For an estimator that is given noise, or is not trained.
may_learn_nothing = pytest.mark.filterwarnings("ignore:The model is no better than a constant:UserWarning")
# For a table in which one column decides the label.
may_be_given_away = pytest.mark.filterwarnings("ignore:The column .* alone gives the label away:UserWarning")


def thorough(*values):
    """A case of a parametrized test that only `make thorough` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def slope(layer, x):
    """The gradient of the sum of the first outputs, with respect to the inputs."""
    x = keras.ops.convert_to_tensor(x)
    if keras.backend.backend() == "jax":
        return numpy(sys.modules["jax"].grad(lambda x: layer(x)[:, 0].sum())(x))
    if keras.backend.backend() == "torch":
        return numpy(sys.modules["torch"].autograd.grad(layer(x.requires_grad_())[:, 0].sum(), x)[0])
    with sys.modules["tensorflow"].GradientTape() as tape:
        tape.watch(x)
        total = layer(x)[:, 0]
    return numpy(tape.gradient(total, x))


def run_python(*arguments, returncode=0, **environment):
    """Runs a new interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == returncode, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def weights_digest(variables):
    return hashlib.sha256(b"".join(numpy(variable).tobytes() for variable in variables)).hexdigest()


@st.composite
def damaged(draw, original):
    """Bytes that are cut, extended, or overwritten in a few places."""
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        start, new = (
            draw(st.integers(0, len(data))),
            draw(st.sampled_from([b"\xff" * 4, b"\x7f"]) | st.binary(max_size=8)),
        )
        data[start : draw(st.sampled_from([start + len(new), len(data)]))] = new
    return bytes(data)
