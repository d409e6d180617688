"""A stretch that was planned with sizes, and serves every call whose numbers pass its guards."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence

import numpy as np

from graphlab.backends.base import Backend, row_major
from graphlab.ir.node import Value
from graphlab.ir.origins import blame
from graphlab.ir.sizes import Size, Sizing, Terms, Unsizable, evaluate, give_up, symbol_values, terms_of
from graphlab.ir.spans import has_sizes
from graphlab.ir.types import Array
from graphlab.ops.sized_constants import SizedConstant
from graphlab.passes.lower import Lowered
from graphlab.passes.prune import prune
from graphlab.runtime.compiler import compile_program
from graphlab.runtime.program import Step
from graphlab.runtime.sized.constants import ConstantsOfACall
from graphlab.runtime.sized.frame import SizedFrame


class SizedStretch:
    """It is built inside ``sizing``. ``numbers`` is what the numbers that it adds to a call's must be."""

    def __init__(self, lowered: Lowered, backend: Backend, sizing: Sizing, numbers: Sequence[int]) -> None:
        if lowered.interpreted:
            give_up(f"the shapes inside {lowered.interpreted[0].title} change as it runs")
        self.lowered, self.backend = lowered, backend
        self.program = program = compile_program(backend.rewrite(prune(lowered.graph)), backend)
        self.moving: set[Value] = set()
        """The tensors whose address, shape or strides differ from call to call."""
        self.steps: set[int] = set()
        """The numbers of the steps that depend on a size."""
        self._find_moving()
        read = [value for index in self.steps for value in self.operands(program.steps[index])]
        self.constants = ConstantsOfACall(value.constant for value in (*read, *program.graph.output_values))
        self.fresh = [value for value in dict.fromkeys(program.graph.output_values) if self._can_be_fresh(value)]
        """The outputs that their steps write straight into new arrays."""
        self.has_numpy_steps = 4 * sum(not is_generated(program.steps[i]) for i in self.steps) > len(self.steps)
        self.following: dict[Hashable, list[SizedStretch]] = {}
        self._handed: list[tuple[int, bool]] | None = None
        self._idle = [SizedFrame(self)]
        self.symbols = tuple(sizing.symbols)
        self._guards = list(sizing.guards)
        self._first = len(sizing.numbers) - len(numbers)
        self._distinct: list[Terms] = list(dict.fromkeys(map(terms_of, numbers)))
        self._pattern = [self._distinct.index(terms_of(number)) for number in numbers]

    def accepts(self, numbers: Sequence[int]) -> list[int] | None:
        """The values of its symbols for a call, if it can serve that."""
        try:
            values = symbol_values(self.symbols, numbers)
        except ZeroDivisionError:
            return None
        expected = [evaluate(terms, values) for terms in self._distinct]
        fits = all(map(operator.eq, map(expected.__getitem__, self._pattern), numbers[self._first :]))
        return values if fits and all(holds(evaluate(terms, values), 0) for terms, holds in self._guards) else None

    def borrow(self) -> SizedFrame:
        try:
            return self._idle.pop()
        except IndexError:
            return SizedFrame(self)

    def give_back(self, frame: SizedFrame) -> None:
        frame.forget()
        self._idle.append(frame)

    def free_frames(self) -> None:
        self._idle.clear()

    def handed_over(self, outputs: Sequence[Array], wanted: Sequence[Value]) -> list[Array]:
        """An array of the caller's own for each of the plan's outputs. A fresh one needs no copy, the first time."""
        if self._handed is None:
            places = list(map(self.lowered.results.index, wanted))
            cores = [self.program.graph.output_values[place] for place in places]
            self._handed = [
                (place, x in self.fresh and x not in cores[:n])
                for n, (place, x) in enumerate(zip(places, cores, strict=True))
            ]
        return [outputs[place] if is_fresh else np.array(outputs[place], order="C") for place, is_fresh in self._handed]

    @staticmethod
    def operands(step: Step) -> list[Value]:
        absorbed = step.kernel.absorbed if step.kernel else ()
        return [value for value in (*step.inputs, *step.outputs) if value not in absorbed]

    def _find_moving(self) -> None:
        program = self.program
        self.moving.update(filter(self._moves, (*program.graph.leaves, *program.graph.output_values)))
        for index, step in enumerate(program.steps):
            operands = self.operands(step)
            moving = list(filter(self._moves, operands))
            if step.kernel is None and moving:
                moving += step.outputs
            self.moving.update(moving)
            if step.kernel and (moving or _holds_sizes(step)):
                if step.bodies or not (is_generated(step) or step.kernel.backend == "numpy"):
                    raise blame(Unsizable(f"its kernel, {step.kernel.name}, is made for one size"), *step.nodes)
                self.steps.add(index)

    def _moves(self, value: Value) -> bool:
        program = self.program
        root = program.roots.get(value, value)
        block = program.memory.tensors.get(root)
        return (
            root in self.moving
            or value in self.moving
            or isinstance(value.constant, SizedConstant)
            or (block is not None and isinstance(block.size, Size))
            or has_sizes((value.type.shape, program.strides.get(value, ()), program.offsets.get(value)))
        )

    def _can_be_fresh(self, value: Value) -> bool:
        """A tensor that was computed over another one has to lie where that did."""
        block = self.program.memory.tensors.get(value)
        if block is None or not isinstance(block.size, Size):
            return False
        kernel = self.program.steps[block.first].kernel
        steps = zip(value.type.shape, self.program.strides[value], row_major(value.type.shape), strict=True)
        return bool(kernel and not kernel.overwrites) and all(size == 1 or a == b for size, a, b in steps)


def is_generated(step: Step) -> bool:
    return bool(step.kernel and step.kernel.launches)


def _holds_sizes(step: Step) -> bool:
    """Whether a size enters it by another way than its operands."""
    assert step.kernel is not None
    inner = [node for body in step.bodies for node in body.graph.walk()]
    values = [value for node in inner for value in (*node.inputs, *node.outputs)]
    values += [value for node in (*step.nodes, *inner) for body in node.bodies for value in body.graph.output_values]
    return (
        has_sizes([list(node.attrs.values()) for node in (*step.nodes, *inner)])
        or has_sizes([step.kernel.needs.scratch_bytes, [launch.slots for launch in step.kernel.launches]])
        or any(isinstance(value.constant, SizedConstant) or has_sizes(value.type.shape) for value in values)
    )
