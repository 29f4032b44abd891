import importlib
from pathlib import Path

import pytest

import matcher

for package in ("Bio", "ipykernel", "ipywidgets", "matplotlib"):
    pytest.importorskip(package, reason="the notebooks need the notebook extra")
nbclient = pytest.importorskip("nbclient", reason="running a notebook needs the test extra")
nbformat = pytest.importorskip("nbformat", reason="running a notebook needs the test extra")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_notebook(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel chooses the one that draws inline

    def execute_notebook(notebook):
        nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": str(EXAMPLES)}}).execute()
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    return execute_notebook


def get_outputs(outputs, mime_type):
    return [output.data[mime_type] for output in outputs if mime_type in output.get("data", {})]


@pytest.mark.parametrize(
    ("name", "finding"), [("clean_a_vendor_list", "582 rows"), ("the_method_step_by_step", "0.7687")]
)
def test_an_example_runs_and_draws_its_pictures(run_notebook, name, finding):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    outputs = run_notebook(notebook)
    plotting = [cell for cell in notebook.cells if cell.cell_type == "code" and "plots." in cell.source]
    assert len(get_outputs(outputs, "image/png")) == len(plotting) == 4
    html = "".join(get_outputs(outputs, "text/html"))
    assert finding in html and "Evidence" in html
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


def test_progress_is_a_widget_and_not_lines_of_text(run_notebook):
    code = "import matcher\nmatcher.normalize([f'Oak {row} Ltd' for row in range(140_000)], progress={});"
    loud, quiet = (nbformat.v4.new_code_cell(code.replace("{}", progress)) for progress in ("True", "False"))
    notebook = nbformat.v4.new_notebook(cells=[loud, quiet])
    outputs = run_notebook(notebook)
    bars = [get_outputs(cell.outputs, "application/vnd.jupyter.widget-view+json") for cell in notebook.cells]
    assert bars[0] and not bars[1]
    assert not [output for output in outputs if "%" in output.get("text", "")]


def test_importing_ipykernel_brings_no_bars_to_a_pipe(capsys):
    importlib.import_module("ipykernel.kernelapp")
    matcher.normalize([f"Oak {row} Ltd" for row in range(140_000)])
    assert "%" not in capsys.readouterr().err
