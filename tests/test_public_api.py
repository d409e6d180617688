"""What docs/api.md offers is kept for good. ``python -m tests.test_public_api`` records additions in the snapshot."""

import ast
import contextlib
import inspect
import io
import re
import subprocess
import sys
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import graphlab as gl
from graphlab import cli, magics
from graphlab.debugger.comparison.choices import Divergence

SNAPSHOT = Path(__file__).with_name("public_api.txt")
MANUAL = Path(__file__).parents[1].joinpath("docs/api.md").read_text("utf-8")
MODULES = ["autograd", "random", "onnx_backend", "widgets", "nd", "sym"]
NAMESPACES = [f"{mode}.{part}" for mode in ("nd", "sym") for part in ("contrib", "random", "linalg", "image")]


class Text(str):
    def __repr__(self):
        return self


def signature(thing):
    """Without annotations, and without ``self``. It is empty for what users do not call."""
    if not callable(thing) or isinstance(thing, gl.nd.NDArray | gl.sym.Symbol):
        return ""

    def plain(parameter):
        default = parameter.default
        if isinstance(default, type) and default is not parameter.empty:
            default = Text(default.__name__)
        elif default is not parameter.empty and not isinstance(default, str | int | float | tuple | None):
            default = Text("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature([plain(parameter) for parameter in inspect.signature(thing).parameters.values()]))


def documented_members():
    """The manual's table of objects."""
    rows = re.findall(r"^\| ([a-z ]+) \|.*\| (`.*) \|$", MANUAL.partition("## Objects")[2], re.MULTILINE)
    return {label: re.findall(r"`(\w+)`", members) for label, members in rows}


def documented_objects():
    contexts = []
    spy = gl.register_op("spy", lambda context, x: contexts.append(context) or x)
    with gl.record() as recording:
        spy(gl.nd.ones(1)).asnumpy()
    total = gl.sym.sum(gl.sym.log(gl.sym.var("x"), name="log"), name="total")
    graph, inputs = total.graph, {"x": np.float32([1, -1])}
    debugger, finding = gl.debug(graph, inputs), gl.find_nan(graph, inputs)
    comparison, ranges = gl.compare(graph, inputs, against="numpy"), gl.ranges(graph, [inputs])
    profile, resources = gl.profile(graph, inputs), gl.resources(graph, inputs)
    partition, hybridized = gl.partition(graph, inputs, supported={"log"}), gl.hybridize(lambda x: x + 1)
    hybridized(gl.nd.ones(1))
    return {
        "graph": graph,
        "node": graph.node("log"),
        "value": graph.value("log"),
        "source": graph.node("log").source,
        "recording": recording,
        "hybridized": hybridized,
        "plan": gl.compile(graph),
        "debugger": debugger,
        "position": debugger.step(),
        "summary": debugger.summary("log"),
        "history": debugger.history("log"),
        "finding": finding,
        "element": finding.element,
        "comparison": comparison,
        "divergence": Divergence(0, 0, (1, 2), (0.5, 0.5), False),
        "node error": comparison.rows[0],
        "output error": comparison.outputs[0],
        "ranges": ranges,
        "range": ranges.rows[0],
        "profile": profile,
        "step": profile.rows[0],
        "total": profile.by("op")[0],
        "partition": partition,
        "subgraph": partition.subgraphs[0],
        "cut": partition.cuts[0],
        "resources": resources,
        "holder": resources.live_at_peak[0],
        "workbench": gl.show(graph, inputs),
        "context": contexts[0],
        "request": gl.Request("random"),
        "type": gl.TensorType((1,), "float32"),
        "selector": gl.Selector(),
        "error": gl.GraphlabError("failed"),
    }


def borrowed_objects():
    """Those with MXNet's, NumPy's or ONNX's interface, which are offered whole."""
    x = gl.sym.var("x")
    return {
        "NDArray": gl.nd.ones(1),
        "Symbol": x,
        "Executor": gl.sym.relu(x).simple_bind(gl.cpu(), x=(1,)),
        "Context": gl.cpu(),
        "Function": gl.autograd.Function(),
        "asarray": gl.asarray([1.0]),
    }


def names_in_modules():
    names = [*gl.__all__, *re.findall(r"`([\w.]+)`", re.search(r"as mx` there(.*?)\n\n", MANUAL, re.DOTALL)[1])]
    names += [f"{module}.{name}" for module in MODULES for name in getattr(gl, module).__all__]
    return names + [f"{space}.{name}" for space in NAMESPACES for name in dir(attrgetter(space)(gl))]


def members(label, thing, names):
    """A property is not asked for its value, and an operator such as ``+`` is not called by keyword."""
    for name in names:
        is_plain = name.startswith("__") or isinstance(inspect.getattr_static(thing, name, None), property)
        yield f"<{label}>.{name}", "" if is_plain else signature(getattr(thing, name))


def protocols(thing):
    """Those by which it acts as a number, a container, a function or a ``with`` block."""
    arithmetic = "add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor"
    others = "neg|abs|invert|lt|le|gt|ge|bool|int|float|len|iter|getitem|setitem|call|enter|array|dlpack"
    names = (name for name in dir(thing) if re.fullmatch(f"__([ri]?({arithmetic})|{others})__", name))
    return [name for name in names if getattr(type(thing), name, None) not in (None, getattr(object, name, None))]


def usage(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit):
        cli.main([*command, "--help"])
    return printed.getvalue()


def flags(text):
    return re.findall(r"^  (-[\w-]+)", text.replace(", -", "\n  -"), re.MULTILINE)


@cache
def surface():
    """Each offered name, with its signature."""
    found = {}
    for name in names_in_modules():
        thing = attrgetter(name)(gl)
        is_made_by_calls = thing in (gl.Graph, gl.nd.NDArray, gl.sym.Symbol)
        found[f"gl.{name}"] = "" if is_made_by_calls else signature(thing)
    objects = documented_objects()
    for label, names in documented_members().items():
        found.update(members(label, objects[label], [*names, *protocols(objects[label])]))
    found["<plan>"] = signature(objects["plan"])
    for label, thing in borrowed_objects().items():
        found.update(members(label, thing, [*(name for name in dir(thing) if name[0] != "_"), *protocols(thing)]))
    words = [*magics.COMMANDS, *flags(magics.GraphMagics.graph.parser.format_help())]
    lines = [f"%graph {word}" for word in words]
    for command in ["", *re.findall(r"^ +graphlab ([a-z]+) ", usage(), re.MULTILINE)]:
        lines += [" ".join(["graphlab", *command.split(), flag]) for flag in flags(usage(*command.split()))]
    return found | dict.fromkeys(lines, "")


class Parameters(NamedTuple):
    positions: list[str]
    keywords: set[str]
    defaults: dict[str, str]
    stars: set[str]

    @classmethod
    def parse(cls, text):
        given = ast.parse(f"def f{text}: pass").body[0].args
        positions, keywords = (
            [each.arg for each in part] for part in (given.posonlyargs + given.args, given.args + given.kwonlyargs)
        )
        defaults = [*zip(positions[::-1], given.defaults[::-1], strict=False)]
        defaults += zip(keywords[len(given.args) :], given.kw_defaults, strict=True)
        stars = {star for star, there in [("*", given.vararg), ("**", given.kwarg)] if there}
        return cls(positions, set(keywords), {name: ast.unparse(value) for name, value in defaults if value}, stars)

    @property
    def required(self):
        return {*self.positions, *self.keywords} - set(self.defaults)


def accepts_the_same_calls(before, after):
    if not (before and after):
        return before == after
    old, new = Parameters.parse(before), Parameters.parse(after)
    return (
        old.positions == (new.positions if "*" in old.stars else new.positions[: len(old.positions)])
        and old.keywords <= new.keywords
        and old.defaults.items() <= new.defaults.items()
        and old.stars <= new.stars
        and new.required <= old.required
    )


def breaks():
    recorded = (re.fullmatch(r"([^(]+)(.*)", line).groups() for line in SNAPSHOT.read_text("utf-8").splitlines())
    return [
        f"{name}{before} " + (f"became {name}{surface()[name]}" if name in surface() else "is gone")
        for name, before in recorded
        if name not in surface() or not accepts_the_same_calls(before, surface()[name])
    ]


def test_all_that_was_offered_still_is():
    assert breaks() == []


@pytest.mark.parametrize(
    "after", ["(a, b=1, *, c=2, d=3)", "(a, b=1, d=3, *, c=2)", "(a=0, b=1, c=2)", "(a, b=1, *rest, c=2, **more)"]
)
def test_a_signature_may_grow(after):
    assert accepts_the_same_calls("(a, b=1, *, c=2)", after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(a, b)", "(a)"),
        ("(a, b)", "(b, a)"),
        ("(a, b)", "(a, *, b)"),
        ("(a, b)", "(a, /, b)"),
        ("(a=1)", "(a=2)"),
        ("(a=1)", "(a)"),
        ("(a)", "(a, *, b)"),
        ("(*, a=1)", "(*, b=1)"),
        ("(a, *rest)", "(a, b=1, *rest)"),
        ("(a, **more)", "(a)"),
        ("()", ""),
        ("", "()"),
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(before, after):
    assert not accepts_the_same_calls(before, after)


def test_the_manual_names_what_the_package_offers():
    assert set(re.findall(r"`(?:except )?gl\.(\w+)", MANUAL)) == set(gl.__all__)
    assert documented_members().keys() == documented_objects().keys()


def test_every_call_has_an_example():
    functions = [name for name in gl.__all__ if inspect.isfunction(getattr(gl, name))]
    assert [name for name in functions if ">>>" not in getattr(gl, name).__doc__] == []


def test_editors_and_tab_completion_see_the_offered_names():
    [block] = [part for part in ast.parse(inspect.getsource(gl)).body if isinstance(part, ast.If)]
    declared = {}
    exec(compile(ast.Module(block.body, []), "declared", "exec"), {}, declared)
    assert declared == {name: getattr(gl, name) for name in gl.__all__}
    assert set(gl.__all__) <= set(dir(gl))


def test_importing_loads_no_interface_and_no_other_engine():
    heavy = {"IPython", "anywidget", "cupy", "ipywidgets", "jupyterlab", "onnx", "onnxruntime", "pygraphviz", "torch"}
    script = "import sys; from graphlab import *; run(sym.var('x') + 1, [[1]]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert heavy.isdisjoint(loaded.split())


if __name__ == "__main__":
    for line in breaks() if SNAPSHOT.exists() else ():
        print(f"This breaks users' code: {line}")
    SNAPSHOT.write_text("".join(f"{name}{text}\n" for name, text in sorted(surface().items())), "utf-8")
