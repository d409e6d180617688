"""What a check ran on, kept with its result so that the same values can be shown later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from graphlab.debugger.replay.evaluation import peek_stream
from graphlab.ir.types import Array
from graphlab.runtime.plan import Feeds, Plan

_keeps_arrays = ContextVar("keeps_arrays", default=True)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """``feeds`` and ``heads`` are private copies, or ``None`` if it was taken ``without_arrays``."""

    backend: str
    training: bool | None
    stream: tuple[int, int]
    feeds: Feeds | None = None
    heads: Sequence[Array | None] | None = None
    batch: int | None = None

    @staticmethod
    def take(
        plan: Plan, feeds: Feeds, heads: Sequence[Array | None] | None = None, batch: int | None = None
    ) -> Snapshot:
        """Of the run that ``plan`` would make next."""
        settings = plan.backend.name, plan.options.training, peek_stream(plan.graph)
        if not keeps_arrays():
            return Snapshot(*settings)
        examples = plan.graph.examples
        copies = {leaf: array if array is examples.get(leaf) else array.copy() for leaf, array in feeds.items()}
        return Snapshot(*settings, copies, heads, batch)


def keeps_arrays() -> bool:
    return _keeps_arrays.get()


@contextmanager
def without_arrays() -> Iterator[None]:
    """For checks over a data set, whose results must not come to hold all of it."""
    token = _keeps_arrays.set(False)
    try:
        yield
    finally:
        _keeps_arrays.reset(token)
