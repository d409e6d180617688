"""One recording of PyTorch: it starts and stops the mode, and gives the graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FrameType

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode

from graphlab.dialects.aten.tensors import Tensor, unobserved
from graphlab.frontend.pytorch import calls, compiling, engine, formulas, patches, readings
from graphlab.frontend.pytorch.assembly import assemble
from graphlab.frontend.pytorch.dispatch_mode import RecordingMode
from graphlab.frontend.pytorch.log import Label, Log, Step, Version
from graphlab.frontend.pytorch.memory import Memory
from graphlab.frontend.pytorch.outside import fill_in
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph


class Recorder:
    """It outlives the block, to give the graph and to tell which value a tensor is."""

    def __init__(self) -> None:
        self.log = Log()
        self.memory = Memory(self.log)
        self.outputs: list[Tensor] | None = None
        self._chosen: list[Version | Step] | None = None
        self._built: tuple[int, Graph] | None = None
        self._mode: RecordingMode | None = None

    @property
    def has_run(self) -> bool:
        return bool(self.log.kept or self.log.failure) or any(step.outputs for step in self.log.steps)

    def declare(self, inputs: Mapping[str, Tensor]) -> None:
        """Make these the graph's inputs, and all else that comes from outside its parameters."""
        self.log.inputs = []
        for name, tensor in inputs.items():
            if not (found := self.memory.follow(tensor)):
                raise InputError(f"{name!r} is not an ordinary dense tensor, and cannot be an input of a graph")
            self.memory.label(tensor, Label(name))
            self.log.inputs.append(self.memory.region(found).version)

    def start(self, home: FrameType) -> None:
        self._mode, self.memory.is_open = RecordingMode(self.memory, home), True
        readings.mend_resizing()
        patches.apply(self._mode, (readings.listen, formulas.keep, engine.hook_nodes, compiling.run_eagerly))
        self._mode.__enter__()

    def stop(self, error: BaseException | None = None) -> None:
        """Call it again if it is interrupted."""
        if mode := self._mode:
            if mode in _get_current_dispatch_mode_stack():  # Its start may have been interrupted.
                try:
                    mode.__exit__(None, None, None)
                except IndexError:  # So was the first try, after it had put PyTorch's flags back.
                    _pop_mode()
            patches.undo(mode)
            mode.gradients.close()
            self._mode = self._built = None
            with unobserved():
                mode.outside.close()
            mode.settle()
            failure, mode.failure, self.log.has_failed = mode.failure, None, error is not None
            if failure and failure[0] is error:
                self.log.failure = failure[1]
                self.log.steps.append(failure[1])
            self.memory.close()

    def choose(self, tensors: Sequence[Tensor] | None) -> None:
        chosen = []
        with unobserved():
            for tensor in tensors or ():
                found = self.memory.follow(tensor) if isinstance(tensor, torch.Tensor) else None
                if found and self._mode:
                    self._mode.outside.check([found])
                if found and (self._mode or found.region):
                    self.memory.region(found)
                if not (found and (region := found.region)):
                    what = "a tensor that it never used" if isinstance(tensor, torch.Tensor) else f"{tensor!r:.40}"
                    raise InputError(f"an output of a recording must be a tensor that it computed or read, not {what}")
                chosen.append(calls.view_of(self.memory, found, region))
        self.outputs, self._chosen = (None, None) if tensors is None else (list(tensors), chosen)
        self._built = None

    def graph(self, names: Sequence[str] | None = None) -> Graph:
        if self._built is None or self._built[0] != len(self.log.steps):
            if self._mode:
                self._mode.settle()
            with unobserved():
                fill_in(self.log)
            self._built = len(self.log.steps), assemble(self.log, self._chosen, names)
        return self._built[1]
