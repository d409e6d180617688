"""Kernels on disk: a later process loads them without LLVM, and a bad entry is only a miss."""

import ctypes
import os
import re
import subprocess
import sys
from functools import cache

import pytest

from graphlab.backends.kernel_cache import cache_folder
from graphlab.backends.native import code, index
from graphlab.backends.native.processor import BASELINE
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
    (entry,) = cache_folder().iterdir()
    result_of_function_that_gives(8)
    (other,) = set(cache_folder().iterdir()) - {entry}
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
    assert set(cache_folder().iterdir()) == {entry, other}


def test_a_cache_that_cannot_be_written_costs_only_time(compiled, tmp_path):
    (tmp_path / "kernels").write_text("in the way")
    assert result_of_function_that_gives(7) == 7


def test_a_warm_process_does_not_load_llvm(tmp_path):
    program = """if True:
        import sys
        from graphlab.backends.native.threads import launcher_code
        launcher_code()
        print("llvmlite.binding" in sys.modules)"""
    environment = {**os.environ, "GRAPHLAB_CACHE": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) for _ in range(2)]
    assert runs == ["True\n", "False\n"]


@pytest.fixture
def process(compiled, tmp_path, monkeypatch):
    """Starts anew, as a process would that has just imported a graphlab whose one file is ``ir/writer.py``."""
    (tmp_path / "ir").mkdir()
    (tmp_path / "ir/writer.py").write_text("first")
    monkeypatch.setattr(index, "PACKAGE", tmp_path)
    monkeypatch.setattr(index, "FOLDERS", ["ir"])

    def start(factor=1):
        def write(number):
            written.append(number)
            writer = Writer()
            writer.number("unread")
            writer.leave(number * factor)
            return writer.finish()

        def call(number):
            found = find(number)
            assert found.slots == ("unread",)
            return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(found.address)(bytes(8))

        code._loaded.clear()
        monkeypatch.setattr(index, "IMPORTED_NS", (tmp_path / "ir/writer.py").stat().st_ctime_ns + 1)
        monkeypatch.setattr(index, "_first_fingerprint", cache(index._fingerprint))
        written, find = [], index.cached_code(write)
        return call, written

    return start


def upgrade(folder):
    while (folder / "ir/writer.py").stat().st_ctime_ns < index.IMPORTED_NS:
        (folder / "ir/writer.py").write_text("later")


def test_a_warm_process_writes_no_source(process):
    assert process()[0](7) == 7
    call, written = process()
    assert (call(7), call(8), written) == (7, 8, [8])


def test_a_function_whose_code_is_gone_is_written_again(process):
    process()[0](7)
    (key,) = code._loaded
    (cache_folder() / key.hex()).unlink()
    assert process()[0](7) == 7


def test_another_processor_has_entries_of_its_own(process, monkeypatch):
    process()[0](7)
    monkeypatch.setattr(index, "processor", lambda: BASELINE)
    assert process(factor=2)[0](7) == 14


@pytest.mark.parametrize("has_looked", [False, True])
def test_no_version_of_graphlab_runs_the_code_of_another(process, tmp_path, has_looked):
    old, _ = process()
    assert not has_looked or old(7) == 7
    upgrade(tmp_path)
    assert old(8) == 8
    new, _ = process(factor=2)
    assert (new(7), new(8)) == (14, 16)


def test_the_fingerprint_covers_all_that_the_writers_import():
    folders = {".".join(("graphlab", *folder.split("/"))) for folder in index.FOLDERS}
    for path in [*(index.PACKAGE / "backends/native").glob("*.py"), *(index.PACKAGE / "backends/fusion").glob("*.py")]:
        imported = set(re.findall(r"from (graphlab[\w.]*)\.\w+ import", path.read_text()))
        assert imported <= folders or path.name == "grouping.py", path
