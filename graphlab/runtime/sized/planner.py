"""Decides when a plan's sizes become run-time arguments, and runs the calls that a sized stretch can serve."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.sizes import Sizing, Unsizable
from graphlab.ir.spans import has_sizes
from graphlab.ir.types import Array, TensorType
from graphlab.ops.sized_constants import objects
from graphlab.passes.lower import STREAM, Question, lower
from graphlab.runtime.sized.history import Call, as_sizes, changes, is_counting

if TYPE_CHECKING:
    from graphlab.runtime.plan import Feeds, Plan
    from graphlab.runtime.sized.frame import SizedFrame
    from graphlab.runtime.sized.stretch import SizedStretch

_MOST_STRETCHES = 6
_OFTEN = 3
"""Sizes that came so often among the last calls are worth a plan of their own, if NumPy's steps would be rebound."""


class _Unserved(Exception):
    """This call needs the plan for its very sizes."""


def record_of(feeds: Feeds) -> Call:
    kinds = tuple([(leaf, array.ndim, array.dtype) for leaf, array in feeds.items()])
    return Call(kinds, [size for array in feeds.values() for size in array.shape])


class SizedPlanner:
    """Threads may share it. ``refusal`` says where and why the last attempt to plan with sizes failed, if it did."""

    def __init__(self) -> None:
        self.refusal: tuple[Node | None, str] | None = None
        self.stretches: dict[Hashable, list[SizedStretch]] = {}
        self._history: tuple[Call, ...] = ()
        self._recent: deque[list[int]] = deque(maxlen=16)
        self._fruitless = 0
        """The attempts since a stretch last served other sizes than it was made for."""
        self._wait = 0
        """How many more plans for one size have to be made before the next attempt."""
        self._lock = threading.RLock()

    def note(self, feeds: Feeds, answers: Mapping[Question, Array]) -> None:
        """Learn from a call that needed a new plan for its sizes."""
        call = record_of(feeds)
        call.answers.update(answers)
        self._history, self._wait = (*self._history[-2:], call), max(self._wait - 1, 0)

    def run(self, plan: Plan, feeds: Feeds, stream: tuple[int, int]) -> list[Array] | None:
        """The caller's own outputs, or ``None``. A failure is left to the plan for these very sizes to explain."""
        if not self.stretches and (self._wait or len(self._history) < 3):
            return None
        call = record_of(feeds)
        borrowed: list[tuple[SizedStretch, SizedFrame]] = []
        try:
            with plan.backend.running(plan.threads):
                return self._run(plan, call, feeds, stream, borrowed)
        except _Unserved:
            return None
        except Exception as error:
            borrowed.clear()
            if isinstance(error, Unsizable) or isinstance(error.__cause__, Unsizable):
                self.stretches = {}
                self._refuse(error)
            return None
        finally:
            for stretch, frame in borrowed:
                stretch.give_back(frame)

    def _run(
        self,
        plan: Plan,
        call: Call,
        given: Feeds,
        stream: tuple[int, int],
        borrowed: list[tuple[SizedStretch, SizedFrame]],
    ) -> list[Array]:
        numbers, known, is_new = list(call.dimensions), self.stretches, False
        key: Hashable = call.kinds
        before: SizedStretch | None = None
        while True:
            found = next(_accepting(known.get(key, ()), numbers), None)
            if found is None:
                made = self._attempt(plan, call, given, before, is_new)
                self._keep(known, key, made)
                found, is_new = next(_accepting([made], numbers)), True
            stretch, values = found
            if stretch.has_numpy_steps and stretch.symbols and not before and self._is_frequent(call):
                raise _Unserved
            lowered = stretch.lowered
            borrowed.append((stretch, frame := stretch.borrow()))
            outputs = frame([np.array(stream, np.uint64) if x is STREAM else given[x] for x in lowered.inputs], values)
            if not lowered.questions:
                break
            answers = [np.array(answer, order="C") for answer in outputs[-len(lowered.questions) :]]
            call.answers.update(zip(lowered.questions, answers, strict=True))
            numbers += [number for answer in answers if is_counting(answer) for number in answer.ravel().tolist()]
            given = dict(zip(lowered.results, outputs, strict=False))
            before, known = stretch, stretch.following
            key = tuple((x.shape, None if is_counting(x) else x.tobytes()) for x in answers)
        if self._fruitless and not is_new and numbers != list(self._history[-1].numbers().values()):
            self._fruitless = self._wait = 0
        self._history = (*self._history[-2:], call)
        return stretch.handed_over(outputs, plan.outputs)

    def _keep(self, known: dict[Hashable, list[SizedStretch]], key: Hashable, made: SizedStretch) -> None:
        """All but the two latest for a key lose their frames, which are quick to bind again."""
        with self._lock:
            known[key] = [made, *known.pop(key, ())][:_MOST_STRETCHES]
            for older in known[key][2:]:
                older.free_frames()
            if len(known) > _MOST_STRETCHES:
                del known[next(iter(known))]

    def _is_frequent(self, call: Call) -> bool:
        self._recent.append(call.dimensions)
        return list(self._recent).count(call.dimensions) > _OFTEN

    def _attempt(
        self, plan: Plan, call: Call, given: Feeds, before: SizedStretch | None, is_under_way: bool
    ) -> SizedStretch:
        changing = {} if self._wait and not is_under_way else changes(self._history, call)
        if not (changing or is_under_way) or (not before and plan.is_planned_for(given)):
            raise _Unserved
        if not is_under_way:
            self._wait, self._fruitless = 4**self._fruitless - 1, self._fruitless + 1
        sizing = Sizing(list(call.numbers().values()), before.symbols if before else ())
        try:
            made = sizing.run(partial(_build, plan, call, sizing, partial(as_sizes, sizing, call, changing), before))
        except Exception as error:
            self._refuse(error, sizing.refusal)
            if before and not any(before.following.values()):
                self.stretches = {}
            raise _Unserved from None
        self.refusal = None
        return made

    def _refuse(self, error: Exception, reason: str | None = None) -> None:
        reason = reason or str(error.__cause__ or (error.message if isinstance(error, GraphlabError) else error))
        node = error.node if isinstance(error, GraphlabError) else None
        self.refusal = node, reason
        self._fruitless += 1
        self._wait = 4**self._fruitless


