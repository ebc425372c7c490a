import ast

import pytest

from tests.helpers import ROOT, run_python

ALLOWED = {"models": {"layers", "optimizers", "losses", "metrics"}, "callbacks": {"metrics", "optimizers"}}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way_and_use_nothing_private():
    for path in (ROOT / "keras_seq").rglob("*.py"):
        part = path.relative_to(ROOT / "keras_seq").parts[0].removesuffix(".py")
        for module in imported_modules(path):
            assert not module.startswith(("keras.src", "tensorflow.python", "pickle")), path
            if module.startswith("keras_seq.") and part not in ("cli", "__init__", "__main__"):
                other = module.split(".")[1]
                assert other == part or other.startswith("_") or other in ALLOWED.get(part, ()), (path, module)


@pytest.mark.slow
def test_importing_is_silent_changes_nothing_and_needs_no_tensorflow():
    code = """
import sys
sys.modules["tensorflow"] = None
import os, random, signal, keras, numpy as np

def settings():
    return random.getstate(), np.random.get_state()[1].tolist(), signal.getsignal(signal.SIGINT), keras.config.floatx()

before = settings()
import keras_seq as ks
assert settings() == before
model = ks.models.AutoFM([2, 2])
model.compile()
model.fit(np.eye(2, dtype=int), np.arange(2), verbose=0, callbacks=[ks.callbacks.Sparsity()])
"""
    assert run_python("-c", code, KERAS_BACKEND="jax") == ""
