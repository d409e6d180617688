import base64
import gzip
import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.cli import main
from tests.onnx_text import graph_from

TEXT = "(float[N, 4] x) => (float[N, 4] y) { a = MatMul(x, w)  root = Sqrt(a)  b = MatMul(root, v)  y = Tanh(b) }"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    w, v = rng.uniform(0, 0.3, (2, 4, 4))
    graph_from(TEXT, w=w, v=v).save("m.onnx")
    graph_from(TEXT, w=w, v=v * 1.2).save("other.onnx")
    np.savez("good.npz", x=rng.random((3, 4), "f"))
    np.savez("bad.npz", x=-rng.random((3, 4), "f"))


def reproduce(folder):
    """Where graphlab cannot be imported."""
    script = (
        f"import runpy, sys; sys.modules['graphlab'] = None; runpy.run_path('{folder}/reproduce.py', None, '__main__')"
    )
    return subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("m.onnx", 0, "random examples"),
        ("m.onnx --inputs good.npz --against onnxruntime", 0, "The outputs agree"),
        ("m.onnx --inputs bad.npz", 1, "NaN from Sqrt 'root'"),
        ("m.onnx --against other.onnx", 1, "MatMul 'b' is the culprit"),
        ("m.onnx --against other.onnx --tolerance 0.5", 0, "within 0.5"),
        ("m.onnx --against tensorrt", 2, "neither a file nor"),
        ("m.onnx --inputs m.onnx", 2, ".npz file"),
        ("missing.onnx", 2, "missing.onnx"),
    ],
)
def test_the_status_tells_well_from_a_finding_from_no_check(capsys, arguments, status, said):
    assert main(["check", *arguments.split()]) == status
    assert said in "".join(capsys.readouterr())
    assert main(["check", *arguments.split(), "--json"]) == status
    assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["ok"] == (status == 0)


def test_a_nan_is_shrunk_to_a_script_that_needs_no_graphlab():
    assert main(["check", "m.onnx", "--inputs", "bad.npz", "--shrink", "out"]) == 1
    assert sorted(os.listdir("out")) == ["expected.npz", "inputs.npz", "model.onnx", "reproduce.py"]
    assert [node.op for node in gl.load("out/model.onnx").nodes] == ["Sqrt"] and reproduce("out") == 1
    np.savez("out/inputs.npz", **{name: -array for name, array in np.load("out/inputs.npz").items()})
    assert reproduce("out") == 0


def test_of_two_models_the_seconds_culprit_is_written():
    assert main(["check", "m.onnx", "--against", "other.onnx", "--shrink", "out"]) == 1
    small = gl.load("out/model.onnx")
    assert [node.name for node in small.nodes] == ["b"] and reproduce("out") == 1
    (mended,) = gl.run(small.replace("v", gl.load("m.onnx").params["v"]), "out/inputs.npz")
    np.testing.assert_allclose(mended, np.load("out/expected.npz")["b"], rtol=1e-5)


def test_an_engines_fault_is_shrunk(monkeypatch):
    import onnxruntime

    def session(path, *rest, real=onnxruntime.InferenceSession):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sqrt", "Abs")
        return real(model.SerializeToString(), *rest)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    assert main(["check", "m.onnx", "--against", "onnxruntime", "--shrink", "out"]) == 1
    assert [node.op for node in gl.load("out/model.onnx").nodes] == ["Sqrt"]
    assert reproduce("out") == 0  # There the engine is sound.


def test_shrinking_overwrites_only_its_own_files(tmp_path):
    before = (tmp_path / "m.onnx").rename("model.onnx").read_bytes()
    assert main(["check", "model.onnx", "--inputs", "bad.npz", "--shrink", "."]) == 2
    assert (tmp_path / "model.onnx").read_bytes() == before
    assert [main(["check", "model.onnx", "--inputs", "bad.npz", "--shrink", "out"]) for _ in range(2)] == [1, 1]


def test_a_report_can_hold_a_comparison(tmp_path):
    assert main(["report", "m.onnx", "--inputs", "good.npz", "--against", "other.onnx"]) == 0
    (packed,) = re.findall(rb"H4sI[\w+/=]+", (tmp_path / "m.html").read_bytes())  # How gzip begins, in base64.
    assert b"is the culprit" in gzip.decompress(base64.b64decode(packed))


def test_the_reproducer_holds_the_nan_that_was_named():
    text = (
        "(float[2] x) => (float[2] y) { log = Log(x)  up = Greater(x, zero)  safe = Where(up, log, x)  y = Acos(safe) }"
    )
    graph_from(text, zero=0).save("two.onnx")
    np.savez("two.npz", x=np.float32([-3, 1]))
    assert main(["check", "two.onnx", "--inputs", "two.npz", "--shrink", "out"]) == 1
    assert [node.op for node in gl.load("out/model.onnx").nodes] == ["Acos"]
