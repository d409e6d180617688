"""Ctrl-C at any moment leaves the process as it was, and the next call right."""

import gc
import inspect
import itertools
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import graphlab as gl
from graphlab.frontend.base.mode import this_thread
from graphlab.ops.stream import current_stream

X, W = np.ones((4, 64), np.float32), np.eye(64, dtype=np.float32)


def layer(x):
    return np.maximum(x @ W, 0) * 2


def fills(x):
    rows = np.zeros((4, 64), np.float32)
    rows[:] = x @ W * 2
    return rows


def recorded():
    with gl.record() as recording:
        recording.outputs = layer(gl.asarray(X))
    return gl.run(recording.graph)[0]


def _is_throwing(frame):
    return frame.f_code.co_qualname == "_GeneratorContextManager.__exit__" and frame.f_locals["typ"] is not None


def settings():
    mode = this_thread.mode
    threads = [pool["num_threads"] for pool in threadpool_info()], threading.active_count()
    ours = mode.trace, mode.recordings, mode.taping, current_stream()
    return gc.isenabled(), np.geterr(), threads, ours, type(W), type(np)


def interrupted(work, moment):
    seen = itertools.count()

    def interrupt(frame, event, function):
        is_leaving = "Recording.__exit__" in frame.f_code.co_qualname  # No ``with`` block can guard its own exit.
        # No signal comes as an error is thrown into a generator; one raised here would skip its handlers.
        is_thrown = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR and _is_throwing(frame.f_back)
        if event in ("call", "c_return") and not (is_leaving or is_thrown) and next(seen) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(seen)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "prepare",
    [
        lambda: lambda plan=gl.compile(gl.trace(layer, X)): plan([X])[0],  # noqa: B008
        lambda: lambda graph=gl.trace(layer, X): gl.run(graph, [X])[0],  # noqa: B008
        lambda: lambda: gl.hybridize(fills)(X),
        lambda: recorded,
    ],
    ids=["a warm call", "a first call", "hybridize", "record"],
)
def test_an_interrupt_leaves_nothing_changed(prepare, backend):
    """Python delivers a signal when a function starts, or when one in C returns. Some 150 such moments are tried."""
    work = prepare()
    work()
    before, moments = settings(), interrupted(work, -1)
    for moment in range(0, moments, moments // 150 + 1):
        interrupted(work, moment)
        gc.collect(1)  # An interrupt at the very edge of a ``with`` block is undone when its traceback goes.
        assert settings() == before, moment
    np.testing.assert_array_equal(work(), X * 2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_nor_does_one_while_pytorch_is_recorded():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 2, requires_grad=True)

    def work():
        with gl.record() as step:
            (x @ x).max().backward()
        return step

    def state():
        keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
        patched = torch.autograd._engine_run_backward, torch.Tensor.item
        return str(keys), torch._C._len_torch_dispatch_stack(), patched

    work()
    before, moments = state(), interrupted(work, -1)
    for moment in range(0, moments, moments // 300 + 1):
        interrupted(work, moment)
        gc.collect(1)
        assert state() == before, moment
    assert torch.Tensor.item is torch._C.TensorBase.item and gl.run(work().graph)[0] == 2