def _accepting(stretches: Sequence[SizedStretch], numbers: Sequence[int]) -> Iterator[tuple[SizedStretch, list[int]]]:
    return ((stretch, values) for stretch in stretches if (values := stretch.accepts(numbers)) is not None)


@collector_paused
def _build(
    plan: Plan, call: Call, sizing: Sizing, sizes_from: Callable[[int], list[int]], before: SizedStretch | None
) -> SizedStretch:
    from graphlab.runtime.sized.stretch import SizedStretch  # Most plans never get here.

    known: dict[Value, TensorType | Constant] = {}
    if before is None:
        known.update(plan.constants)
        sizes = sizes_from(0)
        rest = iter(sizes)
        known.update((leaf, TensorType(islice(rest, ndim), dtype)) for leaf, ndim, dtype in call.kinds)
        lowered = lower(plan.nodes, known, plan.outputs, plan.options)
        return SizedStretch(lowered, plan.backend, sizing, sizes)
    earlier, answers = before.lowered, dict(before.lowered.answers)
    counting = [question for question in earlier.questions if is_counting(call.answers[question])]
    sizes = sizes_from(len(sizing.numbers) - sum(call.answers[question].size for question in counting))
    rest = iter(sizes)
    for question in earlier.questions:
        answer = call.answers[question]
        numbers = list(islice(rest, answer.size)) if question in counting else []
        answers[question] = objects(numbers, answer.shape) if has_sizes(numbers) else answer
    known.update(earlier.constants)
    known.update((value, core.type) for value, core in zip(earlier.results, earlier.graph.output_values, strict=False))
    lowered = lower(earlier.remaining, known, plan.outputs, plan.options, answers)
    return SizedStretch(lowered, plan.backend, sizing, sizes)
