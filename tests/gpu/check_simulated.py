"""Runs a conformance checker on the simulated GPU.

    python -m tests.gpu.check_simulated [--shared-kernels] CHECKER [ITS ARGUMENTS]

With --shared-kernels every operator runs its shared kernel, which needs no compiler and so is quick.
"""

import os
import runpy
import sys

from graphlab.backends.base import Backend
from graphlab.backends.cupy import unflushed
from graphlab.backends.cupy.backend import CupyBackend
from tests.gpu import simulator

if __name__ == "__main__":
    del sys.argv[0]
    simulator.install()
    os.environ["GRAPHLAB_BACKEND"] = "cupy"
    if sys.argv[0] == "--shared-kernels":
        del sys.argv[0]
        unflushed.kernels = lambda functions: {}
        CupyBackend.rewrite, CupyBackend.group, CupyBackend.prepare = Backend.rewrite, Backend.group, Backend.prepare
    runpy.run_path(sys.argv[0], run_name="__main__")
