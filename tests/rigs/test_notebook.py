import re

import nbformat
from nbclient import NotebookClient


def test_the_notebook_runs_and_shows_its_results(rig, pytestconfig, tmp_path):
    text = (pytestconfig.rootpath / "examples" / "fashion_mnist.ipynb").read_text()
    notebook = nbformat.reads(text, as_version=4)
    notebook.cells[1].source = notebook.cells[1].source.replace(
        "progress=", f"data_dir={str(rig('fashion-mnist'))!r}, progress="
    )
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "run.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    comparison, evaluation, prediction = (
        each.data["text/html"] for each in outputs if "text/html" in each.get("data", ())
    )
    assert "PyTorch eager on cpu" in comparison
    assert float(re.search(r"([\d.]+)% of 10,000 images right", evaluation)[1]) > 88
    assert prediction.startswith("<p>Ankle boot</p>")
    assert any("Training 100%" in each.get("text", "") for each in outputs)
    assert sum("image/png" in each.get("data", ()) for each in outputs) == 2
