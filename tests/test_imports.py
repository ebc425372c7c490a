import ast
import graphlib

import pytest

from tests.helpers import ROOT, run_python

PACKAGE = ROOT / "keras_seq"
#: Each part may import those on its own level and below.
LEVELS = [
    {"_core"},
    {"_native"},
    {"_backend"},
    {"layers", "optimizers", "losses", "metrics"},
    {"models", "callbacks", "data", "datasets", "distribute", "plots"},
    {"estimators"},
    {"cli"},
    {"", "__main__"},
]
LEVEL = {part: number for number, parts in enumerate(LEVELS) for part in parts}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """The modules that one imports anywhere, also inside a function or for the type checker."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in TREES else node.module


def part(module):
    return f"{module}.".split(".")[1]


def test_imports_point_one_way_and_use_nothing_private():
    for module in TREES:
        for other in imports(module):
            assert not other.startswith(("keras.src", "tensorflow.python", "pickle")), module
            assert other not in TREES or LEVEL[part(other)] <= LEVEL[part(module)], (module, other)
            assert part(module) != "_core" or other.split(".")[0] not in ("keras", "tensorflow"), module


@pytest.mark.parametrize("unit", [str, part], ids=["modules", "parts"])
def test_no_imports_form_a_circle(unit):
    graph = {unit(module): set() for module in TREES}
    for module in TREES:
        graph[unit(module)] |= {unit(other) for other in imports(module) if other in TREES} - {unit(module)}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_only_checkpoint_sees_the_inside_of_fit():
    users = [module for module in TREES if "keras_seq._backend.fit_loop" in imports(module)]
    assert users
    assert [module for module in users if not module.startswith("keras_seq.callbacks.checkpoint.")] == []


def test_few_annotations_are_a_bare_any():
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    found = [
        ast.unparse(note) for node in nodes if (note := getattr(node, "annotation", getattr(node, "returns", None)))
    ]
    assert found.count("Any") < 0.1 * len(found)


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
