from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = [pytest.mark.slow, pytest.mark.downloads]


def test_the_tutorial_runs_and_its_model_learns(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/tutorial.ipynb", 4)
    check = "assert result.metrics['cider'] > before.metrics['cider'] + 300 and result.trained_on == 0"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=1800, resources={"metadata": {"path": tmp_path}}).execute()
    assert "sign on a pole." in (tmp_path / "evaluation/report.html").read_text(encoding="utf-8")
