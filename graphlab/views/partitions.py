"""The partition view: subgraphs coloured by backend, before and after fusion, with the reason on every cut."""

from __future__ import annotations

from importlib.util import find_spec

from graphlab.backends import NAMES
from graphlab.debugger.reports.partition import Partition
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.views.operator_names import read_operators
from graphlab.views.overlay import Overlay
from graphlab.views.view import ACCELERATOR, Settings, Subject, View, render
from graphlab.views.wording import kernel_text

_TONES = {"onednn": "green", "cupy": "sky", "onnxruntime": "pink", "numpy": "grey"}


def partition_view(subject: Subject, settings: Settings) -> View:
    backends = [name for name in (*NAMES, "onnxruntime") if name in ("numpy", "onednn") or find_spec(name)]
    try:
        partition = subject.partition(settings)
    except GraphlabError as error:
        context = {"partition": None, "backends": [*backends, ACCELERATOR], "backend": settings.backend}
        return View(regions=render("partition", subject, settings, **context) | {"notice": str(error)})
    bonds = {node: number for number, subgraph in enumerate(partition.subgraphs) for node in subgraph.nodes}
    tones: dict[Node | Value, str] = {
        node: _TONES.get(subgraph.backend, "orange") for subgraph in partition.subgraphs for node in subgraph.nodes
    }
    kernels: dict[Node | Value, str] = {
        subgraph.nodes[0]: kernel_text(subgraph.kernel).partition(" ")[0] if subgraph.kernel else f"region {number + 1}"
        for number, subgraph in enumerate(partition.subgraphs)
        if subgraph.kernel != subgraph.nodes[0].op or len(subgraph.nodes) > 1
    }
    marks: dict[Value, list[str]] = {}
    for cut in partition.cuts:
        marks.setdefault(cut.value, []).append(cut.reason or partition.why(cut.producer))
    cuts = [(cut, cut.reason or partition.why(cut.producer)) for cut in partition.cuts]
    regions = render(
        "partition",
        subject,
        settings,
        partition=partition,
        backend=partition.backend,
        backends=list(dict.fromkeys([*backends, ACCELERATOR, partition.backend])),
        tone=_TONES.get(partition.backend, "orange"),
        placed=len(bonds),
        unknown=read_operators(settings.supported, subject.nodes)[1],
        cuts=sorted(cuts, key=lambda entry: -(entry[0].bytes or 0)),
        crossing=sum({cut.value: cut.bytes or 0 for cut in partition.cuts}.values()),
    )
    overlay = Overlay(tones, kernels, bonds=bonds, cuts=marks)
    fused_first = sorted((subgraph.nodes for subgraph in partition.subgraphs), key=lambda nodes: len(nodes) == 1)
    first = max(fused_first[:3], key=len, default=[None])[0]
    return View(
        overlay,
        regions,
        first,
        bonds if settings.fused else None,
        caption=f"What runs together on {partition.backend}.",
    )


def explanation(partition: Partition, node: Node) -> str:
    """Where a node runs, and then why its subgraph ends where it does."""
    return "\n".join(sorted(partition.why(node).splitlines(), key=lambda line: " runs on " not in line))
