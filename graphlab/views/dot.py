"""A scene in Graphviz's language, with its open groups as clusters."""

from __future__ import annotations

import graphviz

from graphlab.ir.phrases import counted
from graphlab.views.cards import Types
from graphlab.views.items import Item, Wire
from graphlab.views.scene import Opened, Scene
from graphlab.views.wording import printable, shape_text


def dot_source(scene: Scene, opened: Opened, types: Types) -> str:
    """Every member of an open repeat is written out."""
    dot = graphviz.Digraph(node_attr={"shape": "box", "style": "rounded", "fontname": "Helvetica"})
    dot.attr("edge", fontname="Helvetica", fontsize="10")
    boxes: list[Item] = []

    def add(group: Item, into: graphviz.Digraph) -> None:
        for item in group.children:
            if item in opened:
                with into.subgraph(name=f"cluster_{item.id}") as cluster:
                    cluster.attr(label=_label(item.title), style="rounded", fontname="Helvetica")
                    add(item, cluster)
            else:
                note = item.node.name if item.node else counted(item.size, "node") if item.size else ""
                shape = "oval" if item.kind in ("input", "output") else None
                into.node(str(item.id), _label(item.title, note), shape=shape)
                boxes.append(item)

    add(scene.root, dot)
    makers: dict[Wire, Item] = {wire: item for item in boxes for wire in item.makes}
    for item in boxes:
        for wire in item.reads:
            back = {"dir": "back", "style": "dashed"} if wire.role == "back" else {}
            shape = shape_text(types.get(wire.value) or wire.value.declared)
            dot.edge(str(makers[wire].id), str(item.id), _label(shape), **back)
    return str(dot.source)


def _label(*lines: str) -> str:
    """Text that Graphviz takes for neither an escape, an entity nor HTML."""
    escaped = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines if line)
    label: str = graphviz.nohtml("\\n".join(escaped))
    return label
