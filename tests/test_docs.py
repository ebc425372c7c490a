"""Docstring examples, the manual's snippets and the notebooks all run."""

import contextlib
import doctest
import importlib
import pkgutil
import re

import nbformat
import pytest
from matplotlib import pyplot

import keras_seq
from tests.helpers import ROOT
from tests.notebook_runner import NOTEBOOKS, execute

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_docstring_examples():
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(keras_seq.__path__, "keras_seq.")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.stem
)
def test_snippets(page, tmp_path):
    names = {}
    with contextlib.chdir(tmp_path):
        for snippet in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(re.sub(r"\bepochs=\d+", "epochs=1", snippet).replace("max_minutes=1", "max_minutes=0.05"), names)
    pyplot.close("all")
    assert "ks" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks(path, real_data):
    for notebook in nbformat.read(path, as_version=4), execute(path, real_data, EPOCHS=2, MINUTES=0.05, EXAMPLES=320):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        assert any("image/png" in output.get("data", ()) for output in outputs)
        assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
