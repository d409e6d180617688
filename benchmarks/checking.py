"""What a verdict costs: ``find_nan`` in time, and ``compare`` in memory."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.harness import OURS, Row, benchmark, race

PLAIN = "a plain run"
BOTH = "two models and their activations"
CASES = {
    "ResNet-50": (models.resnet50, partial(models.images, 1)),
    "MiniLM": (models.minilm, partial(models.tokens, 1)),
}


@benchmark
def finding_no_nan() -> Iterator[Row]:
    import graphlab as gl

    for title, (path, make_inputs) in CASES.items():
        plan, inputs = gl.compile(path()), make_inputs()
        assert not gl.find_nan(plan, inputs)
        times = race({OURS: partial(gl.find_nan, plan, inputs), PLAIN: partial(plan, inputs)})
        yield Row(f"{title}, find_nan on a healthy run", times, PLAIN, 3)


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _comparing(title: str) -> tuple[int, int]:
    """The peak beyond what a tiny comparison leaves, and twice the bytes of the weights and of every tensor."""
    import graphlab as gl
    from graphlab.passes.infer import infer
    from graphlab.runtime.inputs import types_for

    tanh = gl.sym.tanh(gl.sym.var("x")).graph
    gl.compare(tanh, [np.ones(1 << 14, "f")])
    before = _resident("VmRSS")
    if title in CASES:
        graph, other, inputs = gl.load(CASES[title][0]()), gl.load(CASES[title][0]()), CASES[title][1]()
    else:
        graph, other, inputs = tanh, "onednn", [np.random.default_rng(0).standard_normal((32, 1024, 1024), "f")]
    assert gl.compare(graph, inputs, against=other).ok
    peak = _resident("VmHWM") - before
    return peak, 2 * sum(type.nbytes for type in infer(graph, types_for(graph, inputs)).types.values())


@benchmark
def comparing() -> Iterator[Row]:
    for title in (*CASES, "One tensor of 128 MiB"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak, both = fresh.submit(_comparing, title).result()
        yield Row(f"{title}, the peak memory of compare", {OURS: [peak], BOTH: [both]}, BOTH, 2, "B")
