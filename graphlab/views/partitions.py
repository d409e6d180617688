"""The partition view: subgraphs coloured by backend, before and after fusion, with the reason on every cut."""

from __future__ import annotations

from importlib.util import find_spec

from graphlab.backends import NAMES
from graphlab.debugger.reports.partition import Cut, Partition
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.views.overlay import Overlay
from graphlab.views.view import ACCELERATOR, Settings, Subject, View, render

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
        subgraph.nodes[0]: subgraph.kernel.partition(" ")[0] or f"region {number + 1}"
        for number, subgraph in enumerate(partition.subgraphs)
        if subgraph.kernel != subgraph.nodes[0].op or len(subgraph.nodes) > 1
    }
    firsts: dict[Value, Cut] = {}
    for cut in sorted(partition.cuts, key=lambda cut: (not _is_blamed(cut), cut.consumer not in bonds)):
        firsts.setdefault(cut.value, cut)
    cuts = [(cut, cut.reason or partition.why(cut.producer)) for cut in firsts.values()]
    regions = render(
        "partition",
        subject,
        settings,
        partition=partition,
        backend=partition.backend,
        backends=list(dict.fromkeys([*backends, ACCELERATOR, partition.backend])),
        tone=_TONES.get(partition.backend, "orange"),
        placed=len(bonds),
        cuts=sorted(cuts, key=lambda entry: -(entry[0].bytes or 0)),
        crossing=sum(cut.bytes or 0 for cut in firsts.values()),
    )
    overlay = Overlay(tones, kernels, bonds=bonds, cuts={cut.producer: reason for cut, reason in reversed(cuts)})
    fused_first = sorted((subgraph.nodes for subgraph in partition.subgraphs), key=lambda nodes: len(nodes) == 1)
    first = max(fused_first[:3], key=len, default=[None])[0]
    return View(overlay, regions, first, bonds if settings.fused else None)


def explanation(partition: Partition, node: Node) -> str:
    """Where a node runs, and then why its subgraph ends where it does."""
    return "\n".join(sorted(partition.why(node).splitlines(), key=lambda line: " runs on " not in line))


def _is_blamed(cut: Cut) -> bool:
    """Whether the reason is about this reader of the tensor, and not another."""
    return f"with {cut.consumer.name}:" in cut.reason
