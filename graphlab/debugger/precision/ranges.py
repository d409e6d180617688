"""Every tensor's range over a data set, and the nodes that a narrower type could not hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.precision.large_operands import LargeOperands
from graphlab.debugger.precision.running_sums import RunningSums
from graphlab.debugger.replay.nesting import gives_its_bodies_results
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.replay.watching import Sighting, watch
from graphlab.debugger.sweep.local import with_progress
from graphlab.debugger.tables import text_table
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import DType, is_numeric
from graphlab.passes.int8.calibration import Distribution
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Feeds, Plan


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
    """The name and peak of an input or weight that float16 cannot hold, and whose overflow would change the result."""
    batch: int = 0
    """The first in which it reached its largest magnitude."""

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
        limits, peak = _limits(dtype), self.distribution.peak
        if self.dtype.kind in "biu":
            return None
        if peak > float(limits.max):
            return f"overflows: it reaches {peak:.3g}"
        if self.makes_infinity:
            return f"overflows: it is infinite even in {self.dtype}"
        if self.running_peak > float(limits.max):
            return f"overflows: a running total inside it reaches {self.running_peak:.3g}"
        if self.operand and self.operand[1] > float(limits.max):
            return f"overflows: it reads {self.operand[0]}, which reaches {self.operand[1]:.3g}"
        rounds_to_zero = float(limits.smallest_subnormal) / 2
        if 0 < peak < float(limits.smallest_normal) and self.distribution.share_below(rounds_to_zero) >= 0.5:
            return f"vanishes: it reaches only {peak:.3g}"
        return None

    def __repr__(self) -> str:
        return f"<Range of {self.node.title if self.node else repr(self.value.name)}>"


def _limits(dtype: DTypeLike) -> Any:
    import ml_dtypes

    try:
        return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a floating-point type such as 'float16' or 'bfloat16', not {dtype!r}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Ranges(Displayable):
    """``rows`` has each output of each node that ran, in the order of execution, and ``inputs`` the graph's inputs."""

    graph: Graph
    backend: str
    batches: int
    rows: list[Range]
    inputs: list[Range]
    snapshot: Snapshot | None = None
    """Of one batch, chosen for the number of tensors that peak in it, and above all of those that overflow."""

    def unsafe(self, dtype: DTypeLike = "float16") -> list[Range]:
        """The rows that would overflow or vanish in ``dtype``. A row's ``hazard(dtype)`` says which."""
        _limits(dtype)
        return [row for row in self.rows if row.hazard(dtype)]

    def __repr__(self) -> str:
        return f"<Ranges of {counted(len(self.rows), 'tensor')} over {counted(self.batches, 'batch')}>"

    def __str__(self) -> str:
        hazards = {row: row.hazard() for row in (*self.inputs, *self.rows)}
        cells = [
            (row.node.title if row.node else row.value.name, f"{row.min:.4g}", f"{row.max:.4g}", hazard or "")
            for row, hazard in sorted(hazards.items(), key=lambda item: not item[1])
        ]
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


def _is_first_infinity(seen: Sighting) -> bool:
    """A mask that a node states, or that it is given, is no overflow."""
    node = seen.node
    is_stated = not node.inputs or any(isinstance(attr, float) and np.isinf(attr) for attr in node.attrs.values())
    return not (is_stated or gives_its_bodies_results(node)) and all(map(is_finite, seen.inputs()))


def measure_ranges(plan: Plan, batches: Iterable[Any]) -> Ranges:
    distributions: defaultdict[Value, Distribution] = defaultdict(Distribution)
    dtypes: dict[Value, DType] = {}
    sums, count = RunningSums(plan.graph, plan.options), 0
    operands = LargeOperands()
    overflowed: set[Value] = set()
    peaks: dict[Value, tuple[float, int]] = {}
    snapshot: Snapshot | None = None
    for number, feeds in each_batch(plan.graph, batches, "Measuring ranges"):
        count += 1
        with in_batch(number):
            for leaf, array in feeds.items():
                if is_numeric(array.dtype):
                    distributions[leaf].add(array if isinstance(array, np.ndarray) else plan.backend.to_host(array))
                    dtypes[leaf] = array.dtype
            for seen in (seen for seen in watch(plan, feeds) if is_numeric(seen.array.dtype)):
                before = distributions[seen.value].infinities
                distributions[seen.value].add(seen.execution.on_host(seen.array))
                if distributions[seen.value].infinities > before and _is_first_infinity(seen):
                    overflowed.add(seen.value)
                dtypes[seen.value] = seen.array.dtype
                operands.add(seen)
                if not seen.value.index:
                    sums.add(seen.node, seen.inputs)
        for value, distribution in distributions.items():
            peak = np.inf if value in overflowed else distribution.peak
            if value not in peaks or peak > peaks[value][0]:
                peaks[value] = peak, number
        if snapshot is None or _interest(peaks, number) > _interest(peaks, snapshot.batch):
            snapshot = Snapshot.take(plan, feeds, batch=number)
    if not any(distribution.count for distribution in distributions.values()):
        raise InputError("nothing was measured: this graph computes no number on these batches")
    rows = []
    for value, distribution in distributions.items():
        node, operand = value.producer, operands.found.get(value)
        hazards = 0.0 if value.index else sums.peak(node), value in overflowed, operand
        rows.append(Range(node, value, dtypes[value], distribution, *hazards, peaks[value][1]))
    inputs = [row for row in rows if not row.node]
    return Ranges(plan.graph, plan.backend.name, count, [row for row in rows if row.node], inputs, snapshot)


def _interest(peaks: Mapping[Value, tuple[float, int]], batch: int | None) -> tuple[int, int]:
    """How many tensors have their peak in a batch: those beyond float16, and all."""
    here, limit = [peak for peak, number in peaks.values() if number == batch], float(np.finfo(np.float16).max)
    return sum(peak > limit for peak in here), len(here)
