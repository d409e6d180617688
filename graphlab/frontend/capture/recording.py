"""``gl.record``: code runs at once, as usual, and its graph is kept."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from graphlab.frontend.base.assembly import Assembly
from graphlab.frontend.base.calls import Call, Term, free_terms, reachable
from graphlab.frontend.base.mode import Mode, changed, open_recordings, this_thread
from graphlab.frontend.base.sites import INSTALLED, user_frame
from graphlab.frontend.base.trees import flatten
from graphlab.frontend.capture.call_log import CallLog
from graphlab.frontend.capture.other_threads import OtherThreads
from graphlab.frontend.dispatch.handles import Stored, TracingError
from graphlab.frontend.inspection.escapes import IN_LIBRARY, Fate
from graphlab.frontend.inspection.flow import span
from graphlab.frontend.pytorch.watch import Watch
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.process import collector_paused
from graphlab.ops.guard import GUARD

if TYPE_CHECKING:
    from graphlab.frontend.pytorch.recorder import Recorder

_WITHOUT_PYTORCH = "The block also ran PyTorch. To see those calls, record a block without graphlab's own arrays."


class Recording(CallLog, Displayable):
    """The calls that one thread made inside a ``with`` block. ``error`` is what ended the block early, if anything."""

    def __init__(self) -> None:
        super().__init__()
        self.error: BaseException | None = None
        self.failure: tuple[GraphlabError, Call] | None = None
        """The last call that failed, with its error. It joins the graph only if that error ends the block."""
        self.optional: dict[Call, Call | None] = {}
        """Calls that are left out unless their results are read, each with the loop node that stands for it."""
        self.notes: dict[str, None] = {}
        self.frozen: dict[Call, set[Hashable]] = {}
        """Optional guards on values that left the graph, each with the spans where it would come back."""
        self.fates: dict[Hashable, Fate] = {}
        self.entered = 0
        self.others = OtherThreads(self)
        self._pytorch = Watch()
        self._outputs: list[Stored] | None = None
        self._built: tuple[int, Graph] | None = None
        self._parts: dict[Term, Graph] = {}

    def __enter__(self) -> Self:
        mode = this_thread.mode
        if mode.trace:
            raise TracingError("gl.record cannot start inside a function that is being traced")
        self.home = user_frame()
        self.entered = self.home.f_lasti
        try:
            open_recordings.append(self)
            mode.recordings += (self,)
            self._pytorch.start(self.home)
        except BaseException as error:  # Python calls no exit for an entry that was interrupted.
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        mode = this_thread.mode
        mode.recordings = tuple(other for other in mode.recordings if other is not self)
        open_recordings.remove(self)
        try:
            self._pytorch.stop(error)
        except KeyboardInterrupt:
            self._pytorch.stop(error)
            raise
        self.home, self.error, self._built = None, error, None
        self.operands.clear()
        if self.failure and self.failure[0] is error:
            self.add(self.failure[1], (), mode)
        else:
            self.failure = None

    def add(self, call: Call, results: Sequence[Stored], mode: Mode) -> None:
        self.calls.append(call)  # As ``CallLog.add``, without the cost of calling it.
        self.members.add(call)
        if self.guessed:
            self._note_guess(call)
        if mode.optional:
            self.optional[call] = None

    @property
    def _recorder(self) -> Recorder | None:
        """What recorded PyTorch, if the block ran that and computed nothing with graphlab's own arrays."""
        recorder = self._pytorch.recorder
        return recorder if recorder and recorder.has_run and not self.calls else None

    @property
    def outputs(self) -> list[Any] | None:
        """The arrays to take as the graph's outputs. While unset, those are the results that nothing consumed."""
        recorder = self._recorder
        return recorder.outputs if recorder else self._outputs

    @outputs.setter
    def outputs(self, arrays: Any) -> None:
        chosen, _ = flatten(arrays, lambda item: not isinstance(item, list | tuple | dict))
        if recorder := self._recorder:
            recorder.choose(None if arrays is None else chosen)
            return
        for array in () if arrays is None else chosen:
            term = array._term if isinstance(array, Stored) else None
            if term is None or not (term.call in self.members or term in self.found):
                raise InputError("an output of a recording must be an array that it computed or read, unchanged since")
        with changed(recordings=(self,)):
            self._outputs = None if arrays is None else [array._current()._snapshot() for array in chosen]
        self._built = None

    @property
    @collector_paused
    def graph(self) -> Graph:
        """The graph so far. If a call failed and ended the block, that call is its last node."""
        if recorder := self._recorder:
            return recorder.graph()
        if self._built is None or self._built[0] != len(self.calls):
            outputs = None if self._outputs is None else list(map(self.read, self._outputs))
            calls = self.kept([*self.calls, *self.others.guards()], outputs or ())
            unguarded = [call for call in calls if call in self.members]
            graph, assembly = self._assemble(calls, self._unconsumed(unguarded) if outputs is None else outputs)
            if self.failure and self.failure[1] in assembly.nodes:
                self.failure[0].node = assembly.nodes[self.failure[1]]
            self._built = len(self.calls), graph
        return self._built[1]

    def graph_of(self, term: Term) -> Graph:
        """The part of the recording that computes one value, with the guards that came before."""
        if term not in self._parts:
            assert term.call is not None
            guards = [call for call in self.calls if call.operator is GUARD and call not in self.optional]
            guards += self._thawed(self.calls)
            earlier = [call.results[0] for call in guards if call.serial < term.call.serial]
            for_others = self.others.guards()
            needed = [term, *earlier, *(call.inputs[0] for call in for_others)]
            calls = [x for x in reachable(needed, after=self.calls[0].serial - 1) if x in self.members]
            self._parts[term] = self._assemble([*calls, *for_others], [term])[0]
        return self._parts[term]

    def kept(self, calls: Sequence[Call], outputs: Iterable[Term]) -> list[Call]:
        """``calls`` without the optional ones that nothing needs. Where one of a loop's is needed, its guards are."""
        needed = {term.call for term in outputs}.union(self._thawed(calls))
        kept, opened = self._needed(calls, needed), set[Call | None]()
        opened.update(self.optional[call] for call in kept if self.optional.get(call))
        if not opened:
            return kept
        self.read_shapes = True
        self.notes["A value escaped from a loop's body, so the iterations that made it are also kept unrolled."] = None
        needed.update(
            call
            for call in calls
            if call.operator is GUARD and self.optional.get(call) in opened and call not in self.frozen
        )
        return self._needed(calls, needed)

    def _thawed(self, calls: Sequence[Call]) -> list[Call]:
        """The guards among ``calls`` whose values came back into one of them as plain numbers or arrays."""
        if not self.frozen:
            return []
        kept = (call for call in calls if call not in self.optional and call.operator is not GUARD)
        sites = {(id(call.site[0]), call.site[1]): call.site for call in kept if isinstance(call.site, tuple)}
        spans = set[Hashable](map(span, sites.values()))
        if any(code.co_filename.startswith(INSTALLED) for code, _ in sites.values()):
            spans.add(IN_LIBRARY)
        return [call for call in calls if not spans.isdisjoint(self.frozen.get(call, ()))]

    def _needed(self, calls: Sequence[Call], needed: set[Call | None]) -> list[Call]:
        kept = []
        for call in reversed(calls):
            if call in needed or call not in self.optional:
                kept.append(call)
                needed.update(term.call for term in call.inputs)
        return kept[::-1]

    def _unconsumed(self, calls: Sequence[Call]) -> list[Term]:
        """The results that nothing consumed; or if guards took the last of them, those that nothing else did."""
        chosen = [call for call in calls if call.operator is not GUARD and call not in self.optional]

        def left_by(consumers: Sequence[Call]) -> list[Term]:
            consumed = {term for call in consumers for term in call.inputs}
            return [term for call in chosen for term in call.results if term not in consumed]

        return left_by(calls) or left_by(chosen)

    def _assemble(self, calls: Sequence[Call], outputs: Sequence[Term]) -> tuple[Graph, Assembly]:
        leaves = self.leaves(free_terms(calls, outputs), "input")
        assembly = Assembly(calls, leaves)
        examples = {leaf: self.found[term].on_host() for term, leaf in leaves.items() if leaf.kind == "input"}
        if self._pytorch.recorder and self._pytorch.recorder.has_run:
            self.notes[_WITHOUT_PYTORCH] = None
        settings = {"stream": assembly.stream, "resizable": not self.read_shapes, "notes": list(self.notes)}
        return assembly.graph(outputs, examples=examples, **settings), assembly

    def __repr__(self) -> str:
        return f"<Recording of {self.graph!r}>"


def record() -> Recording:
    """Run a ``with`` block at once, as usual, and keep its graph.

    The graph's inputs are the arrays that the block read but did not compute, and it remembers their values.
    A block of PyTorch code is recorded as it ran, with its backward pass and its optimizer's step.

    >>> import graphlab as gl
    >>> x = gl.nd.array([1, -2])
    >>> with gl.record() as recording:
    ...     y = gl.nd.relu(x * 3)
    >>> recording.graph
    <Graph of 2 nodes: (x) -> (y)>
    >>> gl.run(recording.graph, {"x": [-1, 2]})
    [array([0., 6.], dtype=float32)]
    """
    return Recording()
