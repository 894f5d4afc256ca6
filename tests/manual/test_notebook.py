"""The example notebook, cell by cell, in a real kernel."""

from driver import require

require("nbclient", "ipykernel", "matplotlib", "torchvision", "safetensors")

import nbclient
import nbformat
import pytest
from driver import BUILD, MPI_ENVIRONMENT, SOURCE, losses, skip_under_address_sanitizer


@pytest.mark.usefixtures("trainer")
def test_it_trains_plots_and_loads_the_encoder(monkeypatch):
    skip_under_address_sanitizer()
    monkeypatch.setenv("TRAINER", str(BUILD / "trainer"))
    for name, value in MPI_ENVIRONMENT.items():
        if "ROOT" not in name and "oversubscribe" not in name + value:  # the notebook's own job
            monkeypatch.setenv(name, value)
    notebook = nbformat.read(SOURCE / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".", timeout=600)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Job: 2 ranks" in printed and "\x1b" not in printed
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "torch.Size([4, 512])" in printed
    curve = losses("runs/notebook")
    assert sum(curve[-5:]) < sum(curve[:5]) - 1
