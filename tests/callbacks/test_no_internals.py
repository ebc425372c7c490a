"""The callbacks leave the call stack and the internals of Keras to `_backend`."""

import ast

from tests.helpers import ROOT

SOURCES = sorted((ROOT / "keras_seq" / "callbacks").rglob("*.py"))
STACK_MODULES = {"inspect", "traceback"}
#: Names without an underscore that Keras or Python means for its own use.
INTERNAL_NAMES = {"train_function", "test_function", "predict_function", "make_train_function", "settrace"}


def nodes_of(paths):
    for path in paths:
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def names_that_we_define():
    """The functions of the package, and the attributes that its classes set on themselves."""
    names = set()
    for node in nodes_of((ROOT / "keras_seq").rglob("*.py")):
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return names


def test_no_callback_walks_the_stack():
    imported = set()
    for node in nodes_of(SOURCES):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    assert not imported & STACK_MODULES


def test_no_callback_touches_a_private_attribute_of_another_package():
    used = {node.attr for node in nodes_of(SOURCES) if isinstance(node, ast.Attribute)}
    private = {name for name in used if name.startswith("_") and not name.startswith("__")}
    assert not private - names_that_we_define()
    assert not used & INTERNAL_NAMES
