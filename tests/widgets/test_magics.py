"""The magics, in a shell without a kernel."""

import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import graphlab as gl
from tests.showpieces import convolution, gates, growing


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    config = Config(HistoryManager={"enabled": False}, Completer={"use_jedi": False})
    shell = InteractiveShell.instance(config=config)
    shell.run_line_magic("load_ext", "graphlab")
    shell.user_ns.update(gl=gl, np=np, loop=growing(), cut=gates(), net=gl.sym.log(gl.sym.var("x"), name="log"))
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_cell_is_recorded_with_its_names_and_lines(shell):
    shell.run_cell("data = gl.nd.array([1, -2])")
    assert shell.run_cell("%%graph g\n\nhidden = gl.nd.relu(data)\nout = hidden * 2").success
    graph = shell.user_ns["g"]
    assert graph.inputs == ["data"] and shell.user_ns["out"].tolist() == [2, 0]
    assert (graph.node("hidden").source.line, graph.node("hidden").source.text) == (3, "hidden = gl.nd.relu(data)")


def test_inputs_may_be_the_bare_path_of_an_npz_file(shell, tmp_path):
    np.savez("bad.npz", x=np.float32([-1]))
    for path in ("bad.npz", tmp_path / "bad.npz"):
        assert shell.run_line_magic("graph", f"nan net {path}").result.node.name == "log"


def test_a_failing_cell_fails_and_keeps_its_partial_graph(shell, capsys):
    assert not shell.run_cell("%%graph g\nh = gl.nd.ones((2, 3)) * 2\nscores = gl.nd.dot(h, h)").success
    assert shell.user_ns["g"].nodes[-1].name == "scores"
    printed = capsys.readouterr().out
    assert "3 != 2" in printed and "graphlab/ops" not in printed
    assert shell.custom_exceptions == ()


@pytest.mark.parametrize(
    "spelling", ["my net.graphlab", "'my net.graphlab'", "my net.graphlab {'image': (1, 3, 8, 8)}"]
)
def test_a_path_may_be_quoted_or_not(shell, spelling):
    convolution().save("my net.graphlab")
    assert len(shell.run_line_magic("graph", spelling).graph.nodes) == 5


@pytest.mark.parametrize(
    ("line", "view"),
    [
        ("net + net", "graph"),
        ("split cut  # the gates --node", "split"),
        ("{'a #1': net}['a #1']", "graph"),
        ("partition net {'x': (2, 3)} --supported log,exp", "partition"),
        ("unroll loop --node grown", "unroll"),
        ("resources net [np.ones(3)] --backend numpy", "resources"),
        ("split cut", "split"),
        ("nan net {'x': [-1.0]} --backward", "nan"),
        ("compare net {'x': [2.0]} --against numpy --tolerance 0.1", "compare"),
        ("profile net {'x': (4,)}", "profile"),
        ("ranges net {'x': (4,)}", "ranges"),
        ("ranges net [np.ones(3)]", "ranges"),
        ("diff loop cut", "diff"),
    ],
)
def test_each_command_opens_its_view(shell, line, view):
    assert shell.run_line_magic("graph", line).view == view


@pytest.mark.parametrize("batches", ["[{'x': [1.0]}, {'x': [2.0]}]", "({'x': [x]} for x in (1.0, 2.0))"])
def test_ranges_takes_several_batches(shell, batches):
    assert shell.run_line_magic("graph", f"ranges net {batches}").result.batches == 2


@pytest.mark.parametrize("line", ["loop new.graphlab", "old.graphlab new.graphlab", "'old.graphlab' 'new.graphlab'"])
def test_either_graph_of_a_difference_may_be_a_file(shell, line):
    shell.user_ns["loop"].save("old.graphlab")
    shell.user_ns["loop"].replace("after", lambda x: x).save("new.graphlab")
    assert [node.name for node in shell.run_line_magic("graph", f"diff {line}").result.removed] == ["after"]


def test_plain_numpy_that_fails_gets_the_hint(shell, capsys):
    assert not shell.run_cell("%%graph\nnp.ones((2, 3)) @ np.ones((2, 3))").success
    assert "gl.asarray" in capsys.readouterr().out


def test_debug_gives_the_debugger(shell):
    shell.run_cell("d = %graph debug loop")
    assert shell.user_ns["d"].value("grown", 1).tolist() == [100] * 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing", "NameError"),
        ("missing.onnx", "missing.onnx"),
        ("3", "expected a graph"),
        ("diff net", "which two graphs"),
        ("diff net net --backend numpy", "is not for %graph diff"),
        ("partition", "say what to show"),
        ("net {'y': (1,)}", "no input or parameter 'y'"),
        ("net --against numpy", "is for %graph compare"),
        ("partiton net", "did you mean %graph partition"),
        ("debug loop --node grown", "is not for %graph debug"),
        ("gl.nd.ones(2)", "nothing recorded"),
        ("net --height 0", "positive number"),
        ("net --tolerance 0", "is for %graph compare"),
        ("net --loud", "unrecognized"),
        ("net --node 'open", "cannot read the options"),
    ],
)
def test_mistakes_need_no_traceback(shell, line, message):
    with pytest.raises(UsageError, match=message):
        shell.run_line_magic("graph", line)


def test_a_cell_does_not_run_under_an_option_that_it_would_ignore(shell):
    with pytest.raises(UsageError, match="--training is not for %%graph"):
        shell.run_cell_magic("graph", "--training", "ran = True")
    assert "ran" not in shell.user_ns


def test_the_bare_magic_prints_its_help(shell, capsys):
    shell.run_line_magic("graph", "")
    assert "--supported" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%graph par", "%graph partition"),
        ("%graph debug loo", "%graph debug loop"),
        ("%graph mod", "%graph model.onnx"),
        ("%graph net --backe", "%graph net --backend"),
        ("%graph net --backend one", "%graph net --backend onednn"),
    ],
)
def test_completion(shell, tmp_path, typed, completed):
    (tmp_path / "model.onnx").touch()
    with provisionalcompleter():
        found = [typed[: item.start] + item.text for item in shell.Completer.completions(typed, len(typed))]
    assert completed in found
