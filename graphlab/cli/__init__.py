"""The ``graphlab`` command."""

from __future__ import annotations

import argparse
import difflib
import itertools
import json
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata, resources
from pathlib import Path
from typing import Any
from urllib.parse import quote

import graphlab
from graphlab.backends import NAMES, get_backend
from graphlab.cli.check import add_model_options, against_of, check, inputs_of
from graphlab.ir.errors import BackendError, GraphlabError, InputError

TOUR = "01-tour.ipynb"
_MODELS = (".onnx", ".json", ".graphlab", ".params", ".pt", ".pth")
_COMMANDS = ("check", "report", "info")
_USAGE = """graphlab [DIR] [JupyterLab's options]     open JupyterLab on a copy of the notebooks
       graphlab MODEL [JupyterLab's options]     open JupyterLab on a notebook that shows this model
       graphlab check MODEL [--against ENGINE]   look for a NaN and compare, with an exit status for CI
       graphlab report MODEL [-o FILE]           write a page that works offline
       graphlab info                             versions, backends and threads in use"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["check"]:
        return check(arguments[1:])
    try:
        if arguments[:1] == ["report"]:
            _report(arguments[1:])
        elif arguments[:1] == ["info"]:
            argparse.ArgumentParser("graphlab info").parse_args(arguments[1:])
            _info()
        else:
            _lab(arguments)
    except (GraphlabError, OSError) as error:
        print(f"graphlab: {error}", file=sys.stderr)
        return 1
    return 0


def _lab(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("graphlab", _USAGE, allow_abbrev=False)
    parser.add_argument("target", nargs="?", default="graphlab-notebooks", metavar="DIR|MODEL", help="or %(default)s")
    parser.add_argument("--version", action="version", version=f"graphlab {graphlab.__version__}")
    for option in ("port", "ip"):
        parser.add_argument(f"--{option}", help="passed to JupyterLab, as any --option or --option=value is")
    options, passed = parser.parse_known_args(arguments)
    _refuse_mistakes(options.target, [word for word in passed if not word.startswith("-")])
    passed += [f"--{name}={value}" for name in ("port", "ip") if (value := getattr(options, name))]
    target = Path(options.target).expanduser()
    notebook = (notebook_for(target, Path.cwd()) if target.is_file() else copy_notebooks(target)).resolve()
    from jupyterlab.labapp import LabApp

    start = [f"--ServerApp.root_dir={notebook.parent}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    quiet = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with _without_news_prompt():
        LabApp.launch_instance([*start, *quiet, *passed])


def _refuse_mistakes(name: str, surplus: Sequence[str]) -> None:
    """A new folder is made only for a name that looks like neither a command nor a file, or that ends in a slash."""
    target = Path(name).expanduser()
    if not (target.exists() or name.endswith(("/", os.sep))):
        files = {key: file.name for file in target.parent.glob("*") if file.is_file() for key in (file.stem, file.name)}
        models = {key: file for key, file in files.items() if file.lower().endswith(_MODELS)}
        known = {**models, **{name: name for name in _COMMANDS}, "help": "--help", "version": "--version"}
        meant = [known[key] for key in difflib.get_close_matches(target.name.lower(), known, 1, 0.75)]
        if meant or target.suffix[1:2].isalpha():
            hint = f" Did you mean {meant[0]!r}?" if meant else ""
            raise InputError(f"there is no command or file {name!r}.{hint} For a new folder, write '{name}/'.")
    if surplus:
        raise InputError(f"expected one folder or model, but got {name!r} and {surplus[0]!r}; see graphlab --help")


@contextmanager
def _without_news_prompt() -> Iterator[None]:
    """Only a setting stops JupyterLab from asking. This is its default for one run, which a user's own overrides."""
    before = os.environ.get("JUPYTER_CONFIG_PATH")
    with tempfile.TemporaryDirectory() as folder:
        (defaults := Path(folder, "labconfig", "default_setting_overrides.json")).parent.mkdir()
        defaults.write_text(json.dumps({"@jupyterlab/apputils-extension:notification": {"fetchNews": "false"}}))
        os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, [before, folder]))
        try:
            yield
        finally:
            del os.environ["JUPYTER_CONFIG_PATH"]
            os.environ.update({"JUPYTER_CONFIG_PATH": before} if before else {})


