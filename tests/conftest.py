import os
import shutil
import sys

import numpy as np
import pytest

from graphlab import backends
from graphlab.ir.errors import BackendError


@pytest.fixture(params=os.environ.get("GRAPHLAB_TEST_BACKENDS", "numpy onednn").split())
def backend(request, monkeypatch):
    """The name of each CPU backend in turn, which is also made the default. ``.ci/gpu`` asks for CuPy instead."""
    try:
        backends.get_backend(request.param)
    except BackendError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("GRAPHLAB_BACKEND", request.param)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def simulated(monkeypatch):
    """The counters of a simulated GPU, which ``backend="cupy"`` then runs on."""
    pytest.importorskip("cupy", reason="the simulated GPU mirrors the installed CuPy")
    if not shutil.which("g++"):
        pytest.skip("the simulated GPU compiles its kernels with g++")
    from tests.gpu import simulator

    for name, module in simulator.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    backends._create.cache_clear()
    yield simulator.state
    backends._create.cache_clear()


@pytest.fixture
def gpu(request):
    """A real GPU if there is one. Otherwise a simulated one, whose kernels must also compile with NVRTC."""
    try:
        backends.get_backend("cupy")
    except BackendError:
        state = request.getfixturevalue("simulated")
    else:
        yield
        return
    state.sources.clear()
    yield
    from cupy_backends.cuda.libs import nvrtc

    for code in state.sources:
        program = nvrtc.createProgram(code, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, ["-arch=compute_80", "--device-as-default-execution-space"])
        except nvrtc.NVRTCError:
            pytest.fail(f"{nvrtc.getProgramLog(program)}\n{code}")
        finally:
            nvrtc.destroyProgram(program)
