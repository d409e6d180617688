"""The library in a long-lived process: threads, forks, native memory, and other libraries and CPUs."""

import gc
import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import graphlab as gl
from graphlab.backends import get_backend
from graphlab.backends.onednn.library import NativeObject, library
from graphlab.ops import core
from graphlab.runtime.plan import Plan
from tests.backends.onednn.cases import steps_of
from tests.core_graphs import graph_of

X = np.random.default_rng(1).normal(size=(2, 16, 20, 20)).astype(np.float32)


def network(backend="onednn", threads=2):
    w = core.constant(np.random.default_rng(0).normal(size=(32, 16, 3, 3)) / 12, np.float32)
    graph = graph_of(lambda x: core.softmax(core.relu(core.conv(x, w, core.Window.of([3, 3]))), 1), X)
    return Plan(graph, get_backend(backend), threads=threads)


def test_threads_that_share_a_plan_each_get_their_own_answer():
    plan, oracle, inputs = network(), network("numpy"), [X * (number % 7) for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, (result,) in zip(inputs, pool.map(lambda x: plan([x]), inputs), strict=True):
            np.testing.assert_allclose(result, oracle([x])[0], atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_hang():
    plan = network()
    (expected,) = plan([X])
    worker = multiprocessing.get_context("fork").Process(target=lambda: np.testing.assert_equal(plan([X])[0], expected))
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_a_plan_keeps_its_own_threads_and_restores_the_callers():
    seen, before = [], library().get_threads()
    look = gl.register_op("look_at_threads", lambda context, x: seen.append(library().get_threads()) or x)
    gl.compile(look(gl.sym.var("x")), threads=before + 1, backend="onednn")({"x": X})
    assert seen == [before + 1]
    assert library().get_threads() == before


def test_native_objects_die_with_their_plan():
    def handles():
        gc.collect()
        return sum(type(item) is NativeObject for item in gc.get_objects())

    before, plan = handles(), network(threads=3)
    plan([X])
    assert handles() > before
    del plan
    assert handles() <= before


def test_a_kernel_refuses_arrays_that_it_was_not_made_for():
    step = steps_of(network(), [X])[0]
    arrays = {value: np.zeros(value.type.shape, np.float32)[..., ::-1] for value in (*step.inputs, *step.outputs)}
    with pytest.raises(gl.GraphlabError, match="another array"):
        step.kernel.bind(arrays, np.zeros(step.kernel.needs.scratch_bytes, np.uint8))


def test_blas_has_one_thread_between_onednns_products_and_its_own_afterwards():
    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"]

    seen, before = [], blas_threads()
    look = gl.register_op("look_at_blas", lambda context, x: seen.append(blas_threads()) or x)
    x = gl.sym.var("x")
    gl.run(look(gl.sym.dot(x, x)), {"x": np.ones((4, 4), np.float32)}, backend="onednn")
    assert seen == [[1] * len(before)]
    assert blas_threads() == before


def in_new_process(*arguments, **environment):
    root, environment = Path(__file__).parents[3], {**os.environ, **environment}
    return subprocess.run([sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True)


def test_without_the_library_the_default_is_numpy_and_asking_for_it_says_what_to_do(tmp_path):
    code = "from graphlab.backends import get_backend as get; print(get().name); get('onednn')"
    result = in_new_process("-c", code, GRAPHLAB_DNNL=str(tmp_path / "libdnnl.so.3"), GRAPHLAB_BACKEND="")
    assert result.stdout == "numpy\n"
    assert "BackendError: cannot load oneDNN from" in result.stderr
    assert "set GRAPHLAB_DNNL" in result.stderr


def test_threads_that_start_together_share_one_engine():
    code = """if True:
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from graphlab.backends.onednn import library

        together, open_it = threading.Barrier(4), library._open
        library._open = lambda path: (together.wait(60), open_it(path))[1]
        print(len(set(ThreadPoolExecutor(4).map(lambda _: library.library(), range(4)))))
    """
    result = in_new_process("-c", code)
    assert result.stdout == "1\n", result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 instruction set")
def test_int8_is_exact_without_vnni():
    result = in_new_process("-m", "pytest", "-qx", "tests/backends/onednn/test_int8.py", ONEDNN_MAX_CPU_ISA="AVX2")
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(not shutil.which("gcc"), reason="it builds its libraries with gcc")
@pytest.mark.parametrize(("needs", "words"), [("", "cannot start its CPU engine"), ("libgomp.so.9", "libgomp1")])
def test_a_library_that_cannot_start_gets_a_true_message(tmp_path, monkeypatch, needs, words):
    def build(name, *flags):
        source = """static int version[3] = {3, 2, 0}; int* dnnl_version() { return version; }
        void dnnl_memory_desc_get_size() {} void dnnl_primitive_desc_query_md() {}
        int dnnl_engine_create() { return 2; }"""
        command = ["gcc", "-shared", "-fPIC", "-Wl,--no-as-needed", *flags, "-o", name, "-xc", "-"]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    build("absent.so", f"-Wl,-soname,{needs or 'absent'}")
    build("libdnnl.so", *["absent.so"] * bool(needs))
    monkeypatch.setenv("GRAPHLAB_DNNL", str(tmp_path / "libdnnl.so"))
    with pytest.raises(gl.GraphlabError, match=words):
        library.__wrapped__()
