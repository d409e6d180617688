"""One run of a PyTorch recording, in which each tensor that is not finite is marked with where that may have begun."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from graphlab.debugger.nan.taint import Trail
from graphlab.debugger.replay.direct import DirectRun
from graphlab.debugger.replay.timeline import Position
from graphlab.dialects.aten.calls import Window, call_of
from graphlab.dialects.aten.roles import is_final, origin_of_leaf, role_of
from graphlab.dialects.aten.tensors import Tensor, placed, through
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.runtime.plan import Feeds, Plan

_FILLING = re.compile(
    r"(new_)?full(_like)?|scalar_tensor|(masked_|index_)?fill_?|scatter_?|constant_pad_nd|add_?|mul_?"
)
"""An infinity among the arguments of these is put there on purpose."""
_HARMLESS = 0.5


@dataclass
class Marks:
    """The values in which a tensor's faults and masks first appeared, each with its way here."""

    has_nan: bool
    faults: dict[Value, Trail | None] = field(default_factory=dict)
    masks: dict[Value, Trail | None] = field(default_factory=dict)


def extremes(tensor: Tensor) -> tuple[float, float]:
    """Both are NaN if any element is."""
    if not (tensor.numel() and (tensor.is_floating_point() or tensor.is_complex())):
        return 0.0, 0.0
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    tensor = tensor.float() if tensor.itemsize == 1 else tensor
    low, high = torch.aminmax(tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True)))
    return float(low), float(high)


def _has_nan(tensor: Tensor) -> bool | None:
    """``None`` if it is finite. A sum tells that quickest."""
    if tensor.dtype in (torch.float32, torch.float64) and math.isfinite(tensor.sum()):
        return None
    low, high = extremes(tensor)
    return None if math.isfinite(low) and math.isfinite(high) else math.isnan(low)


class Taints:
    """With ``only``, every fault that does not begin in that value is made harmless where it begins."""

    def __init__(self, plan: Plan, feeds: Feeds, only: Value | None = None) -> None:
        self.graph, self.only, self.run = plan.graph, only, DirectRun(plan, feeds)
        self.marks: dict[Value, Marks | None] = {}
        self.births: dict[Value, bool] = {}
        """In order, each with whether it is a NaN."""
        self.from_masks: set[Value] = set()
        self.latest: dict[Value, Trail | None] = {}
        self.reached: dict[Value, Mapping[Value, Trail | None]] = {}
        """For each result that is spoiled, the births that may have done that."""
        self.failure: GraphlabError | None = None
        self.last_faults: Mapping[Value, Trail | None] = {}
        """Those of the latest call that read any."""
        self.count = 0
        self._escaped: dict[Value, Trail | None] = {}
        """The faults whose values were taken out of the graph, and may come back in a leaf."""
        self._results = set(self.graph.output_values)
        with self.run.running():
            self._go()
            for value in self.graph.output_values:
                if value.producer is None and value not in self.marks:
                    self._leaf(value)

    def _go(self) -> None:
        for node in self.run.nodes:
            for value in node.inputs:
                if value not in self.marks:
                    self._leaf(value)
            faults = {birth: trail for marks in self._spoiled_inputs(node) for birth, trail in marks.faults.items()}
            self.last_faults = faults or self.last_faults
            if node.op == "guard":
                self._escaped |= faults
            try:
                outputs = [] if self.only and node.op == "guard" else self.run.run(node)
            except GraphlabError as error:
                self.failure = error
                return
            for value, tensor in zip(node.outputs, outputs, strict=False):
                has_nan = _has_nan(tensor)
                self._settle(value, tensor, None if has_nan is None else self._marks(node, value, tensor, has_nan))
            self.run.release(node)

    def _leaf(self, value: Value) -> None:
        tensor = self.run.tensor(value)
        has_nan, marks = _has_nan(tensor), None
        if has_nan is not None:
            is_weight = role_of(value) in ("parameter", "gradient", "optimizer state")
            is_mask = not (has_nan or is_weight) and extremes(tensor)[1] < math.inf
            if is_mask:
                marks = Marks(False, masks={value: None})
            elif self._escaped and origin_of_leaf(value):
                marks = Marks(has_nan, dict(self._escaped))
            else:
                marks = self._born(value, tensor, has_nan, None)
        self._settle(value, tensor, marks)

    def _born(self, value: Value, tensor: Tensor, has_nan: bool, trail: Trail | None) -> Marks | None:
        if self.only and value is not self.only:
            self.run.tensors[value] = torch.nan_to_num(tensor, _HARMLESS, _HARMLESS, -_HARMLESS)
            return None
        self.births[value] = has_nan
        return Marks(has_nan, {value: trail})

    def _marks(self, node: Node, value: Value, tensor: Tensor, has_nan: bool) -> Marks | None:
        position, marks = Position(node), Marks(has_nan)
        for given in self._spoiled_inputs(node):
            for ours, theirs in ((marks.faults, given.faults), (marks.masks, given.masks)):
                ours.update((birth, Trail(position, trail)) for birth, trail in theirs.items() if birth not in ours)
        if marks.faults or (marks.masks and not has_nan):
            return marks
        if not has_nan and self._makes_a_mask(node, tensor):
            return Marks(False, masks={value: Trail(position, None)})
        if marks.masks:
            self.from_masks.add(value)
        return self._born(value, tensor, has_nan, Trail(position, None))

    def _spoiled_inputs(self, node: Node) -> Iterator[Marks]:
        """Leaving out those of which it reads only a part that is finite."""
        for number, value in enumerate(node.inputs):
            if not (marks := self.marks[value]):
                continue
            if node.is_pytorch and all(x.returned or x.number != number for x in call_of(node).results):
                layout, windows = call_of(node).blocks[number], _windows(node, number)
                if all(math.prod(window.layout.shape) < math.prod(layout.shape) for window in windows):
                    block = placed(self.run.tensor(value), layout)
                    if all(_has_nan(through(block, window)) is None for window in windows):
                        continue
            yield marks

    def _makes_a_mask(self, node: Node, tensor: Tensor) -> bool:
        """It is told to, or it takes the lowest number that there is, which stands for a mask, a little lower."""
        if _FILLING.fullmatch(node.op) and any(isinstance(x, float) and math.isinf(x) for x in node.attrs.values()):
            return True
        if node.op not in ("add", "add_", "_to_copy") or extremes(tensor)[1] == math.inf:
            return False
        given = (self.run.tensor(value) for value in node.inputs)
        return any(x.is_floating_point() and extremes(x)[0] == torch.finfo(x.dtype).min for x in given)

    def _settle(self, value: Value, tensor: Any, marks: Marks | None) -> None:
        self.marks[value], self.count = marks, self.count + bool(tensor.numel())
        if not marks:
            return
        self.latest.update(marks.faults)
        if value in self._results or is_final(value):
            is_weight = role_of(value) in ("parameter", "gradient", "optimizer state")
            if marks.faults or is_weight or (value in self._results and not tensor.isfinite().any()):
                self.reached[value] = marks.faults or marks.masks


def _windows(node: Node, block: int) -> list[Window]:
    items = (item if isinstance(item, list) else [item] for item in call_of(node).operands.values())
    return [window for windows in items for window in windows if window and window.block == block]
