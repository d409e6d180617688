"""Runs notebooks and stores their outputs: ``python -m graphlab.notebooks.refresh [NOTEBOOK ...]``.

Without arguments it takes all of them, the one that downloads a model included.
"""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from graphlab.widgets.understudy import image

_WIDGET = "application/vnd.jupyter.widget-view+json"
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def execute(path: Path, backend: str) -> NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True)
    client.execute(env=os.environ | {"GRAPHLAB_BACKEND": backend})
    return notebook


def refresh(path: Path) -> None:
    notebook = execute(path, "onednn")
    notebook.metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = lasting(cell.outputs)
    nbformat.write(notebook, path)


def lasting(outputs: Iterable[NotebookNode]) -> list[NotebookNode]:
    """The outputs that are worth saving. A widget dies with its kernel, so only its picture is, if it has one."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        is_progress_bar = data.pop(_WIDGET, None) and "image/svg+xml" not in data
        if not is_progress_bar and "gl-understudy" not in data.get("text/html", ""):
            kept.append(output)
        if "image/svg+xml" in data:  # JupyterLab shows no SVG output in a notebook that it does not trust.
            data["text/html"] = image(data["image/svg+xml"])
    return kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    for path in parser.parse_args().notebooks:
        refresh(path)
        print(f"{path.name}: {path.stat().st_size // 1000} KB")
