"""A folder to attach to a bug report: the smallest model that shows a finding, with a script that runs it."""

from __future__ import annotations

import argparse
import inspect
import subprocess
import sys
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

import graphlab
from graphlab.backends import NAMES, get_backend
from graphlab.debugger.comparison.engines import ENGINES, openvino_runner
from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.nan.search import Finding
from graphlab.debugger.shrinking.pairs import culprit_of_pair
from graphlab.formats.storage import write_atomically, write_together
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import lineage
from graphlab.ir.types import Array
from graphlab.runtime.inputs import feeds_for

_FILES = ("model.onnx", "inputs.npz", "expected.npz", "reproduce.py")
_SIGNATURE = "written by graphlab check"
_RUN = {
    "onnxruntime": """    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)""",
    "openvino": "    return outputs_of(compiled(path), inputs)",
    **{name: f'    import graphlab\n\n    return graphlab.run(path, inputs, backend="{name}")' for name in NAMES},
}


def require_room(folder: Path, against: Any) -> None:
    if isinstance(against, Path) and against.suffix.lower() == ".npz":
        raise InputError("--shrink needs an engine or a model that it can run again, and dumped tensors are neither")
    script, taken = folder / _FILES[-1], [name for name in _FILES if (folder / name).exists()]
    if taken and not (script.is_file() and _SIGNATURE.encode() in script.read_bytes()):
        raise InputError(f"'{folder / taken[0]}' is there already, and is no reproducer's; give --shrink a new folder")


def write_reproducer(
    folder: Path, inputs: Any, result: Comparison | Finding, against: Any, options: argparse.Namespace
) -> str:
    """Gives a sentence on what was written."""
    graph, engine, expected = result.graph, "onnxruntime", None
    if isinstance(result, Finding):
        small = graphlab.shrink(graph, inputs, partial(_has_nan, cause=result.node, backend=options.backend))
    elif isinstance(against, Path):
        small, expected = culprit_of_pair(result, feeds_for(graph, inputs), graphlab.load(against))
    else:
        is_theirs = against in (*ENGINES, *NAMES) and against in result.against.lower()
        engine = against if is_theirs else get_backend(options.backend).name
        settings = {"against": engine, "tolerance": options.tolerance, "backend": "numpy"}
        small = graphlab.shrink(graph, inputs, partial(_differs, needs_culprit=bool(result.culprits), **settings))
    arrays = small.example_inputs()
    expected = expected or graphlab.run(small, arrays, backend="numpy")
    helpers = [
        inspect.getsource(f) for f in (openvino_runner.compiled, openvino_runner.outputs_of) if engine == "openvino"
    ]
    script = resources.files("graphlab.cli").joinpath("reproduce.py.txt").read_text("utf-8")
    script = script.format(
        signature=_SIGNATURE,
        engine=engine,
        helpers="".join(f"{source}\n\n" for source in helpers),
        run=_RUN[engine],
        tolerance=result.tolerance if isinstance(result, Comparison) else None,
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "reproduce.py", script.encode())
    small.save(folder / "model.onnx")
    named = {"inputs.npz": arrays, "expected.npz": dict(zip(small.outputs, expected, strict=True))}
    write_together({folder / name: partial(_write_arrays, content) for name, content in named.items()})
    status = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, check=False).returncode
    outcome = {0: f"does not show the fault on {engine}", 1: "shows the fault"}.get(status, f"cannot run {engine} here")
    return f"Wrote {small!r} to '{folder}', whose reproduce.py {outcome}."


def _has_nan(graph: Graph, inputs: Any, cause: Node | Value | None, backend: str | None) -> bool:
    finding = graphlab.find_nan(graph, inputs, backend=backend)
    found: Any = finding.node
    return found is not None and any(source is cause for source in lineage(found))


def _differs(graph: Graph, inputs: Any, needs_culprit: bool, **settings: Any) -> bool:
    comparison = graphlab.compare(graph, inputs, **settings)
    return not comparison.ok and bool(comparison.culprits or not needs_culprit)


def _write_arrays(arrays: dict[str, Array], file: Any) -> None:
    """``savez`` would take a tensor named ``file`` for its own argument."""
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
