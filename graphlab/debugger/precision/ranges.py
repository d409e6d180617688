"""Every tensor's range over a data set, and the nodes that a narrower type could not hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphlab.debugger.precision.priorities import by_priority
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.sweep.local import with_progress
from graphlab.debugger.tables import text_table
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Phase, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import DType, float_limits, is_float
from graphlab.passes.int8.calibration import Distribution
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Feeds


@dataclass(frozen=True, eq=False, repr=False)
class Range:
    """One tensor, over all batches and iterations. ``min`` and ``max`` are of its finite values."""

    node: Node | None
    value: Value
    dtype: DType
    distribution: Distribution
    running_peak: float = 0.0
    """The largest magnitude of a running total inside a reduction, or inside a product that may overflow float16."""
    makes_infinity: bool = False
    """Whether the node gave an infinity from finite inputs, as it does when it overflows its own type."""
    operand: tuple[str, float] | None = None
    """The name and peak of a tensor that the node reads, which float16 cannot hold, and whose overflow would change
    the result. In the backward pass it is the largest gradient that the node passes back."""
    batch: int = 0
    """The first in which it reached its largest magnitude."""
    magnified: Mapping[str, tuple[Node, float]] = field(default_factory=dict)
    """By the name of a 16-bit type: the node that magnifies the rounding here, and the relative error that it gives."""
    phase: Phase = "forward"
    """A row of the backward pass is of the gradient of ``value``."""

    @property
    def min(self) -> float:
        return self.distribution.low if self.distribution.low <= self.distribution.high else np.nan

    @property
    def max(self) -> float:
        return self.distribution.high if self.distribution.low <= self.distribution.high else np.nan

    def hazard(self, dtype: DTypeLike = "float16") -> str | None:
        """Why the tensor is unsafe in a floating-point type, if it is.

        It vanishes if all its values lie below the type's normal numbers, and most of them would become zero.
        """
        limits, peak = _limits(dtype), self.distribution.peak if is_float(self.dtype) else 0
        if peak > float(limits.max):
            return f"overflows: it reaches {peak:.3g}"
        if self.makes_infinity:
            return f"overflows: it is infinite even in {self.dtype}"
        if self.running_peak > float(limits.max):
            return f"overflows: a running total inside it reaches {self.running_peak:.3g}"
        if self.operand and self.operand[1] > float(limits.max):
            verb = "it reads" if self.phase == "forward" else "its node passes back"
            return f"overflows: {verb} {self.operand[0]}, which reaches {self.operand[1]:.3g}"
        rounds_to_zero = float(limits.smallest_subnormal) / 2
        if 0 < peak < float(limits.smallest_normal) and self.distribution.share_below(rounds_to_zero) >= 0.5:
            return f"vanishes: it reaches only {peak:.3g}"
        if magnified := self.magnified.get(limits.dtype.name):
            node, error = magnified
            if node is self.node:
                return f"loses precision: rounding its inputs gives it a relative error of {error:.2g}"
            return f"loses precision: rounding it gives {node.title} a relative error of {error:.2g}"
        return None

    @property
    def title(self) -> str:
        title = self.node.title if self.node else repr(self.value.name)
        return f"the gradient of {title}" if self.phase == "backward" else title

    def __repr__(self) -> str:
        return f"<Range of {self.title}>"


def _limits(dtype: DTypeLike) -> Any:
    try:
        return float_limits(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a floating-point type such as 'float16' or 'bfloat16', not {dtype!r}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Ranges(Displayable):
    """``rows`` has each output of each node that ran, in the order of execution, and ``inputs`` the graph's inputs.

    If the backward pass was measured, their gradients follow, and in ``inputs`` those of the parameters too.
    """

    graph: Graph
    backend: str
    batches: int
    rows: list[Range]
    inputs: list[Range]
    snapshot: Snapshot | None = None
    """Of one batch, chosen for the number of tensors that peak in it, and above all of those that overflow."""
    _unsafe: dict[DType, list[Range]] = field(default_factory=dict)

    def unsafe(self, dtype: DTypeLike = "float16") -> list[Range]:
        """What to keep out of ``dtype``, with the most harmful first. A row's ``hazard(dtype)`` says why.

        The row of an input or a parameter has no ``node``.
        """
        dtype = _limits(dtype).dtype
        if dtype not in self._unsafe:
            rows = [row for row in (*self.inputs, *self.rows) if row.phase == "forward"]
            rows += [row for row in (*self.rows, *self.inputs) if row.phase == "backward"]
            hazards = {row: hazard for row in rows if (hazard := row.hazard(dtype))}
            self._unsafe[dtype] = by_priority(hazards, self.graph, self.snapshot, dtype)
        return list(self._unsafe[dtype])

    def __repr__(self) -> str:
        return f"<Ranges of {counted(len(self.rows), 'tensor')} over {counted(self.batches, 'batch')}>"

    def __str__(self) -> str:
        rows = dict.fromkeys((*self.unsafe(), *self.inputs, *self.rows))
        cells = [(row.title, f"{row.min:.4g}", f"{row.max:.4g}", row.hazard() or "") for row in rows]
        return text_table(("tensor", "min", "max", "in float16"), cells)


def each_batch(graph: Graph, batches: Iterable[Any], title: str) -> Iterator[tuple[int, Feeds]]:
    """The number and the feeds of each batch."""
    for number, inputs in enumerate(with_progress(batches, title)):
        with in_batch(number):
            feeds = feeds_for(graph, inputs)
        yield number, feeds


@contextmanager
def in_batch(number: int) -> Iterator[None]:
    """Say which batch an error came from."""
    try:
        yield
    except GraphlabError as error:
        error.message = f"in batch {number}, {error.message}"
        raise
