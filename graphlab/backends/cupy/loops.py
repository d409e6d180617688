"""Writes a fused kernel. Its sizes and strides are arguments, so a new shape seldom needs a new one.

A *team* of threads takes each row, and passes over it once for each stage of reductions. It computes again what an
earlier pass did, from loads that the cache still holds. Without rows, a team is one thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from graphlab.backends.cupy.source import c_type, kernel_code, literal
from graphlab.backends.cupy.terms import Text
from graphlab.backends.fusion.expressions import COMBINE, stages_of
from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.backends.fusion.grouping import REDUCTIONS
from graphlab.backends.fusion.nests import Nest
from graphlab.ir.types import DType
from graphlab.ops.rules import working_dtype


class Threads(NamedTuple):
    """How a nest is shared among threads."""

    width: int
    """How many neighbouring elements each takes at a time."""
    team: int
    block: int
    index_type: DType


@cache
def code_for(nest: Nest, threads: Threads) -> str:
    return _NestWriter(nest, threads).write()


class _NestWriter:
    def __init__(self, nest: Nest, threads: Threads) -> None:
        self.width, self.team, self.block, self.index_type = threads
        self.nest, self.stages = nest, stages_of(nest.expressions)
        self.lines: list[str] = []
        self.per_row: dict[int, Text] = {}
        self.axes, self.tensors = range(nest.outer + nest.inner), range(len(nest.operands))

    def write(self) -> str:
        nest, written = self.nest, {tensor for _, tensor in self.nest.stores}
        parameters = [
            f"{'const ' * (number not in written)}{c_type(dtype)}* __restrict__ at{number}"
            for number, (dtype, _) in enumerate(nest.operands)
        ]
        parameters += ["Index rows", "Index length"]
        for axis in self.axes:
            names = ["size", "magic", "shift", *(f"stride{number}_" for number in self.tensors)]
            parameters += [f"Index {name}{axis}" for name in names]
        self._rows() if nest.inner else self._without_rows()
        return kernel_code(self.index_type, parameters, self.lines, self.block)

    def _without_rows(self) -> None:
        self.lines.append(f"Index place = ((Index)blockIdx.x * {self.block} + threadIdx.x) * {self.width};")
        self.lines.append("if (place >= rows) return;")
        self._elements(self.axes, self.nest.stores, {})

    def _rows(self) -> None:
        """Threads past the last row go over that one again, since every thread must join in ``among_team``."""
        nest, teams = self.nest, self.block // self.team
        gap = 1 if nest.is_along_rows else teams
        slot = f"threadIdx.x / {self.team}" if nest.is_along_rows else f"threadIdx.x % {teams}"
        self.lines += [
            f"const Index member = threadIdx.x / {gap} % {self.team};",
            f"Index row = (Index)blockIdx.x * {teams} + {slot};",
            "const bool is_real = row < rows;",
            "if (!is_real) row = rows - 1;",
        ]
        offsets = self._offsets("row", self.axes[: nest.outer])
        self.lines += [f"at{number} += {offset};" for number, offset in enumerate(offsets)]
        for stage in range(max(self.stages) + 1):
            for number, expression in enumerate(nest.expressions):
                if expression.is_per_row and self.stages[number] == stage:
                    self._value(number, self.per_row, [f"*at{each}" for each in self.tensors], self.lines)
            stores = [store for store in nest.stores if self.stages[store[0]] == stage]
            for number, tensor in (store for store in stores if nest.expressions[store[0]].is_per_row):
                self.lines.append(f"if (is_real && !member) *at{tensor} = {self.per_row[number].text};")
            self._pass(stage, [store for store in stores if not nest.expressions[store[0]].is_per_row], gap)

    def _pass(self, stage: int, stores: Sequence[tuple[int, int]], gap: int) -> None:
        nest, totals = self.nest, {}
        for number, expression in enumerate(nest.expressions):
            if expression.op in REDUCTIONS and self.stages[number] == stage + 1:
                start, dtype = nest.start_of(expression)
                self.lines.append(f"{c_type(dtype)} total{number} = {literal(start, dtype)};")
                totals[number] = Text(f"total{number}", dtype)
        if not (stores or totals):
            return
        self.lines += [
            f"#pragma unroll {4 // self.width}",
            f"for (Index first = member * {self.width}; first < length; first += {self.team * self.width}) {{",
            "Index place = first;",
        ]
        self._elements(self.axes[nest.outer :], stores, totals)
        self.lines.append("}")
        for number, total in totals.items():
            op, _, dtype, _, _ = nest.expressions[number]
            kind, combined = c_type(total.dtype), COMBINE[op](Text("a", total.dtype), Text("b", total.dtype))
            function = f"[]({kind} a, {kind} b) {{ return {combined.text}; }}"
            self.lines.append(f"{total.text} = among_team<{gap}, {gap * self.team}>({total.text}, {function});")
            self.per_row[number] = total.astype(dtype)

    def _offsets(self, place: str, axes: range) -> list[str]:
        """For each tensor, how far it is to element number ``place`` along these axes. ``place`` is used up."""
        for axis in reversed(axes[1:]):
            self.lines += [
                f"const Index rest{axis} = quotient({place}, size{axis}, magic{axis}, shift{axis});",
                f"const Index i{axis} = {place} - rest{axis} * size{axis};",
                f"{place} = rest{axis};",
            ]
        self.lines += [f"const Index i{axis} = {place};" for axis in axes[:1]]
        return [" + ".join(f"i{axis} * stride{number}_{axis}" for axis in axes) or "0" for number in self.tensors]

    def _elements(self, axes: range, stores: Sequence[tuple[int, int]], totals: dict[int, Text]) -> None:
        """The work on the ``width`` elements from ``place`` on. The compiler drops the loads that nothing reads."""
        nest, elements, after = self.nest, [], []
        written, stored = {tensor for _, tensor in nest.stores}, {tensor for _, tensor in stores}
        condition = "if (is_real) " * bool(nest.inner)
        offsets = self._offsets("place", axes)
        for number, (dtype, access) in enumerate(nest.operands):
            self.lines.append(f"const auto here{number} = at{number} + {offsets[number]};")
            pack = f"Pack<{c_type(dtype)}, {self.width}>"
            if access != "contiguous":
                elements.append(f"here{number}[{0 if access == 'repeated' else f'lane * stride{number}_{axes[-1]}'}]")
                continue
            elements.append(f"pack{number}.at[lane]")
            if number not in written:
                self.lines.append(f"const {pack} pack{number} = *(const {pack}*)here{number};")
            elif number in stored:
                self.lines.append(f"{pack} pack{number};")
                after.append(f"{condition}*({pack}*)here{number} = pack{number};")
        body, known = list[str](), dict(self.per_row)
        for number, tensor in stores:
            body.append(f"{condition}{elements[tensor]} = {self._value(number, known, elements, body).text};")
        for number, total in totals.items():
            op, (source,), _, _, _ = nest.expressions[number]
            combined = COMBINE[op](total, self._value(source, known, elements, body).astype(total.dtype))
            body.append(f"{total.text} = {combined.text};")
        self.lines += ["#pragma unroll", f"for (int lane = 0; lane < {self.width}; lane++) {{", *body, "}", *after]

    def _value(self, number: int, known: dict[int, Text], elements: Sequence[str], lines: list[str]) -> Text:
        if number not in known:
            op, inputs, dtype, _, pairs = self.nest.expressions[number]
            attrs, held = dict(pairs), working_dtype(dtype)
            terms = [self._value(each, known, elements, lines) for each in inputs]
            if op == "load":
                text = elements[attrs["operand"]]
            elif op == "number":
                text = literal(attrs["number"], held)
            elif op == "count":
                text = "length"
            else:  # A reduction that no pass has taken is over one element.
                result = terms[0] if op in REDUCTIONS else FORMULAS[op](*terms, **attrs)
                assert isinstance(result, Text)
                text = result.astype(dtype).text
            lines.append(f"const {c_type(held)} v{number} = {text};")
            known[number] = Text(f"v{number}", held)
        return known[number]
