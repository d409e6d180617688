"""A dialect imports only the modules that a graph needs, and still lists and finds all of its operators."""

import pkgutil
import subprocess
import sys
import threading
from importlib import import_module

import pytest

from graphlab.ops import registry

_EACH_BY_ITSELF = """
import sys
from collections import Counter
from graphlab.ops import registry

counts, register = Counter(), registry.register
registry.register = lambda op: counts.update([(op.dialect, op.name)]) or register(op)
assert registry.operators("mxnet")["FullyConnected"] and registry.operators("onnx")["Gather"]
unwanted = "numpy", "aten", "mxnet.quantized", "onnx.recurrent"
assert not [name for name in unwanted if f"graphlab.dialects.{name}" in sys.modules]
assert registry.operators("mxnet").get("_npx_rnn") and "QLinearAdd" in registry.operators("onnx/com.microsoft")
assert all(len(registry.operators(dialect)) > 150 for dialect in ("mxnet", "onnx"))
from graphlab.dialects.onnx.legacy import AMENDED

assert {key for key, count in counts.items() if count > 1} == {("onnx", name) for name in AMENDED}
"""


def test_common_operators_need_few_modules_and_no_name_depends_on_the_order_of_imports():
    subprocess.run([sys.executable, "-c", _EACH_BY_ITSELF], check=True)


@pytest.mark.parametrize("dialect", ["mxnet", "onnx"])
def test_every_module_that_defines_operators_is_listed(dialect):
    package = import_module(f"graphlab.dialects.{dialect}")
    found = [each.name for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}.") if not each.ispkg]
    defining = {
        name.removeprefix(f"{package.__name__}.")
        for name in found
        if ".ml." not in name and {"onnx_op", "mxnet_op", "register"} & vars(import_module(name)).keys()
    }
    assert defining - {"registry", "definition"} == set(package.MODULES)


def test_an_operator_is_not_handed_out_while_another_thread_is_halfway_through_its_module(tmp_path, monkeypatch):
    (tmp_path / "slow_operators.py").write_text(
        "import time, sys\nshared = sys.modules['slow_shared']\nshared.table['f'] = 'operator'\n"
        "shared.halfway.set()\ntime.sleep(0.05)\nshared.is_whole = True\n"
    )
    shared = type(sys)("slow_shared")
    shared.table, shared.halfway, shared.is_whole = {}, threading.Event(), False
    monkeypatch.setitem(sys.modules, "slow_shared", shared)
    monkeypatch.syspath_prepend(tmp_path)
    (importer := threading.Thread(target=import_module, args=["slow_operators"])).start()
    assert shared.halfway.wait(30)
    assert registry._Gradual(shared.table, ["slow_operators", "never_imported"])["f"] == "operator"
    assert shared.is_whole
    importer.join()


def test_a_module_that_ctrl_c_cut_short_is_imported_again(tmp_path, monkeypatch):
    (tmp_path / "cut_operators.py").write_text(
        "from cut_shared import table\nis_first = not table\ntable['f'] = 'half'\n"
        "if is_first: raise KeyboardInterrupt\ntable['f'] = 'whole'\n"
    )
    (tmp_path / "cut_shared.py").write_text("table = {}")
    monkeypatch.syspath_prepend(tmp_path)
    dialect = registry._Gradual(import_module("cut_shared").table, ["cut_operators"])
    with pytest.raises(KeyboardInterrupt):
        dialect["f"]
    assert dialect["f"] == "whole"
