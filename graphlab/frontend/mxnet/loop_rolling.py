"""Runs a loop's iterations at once and, under ``gl.record``, turns those that are alike into one loop node."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from graphlab.frontend.base.calls import ALIAS, Term, Variable, free_terms, frozen, next_serial
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.base.sites import source_of, user_site
from graphlab.frontend.base.structure import first_difference, structure_key
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.invoke import note
from graphlab.frontend.dispatch.tape import taped_term
from graphlab.frontend.mxnet.bodies import FlatFunction, OpenBody, close
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Operator, Port
from graphlab.ops.stream import body_stream, current_stream, stream_at

_BODY_NUMBERS = {"step": 0, "condition": 1}


class Iterations:
    """One imperative loop. ``inputs`` are its data and states as they were when it began."""

    def __init__(self, operator: Operator, name: str | None, inputs: Sequence[Stored]) -> None:
        self.position = current_stream().take(1)
        self._operator, self._name, self._start = operator, name, next_serial()
        self._recordings = this_thread.mode.recordings
        self._firsts = [len(recording.calls) for recording in self._recordings]
        self.inputs = list(map(self._own, inputs))
        self._cuts: dict[str, OpenBody] = {}
        self._keys: dict[str, list[Hashable]] = {}
        self._unlike: str | None = None

    def _own(self, array: Stored) -> Any:
        """The array's value in a handle of the loop's own, with its place in the recordings and on the tape."""
        array._current()
        for recording in self._recordings:
            recording.read(array)
        if this_thread.mode.taping:
            taped_term(array)
        return array._snapshot()

    def _alias(self, array: Stored) -> Any:
        alias = self._own(array)
        if self._recordings:
            with changed(taping=False, optional=True):
                note(ALIAS, [alias], {}, None, [alias], None)
        return alias

    def run(
        self, body: str, function: FlatFunction, arrays: Sequence[Stored], names: Sequence[str], i: int
    ) -> list[Any]:
        """Iteration ``i`` of the step or the condition. It may write to its arguments without touching ``arrays``."""
        arguments = list(map(self._alias, arrays))
        terms, first = [argument._term for argument in arguments], self._recordings and len(self._recordings[0].calls)
        try:
            with body_stream(self.position, _BODY_NUMBERS[body], i):
                stream = current_stream().key, 0
                results = [self._own(item) if isinstance(item, Stored) else item for item in function(arguments)]
        except GraphlabError as error:
            raise error.inside(Node(self._operator, (), name=self._name or ""), i)  # noqa: B904
        if self._recordings and not self._unlike:
            self._compare(body, i, dict(zip(terms, names, strict=True)), first or 0, results, stream)
        return results

    def _compare(
        self, body: str, i: int, arguments: Mapping[Term, str], first: int, results: Sequence[Any], stream: Any
    ) -> None:
        recording = self._recordings[0]
        if not all(isinstance(result, Stored) for result in results):
            self._unlike = f"its {body} gives a plain Python value"
            return
        outputs = [result._term for result in results]
        calls, numbers = recording.kept(recording.calls[first:], outputs), {t: n for n, t in enumerate(arguments)}

        def identify(term: Term) -> Any:
            if isinstance(term, Variable) and term.constant:
                return term.constant
            if isinstance(term, Variable) and term.site and term.serial > self._start:  # Made anew in each iteration.
                return frozen(recording.found[term].on_host())
            return numbers.get(term, term)

        keys = structure_key(calls, outputs, identify, stream)
        if body not in self._keys:
            free = [t for t in free_terms(calls, outputs) if t not in arguments and not getattr(t, "constant", None)]
            captured = {term: (self._handle_for(term), self._label(term)) for term in free}
            self._keys[body], self._cuts[body] = keys, OpenBody(calls, arguments, outputs, captured, stream)
        elif keys != self._keys[body]:
            call = first_difference(calls, keys, self._keys[body])
            where = f"at {call.operator.name} ({source_of(call.site)})" if call else "in what it returns"
            self._unlike = f"iteration {i} differs from iteration 0 {where}"

    def _handle_for(self, term: Term) -> Stored:
        """Every recording knows the term already, so a handle needs nothing else."""
        handle = self.inputs[0]._snapshot()
        handle._term = term
        return handle  # type: ignore[no-any-return]

    def _label(self, term: Term) -> str:
        found = self._recordings[0].found.get(term)
        return found.name if found else (term.call and term.call.name) or ""

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """Unless it fails, the block takes the loop's place in the random stream and in the recordings."""
        stale = [recording.calls[first:] for recording, first in zip(self._recordings, self._firsts, strict=True)]
        with stream_at(self.position):
            yield
        for recording, calls in zip(self._recordings, stale, strict=True):
            recording.optional.update(dict.fromkeys(calls))

    def finish(self, attrs: Mapping[str, Any], ports: Sequence[Port], results: Sequence[Stored]) -> None:
        """Have the recordings take ``results`` from one loop node, or say why they cannot."""
        if self._unlike:
            title = f"The {self._operator.name.lstrip('_')} at {source_of(user_site())}"
            for recording in self._recordings:
                recording.read_shapes = True
                recording.notes[f"{title} stays unrolled: {self._unlike}."] = None
        elif self._recordings:
            cuts = {body: self._cuts[body] for body in _BODY_NUMBERS if body in self._cuts}
            inputs, bodies = close(cuts, self.inputs, ports, repeats=True)
            with changed(taping=False):
                note(self._operator, inputs, attrs, self._name, results, self.position, bodies=bodies)
            for recording, first in zip(self._recordings, self._firsts, strict=True):
                recording.optional.update(dict.fromkeys(recording.calls[first:-1], recording.calls[-1]))
