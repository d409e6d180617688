"""Turns a flat list of items into a tree whose every level is small and free of cycles.

Scopes come first. What is still crowded is cut where a single item's results carry all that follows, runs of
like items become repeats, and the rest is taken in sections.
"""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import groupby, takewhile

from graphlab.ir.node import Node
from graphlab.views.items import Item, Kind, Wire

CROWDED = 24
"""More items than this at one level are grouped by their structure."""
DEEPEST_SCOPE = 24
LONGEST_PERIOD = 32
BUS = 4
"""A result with more readers than this, such as an attention mask, does not hold them together in one block."""

_NUMBER = re.compile(r"\[\d+\]|[._ ]?\d+")


def grouped(items: Sequence[Item], subgraphs: Mapping[Node, int]) -> list[Item]:
    """The top level of a tree over ``items``. The nodes that share a number in ``subgraphs`` stay together."""
    inputs = [item for item in items if item.kind == "input"]
    outputs = [item for item in items if item.kind == "output"]
    inner = [item for item in items if item.kind not in ("input", "output")]
    if subgraphs:
        parts = _gather(inner, lambda item: subgraphs.get(item.node) if item.node else None)
        inner = [part[0] if len(part) == 1 else _fused(part) for part in parts]
    if len(inner) > CROWDED // 2:
        inner = _without_shape_arithmetic(inner)
    return [*_ends(inputs, "inputs"), *_by_scope(inner, 0), *_ends(outputs, "outputs")]


def unnumbered(title: str) -> str:
    return _NUMBER.sub("", title)


def _ends(items: list[Item], title: str) -> list[Item]:
    return items if len(items) <= CROWDED // 2 else [Item("block", f"{len(items):,} {title}").holding(_sections(items))]


def _fused(items: list[Item]) -> Item:
    scope = _shared([item.scope for item in items])
    operators = [item.title for item in items]
    title = " + ".join(operators) if len(items) <= 4 else _commonest(items)
    return Item("fused", title, scope=scope).holding(_by_scope(items, len(scope)))


