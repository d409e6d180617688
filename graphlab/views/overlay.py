"""What a view paints on the graph, and how that adds up on a group."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from graphlab.ir.node import Node, Value
from graphlab.views.items import Item
from graphlab.views.scene import Opened, Scene
from graphlab.views.wording import number_text

URGENT = ("error", "current", "warning", "removed", "added", "rewired", "changed")
"""The tones that a closed group takes from any one node inside it, the most urgent first."""
HEATS = 6


def heat_legend(least: str, most: str) -> dict[str, str]:
    return {f"heat{heat}": "" for heat in range(HEATS)} | {"heat0": least, f"heat{HEATS - 1}": most}


@dataclass(frozen=True)
class Overlay:
    """``tones`` are classes of ``picture.css``. ``amounts`` become heat, and a badge worded by ``label``.

    A group has the sum of its nodes' amounts if they are ``additive``, or else the largest. ``scale`` maps an amount
    to a heat between 0 and 1; by default that goes by the largest in sight. Nodes with the same number in ``bonds``
    are drawn joined, and ``cuts`` gives the reasons why a tensor is not joined to its readers.
    """

    tones: Mapping[Node | Value, str] = field(default_factory=dict)
    badges: Mapping[Node | Value, str] = field(default_factory=dict)
    amounts: Mapping[Node, float] = field(default_factory=dict)
    label: Callable[[float], str] = number_text
    scale: Callable[[float], float] | None = None
    additive: bool = False
    bonds: Mapping[Node, int] = field(default_factory=dict)
    cuts: Mapping[Value, Sequence[str]] = field(default_factory=dict)
    breakpoints: Set[Node] | None = None
    """``None`` where none can be set."""
    legend: Mapping[str, str] = field(default_factory=dict)
    """What each tone means."""


@dataclass(frozen=True)
class Mark:
    """The paint on one item. ``shares`` counts the nodes of each tone in a group."""

    tone: str = ""
    badge: str = ""
    shares: Mapping[str, int] = field(default_factory=dict)
    breakpoint: Literal["", "unset", "set"] = ""


class Marks:
    """An overlay, added up over the groups of one scene, of which some are ``opened``."""

    def __init__(self, scene: Scene, overlay: Overlay, opened: Opened) -> None:
        self.overlay = overlay
        self._shares: defaultdict[Item, Counter[str]] = defaultdict(Counter)
        self._amounts: dict[Item, float] = {}
        for thing, tone in overlay.tones.items():
            for item in scene.showing(thing):
                for group in item.ancestors():
                    self._shares[group][tone] += 1
        for node, amount in overlay.amounts.items():
            for item in scene.showing(node):
                for holder in (item, *item.ancestors()):
                    before = self._amounts.get(holder, 0.0)
                    self._amounts[holder] = before + amount if overlay.additive else max(before, amount)
        in_sight = (self._amounts.get(item, 0.0) for item in scene.in_sight(opened) if item not in opened)
        self._hottest = max(in_sight, default=0.0) if overlay.amounts else 0.0
        stops = [item for node in overlay.breakpoints or () for item in scene.showing(node)]
        self._stops = {holder for item in stops for holder in (item, *item.ancestors())}

    def of(self, item: Item) -> Mark:
        overlay, thing = self.overlay, item.node or item.value
        shares = self._shares.get(item, Counter())
        own = overlay.tones.get(thing, "") if thing and item.kind != "output" else ""
        badge = overlay.badges.get(thing, "") if thing and item.kind != "output" else ""
        tone = next((tone for tone in URGENT if tone == own or tone in shares), own)
        if item.kind == "fused" and shares:
            first = item.nodes()[0]
            tone, badge = tone or overlay.tones.get(first, ""), overlay.badges.get(first, "")
        elif not tone and shares and shares["faded"] >= item.size:
            tone = "faded"
        if item in self._amounts:
            tone = tone or f"heat{round(max(0.0, min(1.0, self._heat(item))) * (HEATS - 1))}"
            badge = badge or overlay.label(self._amounts[item])
        kept = {} if item.kind == "fused" else {k: n for k, n in shares.items() if k not in (*URGENT[:3], "faded")}
        can_stop = overlay.breakpoints is not None and item.node is not None
        return Mark(
            tone, badge, dict(sorted(kept.items())), "set" if item in self._stops else "unset" if can_stop else ""
        )

    def _heat(self, item: Item) -> float:
        if self.overlay.scale:
            return self.overlay.scale(self._amounts[item])
        return math.sqrt(self._amounts[item] / (self._hottest or 1.0))
