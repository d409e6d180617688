"""``graphlab check``: the search for a NaN and a comparison, with an exit status for CI."""

from __future__ import annotations

import argparse
import json
import math
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import graphlab
from graphlab.backends import NAMES
from graphlab.cli.reproducer import require_room, write_reproducer
from graphlab.debugger.comparison.engines import ENGINES
from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.nan.search import Finding
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value

WELL, FOUND, UNCHECKED = 0, 1, 2


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays by name; by default random ones")
    others = f"{', '.join((*NAMES, *ENGINES))}, another model, or an .npz file of tensors"
    parser.add_argument("--against", metavar="ENGINE|MODEL", help=others)
    parser.add_argument("--backend", choices=NAMES)
    parser.add_argument("--tolerance", type=float, metavar="E", help="the relative error that is still no fault")


def inputs_of(options: argparse.Namespace, graph: Graph) -> tuple[Any, str]:
    """The inputs, and where they came from."""
    if options.inputs:
        return options.inputs, str(options.inputs)
    return graph.example_inputs(), "the model's own examples" if graph.examples else "random examples"


def against_of(options: argparse.Namespace) -> Any:
    """An engine's name, or else a path."""
    if options.against in (None, *NAMES, *ENGINES):
        return options.against
    if not Path(options.against).expanduser().exists():
        raise InputError(f"--against {options.against!r} is neither a file nor one of {', '.join((*NAMES, *ENGINES))}")
    return Path(options.against).expanduser()


def check(arguments: Sequence[str]) -> int:
    about = "Look for a NaN, and compare with an engine. Exits with 0 if all is well, 1 on a finding, 2 if it cannot."
    parser = argparse.ArgumentParser("graphlab check", description=about)
    add_model_options(parser)
    parser.add_argument("--shrink", type=Path, metavar="DIR", help="write a small reproducer of the finding here")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    try:
        status, lines, facts = _check(options)
    except Exception as error:  # Python's own status for a crash would read as a finding.
        if not isinstance(error, GraphlabError | OSError):
            traceback.print_exc()
        print(f"graphlab: {error}", file=sys.stderr)
        status, lines, facts = UNCHECKED, [], {"error": str(error)}
    if options.json or lines:
        print(json.dumps({"ok": status == WELL, **facts}, indent=2) if options.json else "\n".join(lines))
    return status


def _check(options: argparse.Namespace) -> tuple[int, list[str], dict[str, Any]]:
    graph, against = graphlab.load(options.model), against_of(options)
    if options.shrink:
        require_room(options.shrink, against)
    inputs, source = inputs_of(options, graph)
    finding = graphlab.find_nan(graph, inputs, backend=options.backend)
    comparison = graphlab.compare(graph, inputs, against, tolerance=options.tolerance, backend=options.backend)
    differs = bool(comparison.culprits) or any(output.total_error and not output.ok for output in comparison.outputs)
    results = (finding, comparison) if finding and not differs else (comparison, finding)
    lines = [*map(str, results), f"Inputs: {source}."]
    facts = {"inputs": source, "nan": _finding_facts(finding), "comparison": _comparison_facts(comparison)}
    if options.shrink and (finding or differs):
        try:
            made = write_reproducer(options.shrink, inputs, comparison if differs else finding, against, options)
        except GraphlabError as error:
            made = f"No reproducer was written: {error}"
        lines.append(facts.setdefault("reproducer", made))  # type: ignore[arg-type]
    return FOUND if finding or differs else WELL if comparison.ok else UNCHECKED, lines, facts


def _place(node: Node | Value) -> dict[str, Any]:
    op = node.op if isinstance(node, Node) else node.kind
    return {"node": node.name, "op": op, "source": str(node.source) if node.source else None}


def _number(error: float | None) -> float | str | None:
    """JSON has no infinity."""
    return error if error is None else float(error) if math.isfinite(error) else "inf"


def _finding_facts(finding: Finding) -> dict[str, Any] | None:
    if finding.node is None:
        return None
    facts = {"iteration": finding.iteration, "reaches_output": finding.reaches_output, "verdict": finding.headline}
    return _place(finding.node) | facts


def _comparison_facts(comparison: Comparison) -> dict[str, Any]:
    return {
        "ok": comparison.ok,
        "verdict": comparison.verdict,
        "culprits": [
            _place(row.node)
            | {"iteration": row.iteration, "harm": _number(row.harm), "own_error": _number(row.own_error)}
            for row in comparison.culprits
        ],
        "outputs": [
            {"name": output.name, "ok": bool(output.ok), "total_error": _number(output.total_error)}
            for output in comparison.outputs
        ],
    }
