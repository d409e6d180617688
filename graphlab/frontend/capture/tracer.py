"""Running a function on arrays that have types but no data, to learn its graph."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphlab.frontend.base.calls import Call, Position, Result, Term, Variable
from graphlab.frontend.base.devices import copy_to
from graphlab.frontend.base.mode import Mode, changed, this_thread
from graphlab.frontend.base.sites import Site, source_of
from graphlab.frontend.capture.call_log import CallLog, Found
from graphlab.frontend.dispatch.eager import EagerCall
from graphlab.frontend.dispatch.handles import PlainArrayError, Stored, TensorMeta, TracingError, ViewLink, meta_of
from graphlab.ir.errors import GraphlabError
from graphlab.ir.types import Array
from graphlab.ops.registry import operators
from graphlab.ops.stream import stream_at

TRACED_STREAM: Position = (0, 0)
"""Tracing draws nothing. It counts ordinals in a stream of its own, which starts here."""


@dataclass(frozen=True, slots=True)
class _Before:
    array: Stored
    value: Stored
    version: int
    view: ViewLink | None


class Trace(CallLog):
    """The calls of one function or body. Arrays from outside are ``found``, and unchanged once it has ended.

    ``written`` lists those that it wrote to, each with the traced value that it left there.
    """

    def __init__(self) -> None:
        super().__init__()
        mode = this_thread.mode
        self.parent = mode.trace
        self.arguments: list[Term] = []
        self.written: list[tuple[Stored, Stored]] = []
        self.seen: list[tuple[Stored, int]] = self.parent.seen if self.parent else []
        """The arrays from outside whose values Python took, with their versions."""
        self.outdated: list[tuple[weakref.ref[Array], Site]] = self.parent.outdated if self.parent else []
        """Plain arrays whose names an operator such as ``+=`` gave to its result, as it could not write to them."""
        self._is_differentiable = mode.taping
        self._before: list[_Before] = []
        outer = self.parent or (mode.recordings[0] if mode.recordings else None)
        self._outer: Sequence[CallLog] = (self.parent,) if self.parent else mode.recordings
        if outer:
            self.operands = outer.operands

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with changed(trace=self, optional=False), stream_at(TRACED_STREAM):
                yield
            self.check_outdated()
        except ValueError as error:  # NumPy puts its own error in front when it cannot store an element.
            if isinstance(cause := error.__cause__, TracingError) and not isinstance(error, GraphlabError):
                raise PlainArrayError(cause.message) from None
            raise
        finally:
            self.written = [(old.array, old.array._snapshot()) for old in self._before if not old.view]
            with changed(trace=None):
                for old in self._before:
                    old.array._become(old.value)
                    old.array._version, old.array._view = old.version, old.view
            for log in self._outer:
                log.read_shapes |= self.read_shapes

    def check_outdated(self, read: Array = None) -> None:
        """Such an array must not be ``read`` under another name, or outlive the function."""
        for reference, site in self.outdated if read is not None or not self.parent else ():
            array = reference()
            if array is not None and (read is None or array is read or array is read.base):
                source = source_of(site)
                assert source is not None
                raise PlainArrayError(
                    "a traced value cannot be written into a plain NumPy array that has another name too; "
                    f"wrap that in gl.asarray.\n  {source}:\n    {source.text}"
                )

    def argument(self, kind: type[Stored], meta: TensorMeta, name: str) -> Any:
        array = kind(None, meta)
        array._term, array._maker = Variable(name), self
        self.arguments.append(array._term)
        return array

    def read(self, array: Stored) -> Term:
        if array._data is None:
            if array._maker is self and array._term:
                return array._term
            around = self.parent
            while around and around is not array._maker:
                around = around.parent
            if around is None:
                raise TracingError("a traced array was used after its function or body had ended; return it instead")
        return super().read(array)

    def _find(self, array: Stored, term: Term) -> Found:
        found = super()._find(array, term)
        return replace(found, array=found.value) if array._maker is self else found

    def add(self, call: Call, results: Sequence[Stored], mode: Mode) -> None:
        super().add(call, results, mode)
        if self._is_differentiable and not mode.taping:  # As on the tape, no gradient flows through a pause.
            block = operators("mxnet")["BlockGrad"]
            for result, term in zip(results, call.results, strict=True):
                cut = Call(block, (term,), (), {}, None, 1, (), call.site, call.scope, call.training, None)
                super().add(cut, (), mode)
                result._term = Result(cut, 0)

    def before_write(self, array: Stored) -> None:
        self._before.append(_Before(array, array._snapshot(), array._version, array._view))

    def guess_metas(self, eager: EagerCall, inputs: Sequence[Stored]) -> list[TensorMeta]:
        """Ranks and dtypes for results whose shapes depend on data, from a run on ones. The sizes stay hidden."""

        def stand_in(meta: TensorMeta) -> Stored:
            return Stored(copy_to(np.ones(meta.type.shape, meta.type.dtype), meta.device), meta)

        given = [stand_in(item._meta) if item._data is None else item for item in inputs]
        results, _ = eager.run(given, TRACED_STREAM, this_thread.mode.quiet.run, keep_weights=False)
        return [meta_of(array.shape, array.dtype, eager.device) for array in results]
