"""Runs the notebooks without downloads. As a script, it saves those named, or all, with their new outputs."""

import itertools
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
DOWNLOADS = ["ford_a/*.tsv", "silverbox/*.csv", "bank_marketing/*.zip", "tfrecords/mnist.tfrecord"]


def execute(path, data, **settings):
    """The notebook with its outputs. A setting like `EPOCHS=2` replaces the number in a line like `EPOCHS = 30`."""
    notebook = nbformat.read(path, as_version=4)
    for cell, (name, value) in itertools.product(notebook.cells, settings.items()):
        cell.source = re.sub(rf"(?m)^{name} = \d+", f"{name} = {value}", cell.source)
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "keras/datasets")
        cache.mkdir(parents=True)
        for file in (file for pattern in DOWNLOADS for file in Path(data).glob(pattern)):
            shutil.copy(file, cache)
        environment = {**os.environ, "KERAS_HOME": str(cache.parent), "TF_CPP_MIN_LOG_LEVEL": "3"}
        environment.pop("MPLBACKEND", None)
        client = nbclient.NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True)
        client.execute(cwd=scratch, env=environment)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # TensorFlow's start-up messages say nothing about the notebook.
            cell.outputs = [output for output in cell.outputs if "absl::InitializeLog" not in output.get("text", "")]
    return notebook


if __name__ == "__main__":
    for path in NOTEBOOKS:
        if path.stem in sys.argv[1:] or not sys.argv[1:]:
            nbformat.write(execute(path, os.environ["KERAS_SEQ_DATA"]), path)
