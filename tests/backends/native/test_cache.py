"""Kernels on disk: a later process loads them without LLVM, and a bad entry is only a miss."""

import ctypes
import os
import subprocess
import sys

import pytest

from graphlab.backends.native import code
from graphlab.backends.native.writer import Writer


def result_of_function_that_gives(number):
    writer = Writer()
    writer.leave(number)
    return ctypes.CFUNCTYPE(ctypes.c_int)(writer.finish().address)()


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The sources that have been compiled, starting from an empty cache."""
    sources, compile_source = [], code.machine_code
    monkeypatch.setenv("GRAPHLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(code, "_loaded", {})
    monkeypatch.setattr(code, "machine_code", lambda *given: sources.append(given[0]) or compile_source(*given))
    return sources


def test_equal_kernels_are_compiled_once(compiled):
    assert [result_of_function_that_gives(number) for number in (7, 8, 7)] == [7, 8, 7]
    code._loaded.clear()
    assert result_of_function_that_gives(8) == 8 and len(compiled) == 2


@pytest.mark.parametrize("harm", ["empty", "cut", "flipped", "another kernel's", "writable by all", "a folder"])
def test_a_damaged_or_foreign_entry_is_a_miss(compiled, harm):
    result_of_function_that_gives(7)
    (entry,) = code.cache_folder().iterdir()
    result_of_function_that_gives(8)
    (other,) = set(code.cache_folder().iterdir()) - {entry}
    whole = entry.read_bytes()
    spoiled = {"empty": b"", "cut": whole[:-1], "flipped": whole[:33] + b"\x09" + whole[34:]}
    entry.write_bytes({**spoiled, "another kernel's": other.read_bytes()}.get(harm, whole))
    if harm == "writable by all":
        entry.chmod(0o666)
    if harm == "a folder":
        entry.unlink()
        entry.mkdir()
    code._loaded.clear()
    assert result_of_function_that_gives(7) == 7 and len(compiled) == 3
    assert set(code.cache_folder().iterdir()) == {entry, other}


def test_a_cache_that_cannot_be_written_costs_only_time(compiled, tmp_path):
    (tmp_path / "kernels").write_text("in the way")
    assert result_of_function_that_gives(7) == 7


def test_a_warm_process_does_not_load_llvm(tmp_path):
    program = """if True:
        import sys
        from graphlab.backends.native.threads import launcher_address
        launcher_address()
        print("llvmlite.binding" in sys.modules)"""
    environment = {**os.environ, "GRAPHLAB_CACHE": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) for _ in range(2)]
    assert runs == ["True\n", "False\n"]
