"""What other threads do with a recording's arrays is not in its graph, so the arrays that it rests on get guards."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from graphlab.frontend.base.calls import Call, Term
from graphlab.frontend.base.devices import CPU, copy_to
from graphlab.frontend.base.sites import Site, user_frame, user_site
from graphlab.frontend.capture.call_log import term_of
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.operands import constant_term
from graphlab.frontend.inspection.escapes import Fate, frames_up_to
from graphlab.frontend.inspection.flow import span
from graphlab.ops.guard import GUARD

if TYPE_CHECKING:
    from graphlab.frontend.capture.recording import Recording


class OtherThreads:
    """Hears of their calls, and of the values that they take out of arrays, while ``recording`` is open."""

    def __init__(self, recording: Recording) -> None:
        self.recording = weakref.proxy(recording)
        self._made: dict[Term, tuple[list[Term], Site]] = {}
        self._computed: dict[Term, Stored] = {}
        """The recording's results that were read, as they were then."""
        self._taken: list[tuple[Term, Site, Fate]] = []
        self._fates: dict[Hashable, Fate] = {}
        self._guards: dict[Term, Call] = {}

    def _read(self, array: Stored) -> Term:
        if (term := term_of(array)).call in self.recording.members:
            self._computed[term] = array._snapshot()
        return term

    def called(self, inputs: Sequence[Stored], results: Sequence[Stored]) -> None:
        if inputs:
            self._made.update(dict.fromkeys(map(term_of, results), (list(map(self._read, inputs)), user_site())))

    def took(self, array: Stored) -> None:
        frames = frames_up_to(user_frame(), None)
        key = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        if key not in self._fates:
            self._fates[key] = Fate(frames, None)
        self._taken.append((self._read(array), user_site(), self._fates[key]))

    def guards(self) -> list[Call]:
        """For the recording's arrays behind each array that came back to it, and each value that may have."""
        made, found = dict(self._made), self.recording.found
        spans = set(map(span, {site for _, site in made.values()}))
        waiting = [(term, made[term][1]) for term in found if term in made]
        for term, site, fate in list(self._taken):
            if fate.is_lost or fate.is_returned or fate.tests or fate.operations & (spans - {span(site)}):
                waiting.append((term, site))
        while waiting:
            term, site = waiting.pop()
            if term in made:
                waiting += [(source, site) for source in made.pop(term)[0]]
            elif term not in self._guards and (term in found or term in self._computed):
                then = found[term].value if term in found else self._computed[term]
                operands = term, constant_term(copy_to(then._data, CPU))
                self._guards[term] = Call(GUARD, operands, (), {}, None, 1, (), site, (), False, None)
        return list(self._guards.values())
