"""The general partitioner: seed, grow over inputs and outputs, filter.

It never makes a cycle, enters bodies, and gives the same regions whatever the nodes' order or names.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.process import collector_paused
from graphlab.passes.contraction import Contraction, producers

T = TypeVar("T")


class Selector:
    """Decides what goes into one subgraph. A new one is made for each seed, so it may keep any state.

    It is offered only the neighbours that could join without a cycle.

    >>> import graphlab as gl
    >>> class ExpAndAfter(gl.Selector):
    ...     def select(self, node):
    ...         return node.op == "exp"
    ...
    ...     def select_output(self, node, consumer):
    ...         return consumer.op == "relu"
    >>> y = gl.sym.tanh(gl.sym.relu(gl.sym.exp(gl.sym.var("x"))))
    >>> [node.op for node in gl.partition(y, {"x": (3,)}, selector=ExpAndAfter).subgraphs[0].nodes]
    ['exp', 'relu']
    """

    def select(self, node: Node) -> bool:
        """Whether to start a subgraph at ``node``."""
        return False

    def select_input(self, node: Node, producer: Node) -> bool:
        """Whether ``producer``, which feeds the member ``node``, joins."""
        return False

    def select_output(self, node: Node, consumer: Node) -> bool:
        """Whether ``consumer``, which reads the member ``node``, joins."""
        return False

    def filter(self, candidates: list[Node]) -> Sequence[Node]:
        """Which of the grown ``candidates``, given in an order that can run, to keep. It may be none."""
        return candidates


class Supported(Selector):
    """Takes every node that an accelerator supports, which gives the maximal acyclic regions."""

    def __init__(self, is_supported: Callable[[Node], bool]) -> None:
        self.is_supported = is_supported

    def select(self, node: Node) -> bool:
        return self.is_supported(node)

    def select_input(self, node: Node, producer: Node) -> bool:
        return self.is_supported(producer)

    def select_output(self, node: Node, consumer: Node) -> bool:
        return self.is_supported(consumer)


@dataclass
class Regions:
    """The subgraphs found, and what was said at each place where one stopped."""

    groups: list[list[Node]] = field(default_factory=list)
    reasons: dict[Node, list[str]] = field(default_factory=dict)
    cuts: dict[tuple[Node, Node], str] = field(default_factory=dict)
    """By producer and consumer."""


def users_call(function: Callable[..., T], *arguments: Any) -> T:
    """Call a selector or one of its methods. An error names the node that it was asked about."""
    try:
        return function(*arguments)
    except Exception as error:
        title = getattr(function, "__qualname__", "the selector").rpartition("<locals>.")[2]
        problem = InputError(f"{title} raised {type(error).__name__}: {error}")
        nodes = [argument for argument in arguments if isinstance(argument, Node)]
        raise (problem.at(nodes[-1]) if nodes else problem) from error


@collector_paused
def find_regions(graph: Graph, make_selector: Callable[[], Selector]) -> Regions:
    regions = Regions()
    for inner in [graph, *(body.graph for node in graph.walk() for body in node.bodies)]:
        _RegionSearch(inner, make_selector, regions).run()
    return regions


@dataclass(frozen=True)
class _Offer:
    member: Node
    candidate: Node
    is_input: bool

    def ask(self, selector: Selector) -> bool:
        method = selector.select_input if self.is_input else selector.select_output
        return users_call(method, self.member, self.candidate)

    @property
    def edge(self) -> tuple[Node, Node]:
        return (self.candidate, self.member) if self.is_input else (self.member, self.candidate)


class _RegionSearch:
    def __init__(self, graph: Graph, make_selector: Callable[[], Selector], regions: Regions) -> None:
        self.make_selector, self.regions = make_selector, regions
        self.contraction = Contraction(graph)
        self.claimed: set[Node] = set()
        self.left_out: dict[Node, str] = {}

    def run(self) -> None:
        for seed in self.contraction.order:
            if seed not in self.claimed:
                selector = self.make_selector()
                if users_call(selector.select, seed):
                    self.settle(seed, selector, self.grow(seed, selector))
                else:
                    self.left_out.setdefault(seed, _refusal(selector, seed, "select"))
        for node, reason in self.left_out.items():
            if node not in self.claimed:
                self.regions.reasons.setdefault(node, []).insert(0, f"{node.label} is in no subgraph: {reason}")

    def offers(self, node: Node) -> Iterator[_Offer]:
        yield from (_Offer(node, producer, True) for producer in producers(node))
        yield from (_Offer(node, consumer, False) for consumer in self.contraction.consumers(node))

    def grow(self, seed: Node, selector: Selector) -> dict[_Offer, str | Node]:
        """Grow breadth first. Gives each offer that came to nothing, with its reason or the node in its way."""
        contraction, queue = self.contraction, deque(self.offers(seed))
        stopped: dict[_Offer, str | Node] = {}
        waiting: dict[Node, list[_Offer]] = {}
        while queue:
            offer = queue.popleft()
            candidate = offer.candidate
            if contraction.together(seed, candidate):
                continue
            if candidate in self.claimed:
                stopped[offer] = f"{candidate.label} is already in another subgraph"
            elif obstacle := contraction.obstacle(seed, candidate):
                stopped[offer] = obstacle
                waiting.setdefault(obstacle, []).append(offer)
            elif offer.ask(selector):
                contraction.merge(seed, candidate)
                queue.extend([*self.offers(candidate), *waiting.pop(candidate, ())])
            else:
                stopped[offer] = _refusal(selector, candidate, "select_input" if offer.is_input else "select_output")
        return stopped

    def settle(self, seed: Node, selector: Selector, stopped: dict[_Offer, str | Node]) -> None:
        contraction = self.contraction
        candidates = contraction.members(seed)
        chosen = users_call(selector.filter, list(candidates)) or ()
        if not isinstance(chosen, Iterable) or not (kept := set(chosen)).issubset(candidates):
            raise InputError(f"{type(selector).__name__}.filter must return some of the candidates that it was given")
        if len(kept) < len(candidates):
            contraction.dissolve(seed)
            contraction.merge_all(kept)
        for node in candidates:
            if node not in kept:
                self.left_out[node] = f"{type(selector).__name__}.filter dropped it"
            elif node not in self.claimed:
                self.regions.groups.append(contraction.members(node))
                self.claimed.update(self.regions.groups[-1])
        for offer in (offer for node in candidates if node in kept for offer in self.offers(node)):
            if not contraction.together(offer.member, offer.candidate) and offer.edge not in self.regions.cuts:
                self.record(offer, self.explain(offer, selector, stopped.get(offer), offer.candidate in kept))

    def explain(self, offer: _Offer, selector: Selector, stop: str | Node | None, was_kept: bool) -> str:
        name = offer.candidate.label
        if was_kept:
            stop = self.contraction.obstacle(offer.member, offer.candidate)
        elif isinstance(stop, Node) and isinstance(selector, Supported) and not offer.ask(selector):
            stop = _refusal(selector, offer.candidate, "select")
        if isinstance(stop, Node):
            return f"joining {name} would make a cycle through {stop.label}"
        return stop or f"{type(selector).__name__}.filter dropped {name}"

    def record(self, offer: _Offer, reason: str) -> None:
        producer, consumer = offer.edge
        text = self.regions.cuts[offer.edge] = f"{producer.label} is not joined with {consumer.label}: {reason}"
        for node in offer.edge:
            self.regions.reasons.setdefault(node, []).append(text)


def _refusal(selector: Selector, node: Node, method: str) -> str:
    if isinstance(selector, Supported):
        return f"{node.label} ({node.op}) is not supported"
    return f"{type(selector).__name__}.{method} declined {node.label}"
