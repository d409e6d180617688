"""Writes one function as LLVM IR, in text, which is ten times as quick to make as ``llvmlite.ir``'s objects.

>>> writer = Writer()
>>> x = writer.pointer("x")
>>> with writer.loop(writer.first, writer.last) as task:
...     (x + task * 4).store((x + task * 4).load(4) * 2)
>>> writer.slots
['x']
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
from numpy.typing import DTypeLike

from graphlab.backends.native.code import Code, compiled
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.vectors import FLOAT, INDEX, Pointer, Vector, type_name
from graphlab.ir.process import numpy_silenced
from graphlab.ir.records import Record
from graphlab.ir.types import DType

STATUS = np.dtype(np.int32)


class Variable(Record):
    """What changes from one iteration to the next. LLVM keeps it in a register."""

    writer: Writer
    name: str
    dtype: DType
    lanes: int

    def get(self) -> Vector:
        return self.writer.emit(f"load {type_name(self.dtype, self.lanes)}, ptr {self.name}", self.dtype, self.lanes)

    def set(self, vector: Vector) -> None:
        assert vector.dtype == self.dtype
        self.writer.write(f"store {vector.spread(self.lanes)}, ptr {self.name}")


class Writer:
    """``int function(int64 *arguments, int64 first, int64 last, int64 thread)``.

    A kernel does the tasks from ``first`` up to ``last``. Its sizes, strides and addresses are all among the
    arguments, so that one function serves every shape. A result must not depend on which thread does a task.
    """

    def __init__(self) -> None:
        self.slots: list[str] = []
        self.arguments = Pointer(self, "%arguments", INDEX)
        self.first, self.last, self.thread = (Vector(self, name, INDEX, 1) for name in ("%first", "%last", "%thread"))
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, instruction: str, dtype: DType, lanes: int = 1) -> Vector:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Vector(self, name, dtype, lanes)

    def constant(self, number: float, dtype: DTypeLike = INDEX, lanes: int = 1) -> Vector:
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            with numpy_silenced():
                text = f"0x{int(np.array(number, dtype).astype(np.float64).view(np.uint64)):016X}"
        else:
            text = str(int(number))
        return Vector(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def lane_numbers(self, lanes: int, dtype: DTypeLike = INDEX) -> Vector:
        dtype = np.dtype(dtype)
        return Vector(self, f"<{', '.join(f'{type_name(dtype)} {lane}' for lane in range(lanes))}>", dtype, lanes)

    def first_lanes(self, how_many: Vector, lanes: int) -> Vector:
        """A mask for the end of a row."""
        return self.lane_numbers(lanes, np.int32).combine("<", how_many.at_most(lanes).astype(np.int32))

    def number(self, name: str) -> Vector:
        """An argument, which a launch gives under the same name."""
        if name not in self.slots:
            index = len(self.slots)
            self.slots.append(name)
            self._entry.append(f"%slot{index} = getelementptr i64, ptr %arguments, i64 {index}")
            self._entry.append(f"%argument{index} = load i64, ptr %slot{index}, !invariant.load !{{}}")
        return Vector(self, f"%argument{self.slots.index(name)}", INDEX, 1)

    def pointer(self, address: str | Vector, dtype: DTypeLike = FLOAT) -> Pointer:
        """To what lies at an address, or at that of the argument with this name."""
        address = self.number(address) if isinstance(address, str) else address
        return Pointer(self, self.emit(f"inttoptr {address} to ptr", INDEX).name, np.dtype(dtype))

    def local(self, dtype: DTypeLike, length: int) -> Pointer:
        """A small array on the stack."""
        name, dtype = f"%v{next(self._numbers)}", np.dtype(dtype)
        self._entry.append(f"{name} = alloca [{length * dtype.itemsize} x i8], align 64")
        return Pointer(self, name, dtype)

    def variable(self, initial: Vector) -> Variable:
        variable = Variable(self, f"%v{next(self._numbers)}", initial.dtype, initial.lanes)
        self._entry.append(f"{variable.name} = alloca {type_name(initial.dtype, initial.lanes)}")
        variable.set(initial)
        return variable

    def intrinsic(self, name: str, dtype: DType, lanes: int, *operands: object) -> Vector:
        call = f"call {type_name(dtype, lanes)} @llvm.{name}({', '.join(map(str, operands))})"
        return self.emit(call, dtype, lanes)

    def call(self, address: Vector, dtype: DTypeLike, *operands: Vector | Pointer) -> Vector:
        """Call the C function at ``address``. Of one that returns nothing, ignore the result."""
        dtype = np.dtype(dtype)
        return self.emit(
            f"call {type_name(dtype)} {self.pointer(address).name}({', '.join(map(str, operands))})", dtype
        )

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def when(self, condition: Vector) -> Iterator[None]:
        inside, after = self._label(), self._label()
        self.write(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Vector]) -> Iterator[None]:
        """As ``while``."""
        test = self._label()
        self.write(f"br label %{test}\n{test}:")
        with self.when(condition()):
            yield
            self.write(f"br label %{test}\n{self._label()}:")

    @contextmanager
    def loop(self, start: Vector | int, stop: Vector | int, step: Vector | int = 1) -> Iterator[Vector]:
        """As ``range``, with a positive step."""
        counter, test = self.variable(self.first.like(start)), self._label()
        self.write(f"br label %{test}\n{test}:")
        index = counter.get()
        with self.when(index < stop):
            yield index
            counter.set(index + step)
            self.write(f"br label %{test}\n{self._label()}:")

    def leave(self, status: Vector | int) -> None:
        """Return. Any status but zero makes the frame redo the step with the operators' shared kernels."""
        status = status.astype(STATUS) if isinstance(status, Vector) else self.constant(status, STATUS)
        self.write(f"ret {status}\n{self._label()}:")

    def source(self) -> str:
        head = "define i32 @kernel(ptr %arguments, i64 %first, i64 %last, i64 %thread) nounwind alignstack(64) {"
        return "\n".join([head, *self._entry, *self._lines, "ret i32 0", "}"])

    def finish(self, target: Processor | None = None) -> Code:
        return compiled(self.source(), self.slots, target)
