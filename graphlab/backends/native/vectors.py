"""Registers and pointers in a function that is being written as LLVM IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from graphlab.backends.fusion.terms import Term
from graphlab.ir.records import Record
from graphlab.ir.types import DType, is_half

if TYPE_CHECKING:
    from graphlab.backends.native.writer import Writer

BOOL, INDEX, FLOAT, HALF = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float16)
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BITWISE = {"&": "and", "|": "or", "^": "xor", "<<": "shl"}
_INSTRUCTIONS = {
    "f": {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"},
    "i": {"+": "add", "-": "sub", "*": "mul", "/": "sdiv", "%": "srem", ">>": "ashr", **_BITWISE},
    "u": {"+": "add", "-": "sub", "*": "mul", "/": "udiv", "%": "urem", ">>": "lshr", **_BITWISE},
    "b": {"+": "or", "*": "and", **_BITWISE},
}


@cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    floats = {2: "half", 4: "float", 8: "double"}
    name = floats[dtype.itemsize] if dtype.kind == "f" else "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


class Vector(Term):
    """``lanes`` numbers, or one. One that meets a wider vector is repeated."""

    __slots__ = ("dtype", "lanes", "name", "writer")

    def __init__(self, writer: Writer, name: str, dtype: DType, lanes: int) -> None:
        self.writer, self.name, self.dtype, self.lanes = writer, name, dtype, lanes

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def literal(self, number: float) -> Vector:
        return self.writer.constant(number, self.dtype, self.lanes)

    def spread(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        type = type_name(self.dtype, lanes)
        first = self.writer.emit(f"insertelement {type} poison, {self}, i32 0", self.dtype, lanes)
        return first.shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int], other: Vector | None = None) -> Vector:
        """The lanes at ``indices``, among this vector's and then ``other``'s."""
        if len(indices) == 1 and other is None:
            return self.writer.emit(f"extractelement {self}, i32 {indices[0]}", self.dtype)
        order = f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"
        second = self if other is None else other
        return self.writer.emit(f"shufflevector {self}, {second}, {order}", self.dtype, len(indices))

    def halves(self) -> tuple[Vector, Vector]:
        return self.shuffle(range(self.lanes // 2)), self.shuffle(range(self.lanes // 2, self.lanes))

    def reduce(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """One number, by combining halves, so in the same order on every processor."""
        return self if self.lanes == 1 else combine(*self.halves()).reduce(combine)

    def combine(self, symbol: str, other: Vector) -> Vector:
        assert self.dtype == other.dtype, f"{self.dtype} {symbol} {other.dtype}"
        (a, b), kind = alike(self, other), self.dtype.kind
        if symbol not in _COMPARISONS:
            return self.writer.emit(f"{_INSTRUCTIONS[kind][symbol]} {a}, {b.name}", a.dtype, a.lanes)
        if kind == "f":
            test = "fcmp u" if symbol == "!=" else "fcmp o"
        else:
            test = "icmp " if symbol in ("==", "!=") else "icmp s" if kind == "i" else "icmp u"
        return self.writer.emit(f"{test}{_COMPARISONS[symbol]} {a}, {b.name}", BOOL, a.lanes)

    def __neg__(self) -> Vector:
        if self.dtype.kind == "f":
            return self.writer.emit(f"fneg {self}", self.dtype, self.lanes)
        return self.literal(0).combine("-", self)

    def select(self, yes: Vector, no: Vector | float) -> Vector:
        condition, yes, no = alike(self, yes, yes.like(no))
        return self.writer.emit(f"select {condition}, {yes}, {no}", yes.dtype, yes.lanes)

    def at_most(self, limit: Vector | float) -> Vector:
        """A NaN stays, and a limit that is NaN is none."""
        return self.like(limit).combine("<", self).select(self.like(limit), self)

    def at_least(self, limit: Vector | float) -> Vector:
        return self.like(limit).combine(">", self).select(self.like(limit), self)

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        """One of LLVM's, such as ``sqrt``, whose operands and result have one type."""
        operands = alike(self, *map(self.like, others))
        return self.writer.intrinsic(name, self.dtype, operands[0].lanes, *operands)

    def times_plus(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """With one rounding. Nothing else is ever contracted, so a result does not depend on what was fused."""
        return self.intrinsic("fma", factor, addend)

    def apply(self, function: str, *others: Vector) -> Vector:
        from graphlab.backends.native.functions import apply

        return apply(function, *alike(self, *others))

    def convert(self, instruction: str, dtype: DTypeLike, lanes: int | None = None) -> Vector:
        dtype, lanes = np.dtype(dtype), lanes or self.lanes
        return self.writer.emit(f"{instruction} {self} to {type_name(dtype, lanes)}", dtype, lanes)

    def view(self, dtype: DTypeLike) -> Vector:
        """The same bits, in as many lanes as they fill."""
        return self.convert("bitcast", dtype, self.lanes * self.dtype.itemsize // np.dtype(dtype).itemsize)

    def astype(self, dtype: DTypeLike) -> Vector:
        """As NumPy casts on x86. For a 16-bit float, the result is float32 that has been rounded to it."""
        old, new = self.dtype, np.dtype(dtype)
        if is_half(new):
            return self.astype(FLOAT).narrowed(new).widened(new)
        if new == old:
            return self
        if new == BOOL:
            return self.combine("!=", self.literal(0))
        if old.kind == "f" and new.kind == "f":
            return self.convert("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if old.kind == "f":
            whole = np.dtype(np.int64 if new.itemsize == 8 or new == np.uint32 else np.int32)
            fits = self.intrinsic("fabs").combine("<", self.literal(2.0 ** (8 * whole.itemsize - 1)))
            return fits.select(self.convert("fptosi", whole), -(2 ** (8 * whole.itemsize - 1))).astype(new)
        if new.kind == "f":
            return self.convert("sitofp" if old.kind == "i" else "uitofp", new)
        if old == BOOL or new.itemsize > old.itemsize:
            return self.convert("sext" if old.kind == "i" else "zext", new)
        return self.convert("trunc" if new.itemsize < old.itemsize else "bitcast", new)

    def narrowed(self, dtype: DType) -> Vector:
        """The 16 bits of the nearest float16 or bfloat16."""
        if dtype == HALF:
            return self.convert("fptrunc", HALF).view(np.uint16)
        bits = self.view(np.uint32)
        rounded = self.combine("!=", self).select(bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return rounded.combine(">>", rounded.literal(16)).astype(np.uint16)

    def widened(self, dtype: DType) -> Vector:
        if dtype == HALF:
            return self.view(HALF).convert("fpext", FLOAT)
        bits = self.astype(np.uint32)
        return bits.combine("<<", bits.literal(16)).view(FLOAT)


def alike(*vectors: Vector) -> list[Vector]:
    lanes = max(vector.lanes for vector in vectors)
    return [vector.spread(lanes) for vector in vectors]


class Pointer(Record):
    """Adding to it counts in elements. Adding a vector gives an address for each lane.

    Memory holds booleans in bytes and narrow floats in 16 bits, which loads and stores convert.
    """

    writer: Writer
    name: str
    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return f"ptr {self.name}" if self.lanes == 1 else f"<{self.lanes} x ptr> {self.name}"

    @property
    def _stored(self) -> DType:
        return np.dtype(f"u{self.dtype.itemsize}") if self.dtype == BOOL or is_half(self.dtype) else self.dtype

    def __add__(self, offset: Vector | int) -> Pointer:
        offset = offset if isinstance(offset, Vector) else self.writer.constant(offset)
        moved = self.writer.emit(f"getelementptr {type_name(self._stored)}, {self}, {offset}", INDEX)
        return Pointer(self.writer, moved.name, self.dtype, max(self.lanes, offset.lanes))

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.writer, self.name, np.dtype(dtype), self.lanes)

    def address(self) -> Vector:
        return self.writer.emit(f"ptrtoint {self} to i64", INDEX)

    def load(self, lanes: int = 1, mask: Vector | None = None) -> Vector:
        """The lanes that ``mask`` leaves out are not read, and are zero."""
        writer, stored, lanes = self.writer, self._stored, max(lanes, self.lanes)
        if mask is None and self.lanes == 1:
            bits = writer.emit(f"load {type_name(stored, lanes)}, {self}, align 1", stored, lanes)
        else:
            mask = writer.constant(True, BOOL, lanes) if mask is None else mask
            name = "masked.load" if self.lanes == 1 else "masked.gather"
            bits = writer.intrinsic(name, stored, lanes, self, mask, writer.constant(0, stored, lanes))
        return bits.widened(self.dtype) if is_half(self.dtype) else bits.astype(self.dtype)

    def store(self, vector: Vector, mask: Vector | None = None) -> None:
        bits = vector.narrowed(self.dtype) if is_half(self.dtype) else vector.astype(self._stored)
        if mask is None and self.lanes == 1:
            return self.writer.write(f"store {bits}, {self}, align 1")
        mask = self.writer.constant(True, BOOL, self.lanes) if mask is None else mask
        name = "masked.store" if self.lanes == 1 else "masked.scatter"
        return self.writer.write(f"call void @llvm.{name}({bits.spread(mask.lanes)}, {self}, {mask})")

    def prefetch(self, level: int = 1) -> None:
        """Into that level of the cache. Any address will do, even one past the end of its array."""
        self.writer.write(f"call void @llvm.prefetch({self}, i32 0, i32 {4 - level}, i32 1)")