def copy_notebooks(folder: Path) -> Path:
    """Copy the notebooks that ``folder`` lacks, touching none that it has, and give the tour's path."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in resources.files("graphlab.notebooks").iterdir():
        if source.name.endswith(".ipynb") and not (folder / source.name).exists():
            _write_trusted(folder / source.name, source.read_text("utf-8"))
    return folder / TOUR


def notebook_for(model: Path, folder: Path) -> Path:
    """The notebook in ``folder`` that opens ``model``. A new one has its picture in place before any cell has run."""
    import nbformat

    location = str(model.resolve())
    for number in itertools.count(1):
        path = folder / f"{model.stem}{f'-{number}' * (number > 1)}.ipynb"
        if not path.exists():
            break
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # It may hold anything.
            found = json.loads(path.read_bytes())
            is_named = any(repr(location) in "".join(cell["source"]) for cell in found["cells"])
            if is_named or found["metadata"].get("graphlab") == {"model": location}:
                return path
    picture = graphlab.show(model).to_svg()
    showing = nbformat.v4.new_code_cell(
        f"%load_ext graphlab\nimport graphlab as gl\n\nmodel = gl.load({location!r})\n%graph model",
        outputs=[nbformat.v4.new_output("display_data", {"image/svg+xml": picture})],
    )
    advice = nbformat.v4.new_markdown_cell("Press Shift+Enter on the cell below to explore the model.")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    about = {"kernelspec": kernel, "graphlab": {"model": location}}
    notebook = nbformat.v4.new_notebook(cells=[advice, showing], metadata=about)
    _write_trusted(path, nbformat.writes(notebook))
    return path


def _write_trusted(path: Path, text: str) -> None:
    """JupyterLab hides the pictures of a notebook that its user has neither run nor trusted."""
    import nbformat.sign

    path.write_text(text, "utf-8")
    nbformat.sign.NotebookNotary().sign(nbformat.reads(text, nbformat.NO_CONVERT))


def _report(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("graphlab report", description="Write a page that works offline.")
    add_model_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="by default, the model's name with .html")
    options = parser.parse_args(arguments)
    output = options.output or Path(f"{options.model.stem}.html")
    if output.is_file() and (page := output.read_bytes()) and " · graphlab</title>".encode() not in page:
        raise InputError(f"'{output}' is there already, and is not a page of graphlab's; choose another name with -o")
    shown: Any = graphlab.load(options.model)
    inputs = options.inputs
    if against := against_of(options):
        inputs = inputs_of(options, shown)[0]
        shown = graphlab.compare(shown, inputs, against, tolerance=options.tolerance, backend=options.backend)
    graphlab.save_html(shown, output, inputs=inputs, backend=options.backend)
    print(output)


def _info() -> None:
    import threadpoolctl

    rows = [("graphlab", graphlab.__version__), ("python", f"{platform.python_version()} on {platform.platform()}")]
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    for name in ("numpy", "onnx", "onnxruntime", "openvino", "torch", "jupyterlab", "anywidget", "pygraphviz"):
        rows.append((name, installed.get(name, "not installed")))
    for name in NAMES:
        try:
            rows.append((f"backend {name}", "the default" if get_backend(name) is get_backend() else "available"))
        except BackendError as error:
            rows.append((f"backend {name}", f"unavailable: {error}"))
    pools = [f"{pool['num_threads']} for {pool['internal_api']}" for pool in threadpoolctl.threadpool_info()]
    rows.append(("threads", ", ".join([f"{os.cpu_count()} cores", *dict.fromkeys(pools)])))
    print("\n".join(f"{name:<16}{text}" for name, text in rows))
