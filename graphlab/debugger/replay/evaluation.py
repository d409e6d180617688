"""Runs one of the user's nodes by itself on the NumPy backend, with the random key and mode it has in its graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from weakref import WeakKeyDictionary

from graphlab.backends import get_backend
from graphlab.debugger.replay.nesting import Iteration, Nesting
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Origin, Value
from graphlab.ir.types import Array, kind_of
from graphlab.ops.stream import current_stream
from graphlab.passes.lower import Options
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.driven import stream_in_body
from graphlab.runtime.plan import Plan
from graphlab.runtime.run import Run

_POOLED_BYTES = 1 << 18


def peek_stream(graph: Graph) -> tuple[int, int]:
    """The random stream that the next run of ``graph`` would take. It stays there for that run."""
    return graph.stream or (current_stream().key, current_stream().ordinal)


class Evaluator:
    """Evaluates the nodes of one graph, bodies included, and keeps their plans for the next time.

    ``arrays`` has a NumPy array for each of the node's inputs. ``None`` stands for the graph's own parameter or
    constant, which saves a copy, or for a label that was left out.
    """

    def __init__(self, graph: Graph, *, training: bool | None = None, stream: tuple[int, int] | None = None) -> None:
        self.nesting = Nesting(graph)
        self.stream = stream or peek_stream(graph)
        self._options = Options(training=training)
        self._plans: RecentCache[Plan] = RecentCache(512)

    def __call__(self, node: Node, arrays: Sequence[Array | None], iteration: Iteration = ()) -> list[Array]:
        """The node's outputs."""
        with self._run(node, _feeds(node, arrays), iteration, None) as run:
            outputs = run.forward()
            return outputs if _fills_a_spare_frame(run, outputs) else list(map(run.plan.backend.to_host, outputs))

    def core_ops(self, node: Node, arrays: Sequence[Array | None], iteration: Iteration = ()) -> set[str]:
        """The core operators that the node is made of."""
        with self._run(node, _feeds(node, arrays), iteration, None) as run:
            run.begin()
            return {core.op for core in run.stretches[0].program.graph.walk()}

    def pullback(
        self, node: Node, arrays: Sequence[Array | None], heads: Sequence[Array], iteration: Iteration = ()
    ) -> dict[Value, Array]:
        """What the node adds to the gradients of its floating-point inputs, given those of its outputs."""
        feeds, wrt = _differentiated(node, arrays)
        with self._run(node, feeds, iteration, wrt) as run:
            return dict(zip(wrt, map(run.plan.backend.to_host, run.backward(heads)), strict=True))

    def outputs_read_backward(self, node: Node, arrays: Sequence[Array | None]) -> list[Value]:
        """Those of the node's outputs that its gradient is computed from."""
        feeds, wrt = _differentiated(node, arrays)
        with self._run(node, feeds, (0,) * len(self.nesting.loops(node)), wrt) as run:
            run.forward()
            cores = run.stretches[0].program.graph.nodes
        read = {
            origin for core in cores if core.phase == "backward" for value in core.inputs for origin in value.origins
        }
        return [value for value in node.outputs if Origin(value) in read]

    def stream_at(self, node: Node, iteration: Iteration) -> tuple[int, int]:
        """The position of the random stream at the start of the body that ``node`` is in."""
        stream, indices = self.stream, iter(iteration)
        for level in self.nesting.levels(node):
            stream = stream_in_body(stream, level.holder, level.number, next(indices) if level.repeats else 0)
        return stream

    @contextmanager
    def _run(
        self, node: Node, feeds: dict[Value, Array], iteration: Iteration, wrt: tuple[Value, ...] | None
    ) -> Iterator[Run]:
        def make() -> Plan:
            graph, numpy = self.nesting.graph, get_backend("numpy")
            return Plan(graph, numpy, self._options, outputs=node.outputs, wrt=wrt, nodes=[node])

        run = self._plans.get((node, wrt), make).start(feeds, self.stream_at(node, iteration))
        yield run
        sizes = [frame.program.memory.size for frame in run.frames]
        if sum(sizes) + sum(array.nbytes for array in feeds.values()) <= _POOLED_BYTES:
            run.close()  # Larger frames are let go, or the plans would come to hold every tensor of the model.


def _fills_a_spare_frame(run: Run, outputs: Sequence[Array]) -> bool:
    """Whether the one output is all that a frame holds which will not be used again, so that it needs no copy."""
    program, size = run.frames[-1].program, outputs[0].nbytes if len(outputs) == 1 else 0
    is_alone = list(program.memory.tensors) == list(program.graph.output_values) and not program.memory.scratch
    return size > _POOLED_BYTES and is_alone and outputs[0].flags.c_contiguous


_evaluators: WeakKeyDictionary[Plan, Evaluator] = WeakKeyDictionary()


def evaluator_for(plan: Plan, stream: tuple[int, int]) -> Evaluator:
    """One for a run of ``plan``. Those of one plan share their index and their nodes' plans."""
    if plan not in _evaluators:
        _evaluators[plan] = Evaluator(plan.graph, training=plan.options.training)
    evaluator = copy(_evaluators[plan])
    evaluator.stream = stream
    return evaluator


def _differentiated(node: Node, arrays: Sequence[Array | None]) -> tuple[dict[Value, Array], tuple[Value, ...]]:
    feeds = _feeds(node, arrays, every=True)
    return feeds, tuple(
        value for value, array in feeds.items() if kind_of(array.dtype) == "f" and value.kind != "constant"
    )


def _feeds(node: Node, arrays: Sequence[Array | None], every: bool = False) -> dict[Value, Array]:
    """Unless ``every`` array is to be fed, those that the graph holds are left to it."""
    feeds = {}
    for value, array in zip(node.inputs, arrays, strict=True):
        held = value.constant.array() if value.constant else None
        array = held if array is None else array
        if array is not None and (array is not held or (every and value.kind == "parameter")):
            feeds[value] = array
    return feeds
