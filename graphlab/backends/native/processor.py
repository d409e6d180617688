"""The instructions that generated code may use on this machine."""

from __future__ import annotations

import os
import platform
import sys
from functools import cache

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from graphlab.backends.base import Declined
from graphlab.ir.records import Record


class Processor(Record):
    """A level of x86-64 rather than a model, so that machines which share a home folder share kernels too."""

    level: str
    lanes: int
    """How many float32 numbers one register holds."""
    registers: int
    features: str = ""


BASELINE = Processor("x86-64", 4, 16)
"""For code that does no arithmetic, and so may as well run on every x86-64 processor."""


def has_baseline() -> bool:
    return platform.machine() == "x86_64" and sys.platform != "win32"


@cache
def processor() -> Processor:
    """oneDNN's ``ONEDNN_MAX_CPU_ISA=AVX2`` holds these kernels to AVX2 as well."""
    has = _multiarray_umath.__cpu_features__  # Asking LLVM would load it, which a warm cache never needs.
    if sys.platform == "win32" or not all(has.get(feature) for feature in ("AVX2", "FMA3", "F16C")):
        raise Declined("generated kernels need an x86-64 processor with AVX2")
    limit = (os.environ.get("ONEDNN_MAX_CPU_ISA") or "ALL").upper()
    if not has.get("AVX512_SKX") or limit.startswith(("SSE", "AVX2")) or limit == "AVX":
        return Processor("x86-64-v3", 8, 16)
    return Processor("x86-64-v4", 16, 32, "+avx512vnni" if has.get("AVX512VNNI") and limit != "AVX512_CORE" else "")
