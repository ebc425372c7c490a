"""Runs the bindings in a process that has none of the frameworks."""

import os
import shutil
import subprocess
import sys

import pytest

from keras_seq._native import library
from tests.helpers import ROOT

CPP = ROOT / "keras_seq/_native/cpp"
HAS_COMPILER = shutil.which("g++") or shutil.which("clang++")
needs_kernel = pytest.mark.skipif(not (library.built() or HAS_COMPILER), reason="needs a C++ compiler")

_START = f"""
import sys, types
sys.path.append({str(ROOT / "tests/_native")!r})
sys.modules["keras_seq"] = package = types.ModuleType("keras_seq")
package.__path__ = [{str(ROOT / "keras_seq")!r}]
import exact, numpy as np
from keras_seq._native import arrays, library, recurrence
"""


def run_alone(code, **environment):
    """Returns what the code printed."""
    command = [sys.executable, "-c", _START + code]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout
