"""The example notebook, cell by cell, in a real kernel."""

from driver import require

require("nbclient", "ipykernel", "matplotlib")

import csv
import re

import nbclient
import nbformat
import pytest
from driver import SOURCE, losses, skip_under_address_sanitizer
from python_package import use_package


@pytest.mark.usefixtures("trainer")
def test_it_goes_from_files_to_the_right_labels(monkeypatch):
    skip_under_address_sanitizer()
    use_package(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two ranks would need two GPUs
    notebook = nbformat.read(SOURCE / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".", timeout=600)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Job: 2 ranks" in printed and "\repoch " in printed and "\x1b" not in printed
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    curve = losses("runs/notebook")
    assert sum(curve[-5:]) < sum(curve[:5]) - 1
    assert int(re.search(r"Balanced accuracy: (\d+)%", printed)[1]) >= 80
    with open("labels.csv", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert len(labels) == 6
    assert sum(label == ["dots", "rings", "stripes"][i % 3] for i, label in enumerate(labels)) >= 5