def _shared(paths: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """What all of ``paths`` begin with."""
    pairs = zip(min(map(tuple, paths)), max(map(tuple, paths)), strict=False)
    return tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _by_scope(items: list[Item], depth: int) -> list[Item]:
    if depth >= DEEPEST_SCOPE or all(len(item.scope) <= depth for item in items):
        return _by_structure(items)
    level = []
    for part in _gather(items, lambda item: item.scope[depth] if len(item.scope) > depth else None):
        if sum(item.kind != "aside" for item in part) <= 1 and len(part) <= 3:
            level += part
            continue
        scope = _shared([item.scope for item in part])
        children = _by_scope(part, len(scope))
        title = "/".join(scope[depth:])
        if depth and scope[depth].isdigit():  # A bare number, as in a Sequential, says nothing without its parent.
            title = f"{scope[depth - 1]}.{title}"
        group = Item("scope", title, scope=scope).holding(children)
        group.signature = hash((group.signature, unnumbered(group.title)))
        level.append(group)
    return _by_structure(level)


def _readers(items: Sequence[Item]) -> list[list[int]]:
    """For each item, the positions of those that read it, in order."""
    makers = {wire: index for index, item in enumerate(items) for wire in item.makes}
    readers: list[list[int]] = [[] for _ in items]
    for index, item in enumerate(items):
        for maker in {makers[wire] for wire in item.reads if wire in makers}:
            readers[maker].append(index)
    return readers


def _gather(items: list[Item], key: Callable[[Item], Hashable | None]) -> list[list[Item]]:
    """The items of each key together, in an order that can run. A key is split only where it would make a cycle."""
    firsts: dict[Hashable, int] = {}
    keys = [i if (found := key(item)) is None else firsts.setdefault(found, i) for i, item in enumerate(items)]
    readers = _readers(items)
    lacking, outside = [0] * len(items), [0] * len(items)
    for maker, indices in enumerate(readers):
        for reader in indices:
            lacking[reader] += 1
            outside[keys[reader]] += keys[reader] != keys[maker]
    ready: list[list[int]] = [[] for _ in items]
    for index, count in enumerate(lacking):
        if not count:
            ready[keys[index]].append(index)
    whole = [index for index, first in enumerate(keys) if first == index and not outside[index]]
    parts, done, earliest = [], [False] * len(items), 0
    while earliest < len(items):
        current, part = heapq.heappop(whole) if whole else keys[earliest], []
        while ready[current]:
            index = ready[current].pop()
            part.append(index)
            done[index] = True
            for reader in readers[index]:
                other = keys[reader]
                lacking[reader] -= 1
                if not lacking[reader]:
                    ready[other].append(reader)
                if other != current:
                    outside[other] -= 1
                    if not outside[other]:
                        heapq.heappush(whole, other)
        parts.append([items[index] for index in sorted(part)])
        while earliest < len(items) and done[earliest]:
            earliest += 1
    return parts


def _by_structure(items: list[Item]) -> list[Item]:
    items = _repeats(items, lambda item: 1 if item.kind == "scope" else 0)
    items = _without_strays(items)
    if len(items) > CROWDED:
        items = _repeats(_blocks(items), lambda item: LONGEST_PERIOD)
    return _sections(items)


def _without_shape_arithmetic(items: list[Item]) -> list[Item]:
    """Exporters spell out each shape that they compute, in more nodes than the model itself has."""
    sizes: set[Wire] = set()
    roots: dict[Item, Item] = {}
    for item in items:
        if item.kind == "node" and (_only_measures(item) or (item.reads and sizes.issuperset(item.reads))):
            sizes.update(item.makes)
            roots[item] = item
    if not roots or len(roots) == len(items):
        return items
    for item, readers in reversed(list(zip(items, _readers(items), strict=True))):
        if item in roots:
            near = (items[index] for index in readers if items[index].scope == item.scope)
            roots[item] = next((roots[reader] for reader in near if reader in roots), item)
    return [
        part[0] if len(part) == 1 else Item("aside", "shape arithmetic", scope=part[0].scope).holding(_sections(part))
        for part in _gather(items, roots.get)
    ]


def _only_measures(item: Item) -> bool:
    """Whether a node takes no more than a shape or an element type from the tensors that it reads."""
    if not (item.node and (measured := item.node.operator.measured_inputs)):
        return False
    return all(number in measured or value.constant for number, value in enumerate(item.node.inputs))


def _without_strays(items: list[Item]) -> list[Item]:
    """A few loose nodes beside large scopes, such as those that prepare a mask, take one box."""
    total, level = sum(item.size for item in items if item.kind in ("scope", "repeat")), []
    for is_loose, run in groupby(items, lambda item: item.kind == "node"):
        nodes = list(run)
        level += [_block(nodes, "aside")] if is_loose and 4 <= len(nodes) <= min(CROWDED, total / 25) else nodes
    return level


def _blocks(items: list[Item]) -> list[Item]:
    """Each stretch that forks and joins again, with the activation after it, as one item."""
    segments: list[list[Item]] = [[]]
    reach = 0
    for index, (item, readers) in enumerate(zip(items, _readers(items), strict=True)):
        segments[-1].append(item)
        if reach <= index:
            segments.append([])
        if readers and len(readers) <= BUS:
            reach = max(reach, readers[-1])
    level: list[Item] = []
    for segment, following in zip(segments, [*segments[1:], []], strict=True):
        if not 3 <= len(segment) <= len(items) * 0.6:
            level += segment
            continue
        if len(following) == 1 and following[0].kind == "node" and not following[0].folded:
            segment.append(following.pop())
        level.append(_block(segment))
    return level


def _repeats(items: list[Item], longest: Callable[[Item], int]) -> list[Item]:
    """Runs of like units as repeats. A unit that begins with an item has at most ``longest(item)`` items."""
    signatures = [item.signature for item in items]
    level, start = [], 0
    while start < len(items):
        period, count = _longest_run(signatures, start, longest(items[start]))
        unit = items[start : start + period]
        if count < 2 or (count * period < 6 and not any(item.children for item in unit)):
            level.append(items[start])
            start += 1
            continue
        units = [items[at : at + period] for at in range(start, start + count * period, period)]
        members = [unit[0] if period == 1 and unit[0].kind in ("scope", "block") else _block(unit) for unit in units]
        title = unnumbered(members[0].title) or "block"
        level.append(Item("repeat", title, scope=members[0].scope[:-1]).holding(members))
        start += count * period
    return level


def _longest_run(signatures: list[int], start: int, longest: int) -> tuple[int, int]:
    """The period and the count of the repetition that covers the most from ``start`` on."""
    best = 1, 1
    for period in range(1, min(longest, (len(signatures) - start) // 2) + 1):
        if signatures[start + period] == signatures[start] and (best[1] == 1 or period % best[0]):
            end = start + period
            while end < len(signatures) and signatures[end] == signatures[end - period]:
                end += 1
            count = (end - start) // period
            if count > 1 and period * count > best[0] * best[1]:
                best = period, count
    return best


def _sections(items: list[Item]) -> list[Item]:
    while len(items) > 2 * CROWDED:
        size = min(CROWDED, -(-len(items) // (CROWDED // 2)))
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        items = [part[0] if len(part) == 1 else _block(part) for part in parts]
    return items


def _block(items: list[Item], kind: Kind = "block") -> Item:
    """A group named for the numbered prefix that most of its names share, as in ``stage1_unit2``, or its operators."""
    if len(items) == 1:
        return Item(kind, items[0].title).holding(items)
    names = [item.node.name if item.node else item.title for item in items]
    prefixes = Counter(name[: match.end()] for name in names for match in re.finditer(r"(?=[_./])", name))
    common = [prefix for prefix, count in prefixes.items() if count > 0.6 * len(items) and _NUMBER.search(prefix)]
    return Item(kind, max(common, key=len).rpartition("/")[2] if common else _commonest(items)).holding(items)


def _commonest(items: list[Item]) -> str:
    """The few operators that say most about ``items``: those with parameters, then the frequent ones."""
    weights: Counter[str] = Counter()
    for item in items:
        for title in item.title.removesuffix(" …").split(" · "):
            weights[title] += 1 + 2 * any(value.kind == "parameter" for value in item.folded)
    chosen = {title for title, _ in weights.most_common(2)}
    return " · ".join(title for title in weights if title in chosen) + " …" * (len(weights) > 2)
