"""The backend itself: groups nodes, and gives each group a kernel of oneDNN's or a generated one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from graphlab.backends.base import Backend, Call, Declined, Group, Grouping, Kernel, T
from graphlab.backends.fusion.grouping import fuse
from graphlab.backends.native.flow import Flow
from graphlab.backends.native.fused import fused_kernel
from graphlab.backends.native.fused import refusal as refusal_to_generate
from graphlab.backends.native.processor import has_baseline
from graphlab.backends.native.runner import NativeRunner
from graphlab.backends.native.threads import WORTH_THREADS, Team
from graphlab.backends.onednn.buffers import FLOAT
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.fallbacks import direct_kernel
from graphlab.backends.onednn.integers import BYTES, generated_product, is_generated
from graphlab.backends.onednn.library import current_team, library
from graphlab.backends.onednn.movement import reshape
from graphlab.backends.onednn.patterns import KERNELS, PATTERNS, OneDnnRules, head_of
from graphlab.backends.onednn.sinking import sink_dequantize
from graphlab.backends.stages import NativeCall, Runner
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.process import blas_limited, changed
from graphlab.ops.resources import Context
from graphlab.passes.chains import match_chains
from graphlab.passes.optimize import optimize

_MOST_THREADS = 512
"""OpenMP ends the process if it cannot start as many as it is asked for."""
_PRODUCTS_PER_ELEMENT = 16
_PRODUCTS = {"matmul", "integer_matmul", "attention", "conv", "conv_transpose", "conv_weight_gradient"}
_has_float32_products: WeakKeyDictionary[Graph, bool] = WeakKeyDictionary()


def _is_worth_threads(head: Node) -> bool:
    if head.op == "attention":  # Its kernel decides that for itself.
        return True
    sizes = [value.type.size for value in (*head.inputs, *head.outputs)]
    squared = sizes[0] * sizes[1] * sizes[-1]  # Of the number of multiplications in a plain matrix product.
    has_many_products = head.op in _PRODUCTS and squared >= (WORTH_THREADS * _PRODUCTS_PER_ELEMENT) ** 2
    return has_many_products or max(sizes) >= WORTH_THREADS


def _blas_threads(node: Node, available: int) -> int | None:
    """One if oneDNN does the graph's other products, and ``None`` for a node that never calls BLAS."""
    if node.op not in _PRODUCTS and node.operator.dialect == "core":
        return None
    assert node.outputs[0].graph is not None
    graph = node.outputs[0].graph.root
    if graph not in _has_float32_products:
        dtypes = (other.outputs[0].type.dtype for other in graph.walk() if other.op in _PRODUCTS)
        _has_float32_products[graph] = FLOAT in dtypes
    return 1 if _has_float32_products[graph] else available


def _with_blas_threads(threads: int, work: Callable[[], T]) -> T:
    with blas_limited(threads):
        return work()


def _is_transposing(group: Group) -> bool:
    """Whether it is a large copy against the grain of memory, which oneDNN does in blocks."""
    node = group.nodes[-1]
    if len(group.nodes) > 1 or node.op != "reshape" or node.inputs[0].type.dtype not in (FLOAT, *BYTES):
        return False
    source = node.inputs[0]
    steps = [step for size, step in zip(source.type.shape, group.strides[source], strict=True) if size != 1]
    return bool(steps) and steps[-1] > 1 and WORTH_THREADS <= source.type.size < 1 << 29


class OneDnnBackend(Backend):
    name = "onednn"
    context = Context(backend="onednn")

    def __init__(self) -> None:
        self.library = library()
        self.int8_weight_limit = 127 if self.library.has_vnni else 63
        self.flow = Flow() if has_baseline() else None
        self._rules = OneDnnRules()

    @property
    def team(self) -> Team:
        """The threads of the plan that is being compiled."""
        return current_team()

    def rewrite(self, graph: Graph) -> Graph:
        return sink_dequantize(optimize(graph))

    def group(self, graph: Graph) -> Grouping:
        """oneDNN's products take in what they can, and the generator fuses the rest."""
        chains, reasons = match_chains(graph, PATTERNS, self._rules)
        fused = fuse(graph, chains, self._against_generating)
        for node, *others in chains:
            if not others and node.op not in KERNELS and reasons[node] == self._rules.against_head(node):
                reasons[node] = fused.reasons.get(node) or refusal_to_generate(node) or ""
        return Grouping(fused.groups, {**fused.reasons, **reasons})

    def _against_generating(self, node: Node) -> str | None:
        is_taken = node.op in KERNELS and not self._rules.against_head(node)
        return "it runs on oneDNN" if is_taken else refusal_to_generate(node)

    def prepare(self, group: Group) -> Kernel:
        head = head_of(group.nodes)
        if _is_transposing(group):
            with suppress(Declined):
                return reshape(KernelBuilder(group), head)
        if not self._against_generating(head):  # Or else it leads a chain, or is alone.
            return replace(fused_kernel(group, self.team), backend=self.name)
        if refusal := self._rules.against_head(head):
            raise Declined(refusal if head.op in KERNELS else refusal_to_generate(head))
        if is_generated(head):
            return replace(generated_product(group, self.team), backend=self.name)
        builder = KernelBuilder(group)
        if _is_worth_threads(head) or self.library.get_threads() == 1:
            return KERNELS[head.op](builder, head)
        with self.running(1):
            return KERNELS[head.op](builder, head)

    def shared(self, group: Group) -> Kernel:
        kernel = direct_kernel(group) or super().shared(group)
        threads = _blas_threads(group.nodes[0], self.library.get_threads())
        if threads is None:
            return kernel
        return replace(kernel, bind=lambda *given: partial(_with_blas_threads, threads, kernel.bind(*given)))

    def runner(self, calls: Sequence[Call]) -> Runner:
        is_native = self.flow and any(isinstance(call, NativeCall) for call in calls)
        return NativeRunner(calls) if is_native else Runner(calls)

    def aside(self, work: Callable[[], T]) -> T:
        return _with_blas_threads(1, work)

    @contextmanager
    def running(self, threads: int | None) -> Iterator[None]:
        """A kernel must run on as many threads as it was made for, whatever other libraries have set since."""
        count, set_threads = min(threads or self.library.default_threads, _MOST_THREADS), self.library.set_threads
        with (
            super().running(threads),
            changed(partial(set_threads, count), partial(set_threads, self.library.get_threads())),
        ):
            yield
