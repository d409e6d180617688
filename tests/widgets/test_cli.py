"""The ``graphlab`` command. The browser tests start their JupyterLab through it too."""

import nbformat
import pytest
from jupyterlab.labapp import LabApp

from graphlab import cli
from tests.showpieces import convolution


@pytest.fixture
def launches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr(LabApp, "launch_instance", (launched := []).append)
    return launched


def test_notebooks_are_copied_without_overwriting_edits(launches, tmp_path, monkeypatch):
    (shipped := tmp_path / "shipped").mkdir()
    for name in (cli.TOUR, "02-other.ipynb"):
        nbformat.write(nbformat.v4.new_notebook(), shipped / name)
    monkeypatch.setattr(cli.resources, "files", lambda package: shipped)
    (mine := tmp_path / "mine").mkdir()
    (mine / cli.TOUR).write_text("my edits")
    assert cli.main(["--port", "9999", "mine", "--no-browser"]) == 0
    assert (mine / cli.TOUR).read_text() == "my edits" and (mine / "02-other.ipynb").exists()
    (options,) = launches
    assert {"--no-browser", "--port=9999", f"--LabApp.default_url=/lab/tree/{cli.TOUR}"} <= set(options)
    assert not any("token" in option for option in options)


def test_a_model_reopens_its_own_notebook_and_no_other(launches, tmp_path):
    convolution().save("it's a net.graphlab")
    (tmp_path / "it's a net.ipynb").write_text("about something else")
    assert cli.main(["it's a net.graphlab"]) == 0
    notebook = nbformat.read(path := tmp_path / "it's a net-2.ipynb", 4)
    assert repr(str(tmp_path / "it's a net.graphlab")) in notebook.cells[1].source
    assert "conv2" in notebook.cells[1].outputs[0].data["image/svg+xml"]
    notebook.cells[1].source = "my own work"
    nbformat.write(notebook, path)
    assert cli.main(["it's a net.graphlab"]) == 0
    assert launches[0] == launches[1] and "my own work" in path.read_text() and len([*tmp_path.glob("*.ipynb")]) == 2


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("chekc net.onnx", "'check'"),
        ("inof", "'info'"),
        ("help", "'--help'"),
        ("net.onx", "'net.onnx'"),
        ("net", "'net.onnx'"),
        ("weights.safetensors", "no command or file"),
        ("open net.onnx", "one folder or model"),
    ],
)
def test_a_mistyped_command_or_file_makes_no_folder(launches, tmp_path, capsys, line, hint):
    (tmp_path / "net.onnx").touch()
    assert cli.main(line.split()) == 1
    assert hint in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


@pytest.mark.parametrize("name", ["lessons", "v1.2", "infos/", "my.notebooks/"])
def test_a_new_folder_gets_the_notebooks(launches, tmp_path, name):
    assert cli.main([name]) == 0 and (tmp_path / name / cli.TOUR).exists()


def test_report_writes_a_page(launches, tmp_path):
    convolution().save("net.graphlab")
    assert cli.main(["report", "net.graphlab", "-o", "page.html"]) == 0
    assert "conv2" in (tmp_path / "page.html").read_text("utf-8")


def test_report_replaces_its_own_page_and_no_other(launches, tmp_path, capsys):
    convolution().save("net.graphlab")
    assert [cli.main(["report", "net.graphlab"]) for _ in range(2)] == [0, 0]
    (tmp_path / "net.html").write_text("<h1>Notes</h1>")
    assert cli.main(["report", "net.graphlab"]) == 1
    assert "-o" in capsys.readouterr().err and (tmp_path / "net.html").read_text() == "<h1>Notes</h1>"


@pytest.mark.parametrize("arguments", [["absent.onnx"], ["report", "absent.onnx"]])
def test_a_missing_model_is_one_line_and_starts_nothing(launches, capsys, arguments):
    assert cli.main(arguments) == 1
    assert "absent.onnx" in capsys.readouterr().err and not launches


def test_info_names_the_default_backend(capsys, monkeypatch):
    monkeypatch.setenv("GRAPHLAB_BACKEND", "numpy")
    assert cli.main(["info"]) == 0
    assert "backend numpy   the default" in capsys.readouterr().out
