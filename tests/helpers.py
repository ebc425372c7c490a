"""What tests in several folders share."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import pytest

ROOT = Path(__file__).parent.parent

tensorflow_only = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend")


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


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
