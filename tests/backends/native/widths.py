"""Runs products and attention with the tiles of AVX2 and of AVX-512, whichever this processor has."""

import numpy as np
import pytest

from graphlab.backends import get_backend
from graphlab.backends.base import Declined
from graphlab.backends.native import attention, product
from graphlab.backends.native.processor import Processor, processor
from graphlab.ir.errors import BackendError
from graphlab.runtime.plan import Plan
from tests.backends.onednn.cases import steps_of


@pytest.fixture(params=[(8, 16), (16, 32)], ids=["8 lanes", "16 lanes"])
def any_width(request, monkeypatch):
    try:
        get_backend("onednn")
        target = Processor(processor().level, *request.param)
    except (BackendError, Declined) as reason:
        pytest.skip(str(reason))
    for module in attention, product:
        monkeypatch.setattr(module, "processor", lambda: target)


def run_generated(graph, *arrays):
    """The first result, which must not depend on the threads, and the names of the kernels."""
    plans = [Plan(graph, get_backend("onednn"), threads=threads) for threads in (1, 3)]
    alone, shared = (plan(arrays)[0] for plan in plans)
    np.testing.assert_array_equal(alone, shared)
    return alone, [step.kernel.name for step in steps_of(plans[0], arrays)]
