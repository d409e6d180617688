"""Gradients of imperative code, under MXNet's names.

>>> import graphlab as gl
>>> x = gl.nd.array([1, 2])
>>> x.attach_grad()
>>> with gl.autograd.record():
...     y = (x * x).sum()
>>> y.backward()
>>> x.grad.asnumpy()
array([2., 4.], dtype=float32)
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphlab.frontend.autograd import backward as _backward
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.tape import tape_with_pullback
from graphlab.ir.errors import InputError, ShapeError, UnsupportedError

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Put a block's operations on the tape, so that ``backward`` can go back over them."""
    return changed(taping=True, training=train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Keep a block's operations off the tape."""
    return changed(taping=False, training=train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Run a block as in training: dropout drops, and batch norm uses and updates the batch's statistics."""
    return changed(training=True)


def predict_mode() -> AbstractContextManager[None]:
    """Run a block as in inference."""
    return changed(training=False)


def is_recording() -> bool:
    """Whether this thread's operations go on the tape."""
    return this_thread.mode.taping


def is_training() -> bool:
    """Whether this thread's operations run as in training."""
    return this_thread.mode.training


def set_recording(is_recording: bool) -> bool:
    """Turn the tape on or off, and give the setting before."""
    before, this_thread.mode.taping = this_thread.mode.taping, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Turn training mode on or off, and give the setting before."""
    before, this_thread.mode.training = this_thread.mode.training, bool(train_mode)
    return before


def _listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _seeds(heads: Any, head_grads: Any) -> list[Any]:
    return [None] * len(_listed(heads)) if head_grads is None else _listed(head_grads)


def mark_variables(variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write") -> None:
    """As ``attach_grad``, with arrays of your own to hold the gradients."""
    variables, gradients = _listed(variables), _listed(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    if not len(variables) == len(gradients) == len(requests):
        raise InputError(f"got {len(variables)} variables, {len(gradients)} gradients and {len(requests)} requests")
    for variable, gradient, request in zip(variables, gradients, requests, strict=True):
        variable._mark(gradient, request)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Compute the gradients of ``heads`` for every array that has one attached.

    Each operation goes backward in the mode that it ran in.
    """
    _backward.into_attached(_listed(heads), _seeds(heads, head_grads), retain_graph)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients of ``heads`` for ``variables``, as new arrays. With ``create_graph`` they are on the tape too.

    >>> import graphlab as gl
    >>> x = gl.nd.array([2])
    >>> x.attach_grad()
    >>> with gl.autograd.record():
    ...     (slope,) = gl.autograd.grad(x**3, [x], create_graph=True)
    >>> slope.backward()
    >>> float(slope), float(x.grad)
    (12.0, 12.0)
    """
    retain = create_graph if retain_graph is None else retain_graph
    found = _backward.gradients(_listed(heads), _seeds(heads, head_grads), _listed(variables), retain, create_graph)
    return found if isinstance(variables, list | tuple) else found[0]


class Function:
    """A step with a gradient of your own: subclass it, and write ``forward`` and ``backward`` on arrays.

    It is for imperative code. ``gl.register_op`` makes an operator that every mode can use.
    """

    saved_tensors: tuple[Any, ...] = ()

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        raise NotImplementedError

    def save_for_backward(self, *arrays: Any) -> None:
        self.saved_tensors = arrays

    def __call__(self, *inputs: Any) -> Any:
        mode = this_thread.mode
        if not mode.taping:
            return self.forward(*inputs)
        if mode.trace:
            raise UnsupportedError("the gradient of an autograd.Function cannot be traced; use gl.register_op")
        with changed(taping=False):
            returned = self.forward(*inputs)
            outputs = [output.copy() for output in _listed(returned)]
        saved, likes = self.saved_tensors, [output._snapshot() for output in outputs]

        def pull_back(inputs: Sequence[Stored], heads: Sequence[Any], wrt: Sequence[int], retain: bool) -> list[Any]:
            self.saved_tensors = saved
            zeros = _backward.zeros_like
            found = _listed(self.backward(*(zeros(y) if g is None else g for g, y in zip(heads, likes, strict=True))))
            if [x._meta.type for x in found] != [x._meta.type for x in inputs]:
                given, wanted = ([x._meta.type for x in arrays] for arrays in (found, inputs))
                raise ShapeError(f"{type(self).__name__}.backward gives {given} for inputs that are {wanted}")
            return [found[position].copy() for position in wrt]

        tape_with_pullback(type(self).__name__, inputs, outputs, pull_back)
        return outputs if isinstance(returned, list | tuple) else outputs[0]
