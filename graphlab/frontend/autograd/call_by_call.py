"""Going back over a segment of the tape call by call, from the values that each call read and made.

Nothing is computed a second time, and a tape of a new length or order needs nothing new to be planned.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.frontend.base.calls import Term
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.dispatch.eager import EagerCall, eager_call
from graphlab.frontend.dispatch.handles import Stored, TensorMeta
from graphlab.frontend.dispatch.tape import Taped
from graphlab.ir.errors import as_graphlab_error
from graphlab.ir.node import Node
from graphlab.ir.types import Array


def step_back(
    calls: Sequence[Taped], varying: Mapping[Taped, tuple[bool, ...]], heads: Mapping[Any, Stored], kind: type[Stored]
) -> list[tuple[Term, Stored]] | None:
    """The gradients of what ``calls`` read, given ``heads`` for their results; or ``None`` if they need a plan.

    ``varying`` says which inputs of each call want one.
    """
    mode = this_thread.mode
    if mode.trace or mode.recordings or mode.taping:
        return None
    steps = []
    for call in calls:
        if call.pullback or call.bodies or call.made[0] is None:
            return None
        metas = [saved[1] for saved in call.saved or ()]
        count = call.count if call.operator.dialect == "numpy" else None
        eager = eager_call(call.operator, metas, call.absent, call.attrs, count, (), call.training, None)
        if not eager.has_direct_gradient:
            return None
        steps.append((call, eager, varying[call]))
    members = set(calls)
    totals = {term: head._current()._data for term, head in heads.items() if term.call in members}
    metas_of = mode.quiet.run(_go_back, steps, totals)
    return [(term, kind(total, metas_of[term])) for term, total in totals.items()]


def _go_back(
    steps: Sequence[tuple[Taped, EagerCall, tuple[bool, ...]]], totals: dict[Any, Array]
) -> dict[Term, TensorMeta]:
    """Turn ``totals`` from the gradients of the calls' results into those of their inputs, whose metas are given."""
    metas: dict[Term, TensorMeta] = {}
    own = set()
    for call, eager, wanted in reversed(steps):
        if call.count == 1:
            if (head := totals.pop((call, 0), None)) is None:
                continue
            heads = [head]
        else:
            heads = [totals.pop((call, output), None) for output in range(call.count)]
            if all(head is None for head in heads):
                continue
        saved = call.saved or ()
        try:
            found = iter(eager.gradients([item[0] for item in saved], call.position, call.made, heads, wanted))
        except Exception as cause:
            error = as_graphlab_error(cause)
            error.node = None
            raise error.at(Node(call.operator, (), name=call.name or "", source=source_of(call.site)))  # noqa: B904
        for term, item, is_wanted in zip(call.inputs, saved, wanted, strict=True):
            if not is_wanted:
                continue
            if term not in totals:
                totals[term], metas[term] = next(found), item[1]
            elif term in own:  # An earlier sum, which nothing else holds.
                totals[term] += next(found)
            else:
                totals[term], metas[term] = (totals[term] + next(found))[...], item[1]
                own.add(term)
    return metas
