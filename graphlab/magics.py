"""The ``%graph`` and ``%%graph`` magics."""

from __future__ import annotations

import ast
import difflib
import glob
import keyword
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from IPython.core import magic_arguments as arguments
from IPython.core.error import TryNext, UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.display import display

from graphlab.api.arguments import as_graph
from graphlab.api.checking import compare, profile, ranges
from graphlab.api.debugging import debug, find_nan
from graphlab.api.showing import show
from graphlab.backends import NAMES
from graphlab.debugger.comparison.engines import ENGINES
from graphlab.frontend.arrays.base_array import BaseArray
from graphlab.frontend.capture.recording import record
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError
from graphlab.widgets.subject import subject_of

COMMANDS = ("partition", "unroll", "resources", "split", "debug", "nan", "compare", "profile", "ranges", "diff")
_MODELS = (".onnx", ".json", ".graphlab")
_OPTION = re.compile(r"(?:^|\s)(?=--[a-z]|-h$)")
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""")
_CELL = "%%graph"
_NOT_FOR = {"node": ("debug",), "height": ("debug",), "training": (_CELL, "diff"), "backend": ("diff",)}
_ONLY_FOR = {
    "supported": ("partition",),
    "backward": ("debug", "nan"),
    "against": ("compare",),
    "tolerance": ("compare",),
}


class CellFailed(GraphlabError):
    """Ends a ``%%graph`` cell whose own traceback has been shown, so that the cells after it do not run."""

    def _render_traceback_(self) -> list[str]:
        return [self.message]


@magics_class
class GraphMagics(Magics):
    shell: Any

    @arguments.magic_arguments(name="graph")
    @arguments.argument("--backend", help=f"{', '.join(NAMES)}; or onnxruntime, for partition and profile")
    @arguments.argument("--node", help="the node to select")
    @arguments.argument("--training", action="store_true", default=None, help="run in training mode")
    @arguments.argument("--height", type=int, help="in pixels")
    @arguments.argument("--supported", help="partition: an accelerator's operators, as in Conv,Relu, or a set's name")
    @arguments.argument("--backward", action="store_true", help="debug and nan: include the backward pass")
    @arguments.argument("--against", help="compare: a backend, onnxruntime, openvino, a path, or a variable")
    @arguments.argument("--tolerance", type=float, help="compare: the error that is still no fault")
    @no_var_expand
    @line_cell_magic
    def graph(self, line: str, cell: str | None = None) -> Any:
        """Show a graph, or record a cell and show that.

        ``%%graph [NAME]`` runs the cell, shows what it computed, and binds that graph to NAME.

        ``%graph EXPR [INPUTS]`` shows a graph, a symbol, a recorded array, or a model's path, quoted or not.
        INPUTS is an expression too: a dictionary or a list of arrays or shapes.

        ``%graph partition|unroll|resources|split|debug|nan|compare|profile|ranges EXPR [INPUTS]`` opens that view.
        ``%graph diff OLD NEW`` shows what differs between two graphs.
        ``d = %graph debug EXPR`` gives the debugger, and the others give the workbench.
        """
        words, *rest = _OPTION.split(_COMMENT.sub(r"\1", line).strip(), maxsplit=1)
        if rest in (["--help"], ["-h"]) or not (words or cell is not None):
            return print(self.graph.__doc__)
        try:
            options = self.graph.parser.parse_args(shlex.split("".join(rest)))
        except ValueError as error:
            raise UsageError(f"cannot read the options: {error}") from None
        try:
            return self._show(words, options) if cell is None else self._record(words, cell, options)
        except CellFailed:
            raise
        except GraphlabError as error:
            raise UsageError(str(error)) from None

    def _record(self, name: str, cell: str, options: Any) -> None:
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"%%graph takes a name to bind the graph to, and {name!r} is not one")
        _check_options(_CELL, options)
        recording = record()
        try:
            with recording, _as_this_cell(self.shell):
                self.shell.run_cell(f"# %%graph {name}\n{cell}").raise_error()  # The comment keeps the lines' numbers.
        except BaseException as error:  # The shell has shown it.
            failure: BaseException | None = error
        else:
            failure = None
        graph = recording.graph
        if name and (graph.nodes or not failure):
            self.shell.user_ns[name] = graph
        if graph.nodes:
            node = None if failure else options.node  # The cell may have failed before it made that node.
            display(show(recording, node=node, backend=options.backend, height=options.height))
        elif not isinstance(failure, SyntaxError | KeyboardInterrupt):
            print("The cell computed nothing on graphlab's arrays or PyTorch's. Use gl.nd.array or gl.asarray.")
        if failure:
            raise CellFailed(
                f"The cell failed with {type(failure).__name__}" + ", after the graph above" * bool(graph.nodes)
            )

    def _show(self, words: str, options: Any) -> Any:
        command, _, rest = words.partition(" ")
        if command not in COMMANDS or (not rest and command in self.shell.user_ns):
            command, rest = "", words
        _check_options(command, options)
        if not rest.strip():
            raise UsageError(f"say what to show, as in: %graph {command} model.onnx")
        first, *second = _operands(rest.strip(), command == "diff")
        if second and not command and first.isidentifier() and first not in self.shell.user_ns:
            for meant in difflib.get_close_matches(first, COMMANDS, 1):
                raise UsageError(f"there is no command or variable {first!r}; did you mean %graph {meant}?")
        thing = self._evaluate(first)
        if isinstance(thing, BaseArray) and not hasattr(thing, "graph"):
            raise UsageError(f"{first} was computed while nothing recorded; start its cell with %%graph")
        thing = thing if isinstance(thing, Displayable) else as_graph(thing)
        inputs = self._evaluate(second[0]) if second else None
        running = {"backend": options.backend, "training": options.training}
        settings = {"node": options.node, "height": options.height}
        if command == "diff":
            if not second:
                raise UsageError("say which two graphs, as in: %graph diff old.onnx new.onnx")
            return show(thing, against=as_graph(inputs), **settings)
        if command == "ranges" and inputs is not None and _are_batches(inputs):
            return show(ranges(thing, inputs, **running), **settings)
        if options.supported:
            settings["supported"] = self.shell.user_ns.get(options.supported, options.supported)
        if command not in ("debug", "nan", "compare", "profile", "ranges"):
            return show(thing, inputs, command or None, **running, **settings)
        subject = subject_of(thing, inputs)
        given = subject.feeds
        if subject.is_random:
            print("On random example inputs.")
        if command == "debug":
            debugger = debug(thing, given, options.backward, **running)
            debugger.made_up = subject.lacking
            return debugger
        report: Displayable
        if command == "nan":
            report = find_nan(thing, given, options.backward, **running)
        elif command == "ranges":
            report = ranges(thing, [given], **running)
        elif command == "profile":
            report = profile(thing, given, **running)
        else:
            is_engine = options.against in (None, *NAMES, *ENGINES)
            against = options.against if is_engine else self._evaluate(options.against)
            report = compare(thing, given, against, tolerance=options.tolerance, **running)
        return show(
            report,
            subject.inputs,
            backend=options.backend if options.backend in NAMES else None,
            training=options.training,
            **settings,
        )

    def _evaluate(self, text: str) -> Any:
        is_like_model = text.lower().endswith((*_MODELS, ".npz"))
        if is_like_model and Path(text).expanduser().exists():
            return Path(text).expanduser()
        try:
            return self.shell.ev(text)
        except GraphlabError:
            raise
        except Exception as error:
            if is_like_model:
                return Path(text)
            raise UsageError(f"cannot evaluate {text!r}: {type(error).__name__}: {error}") from None


def _are_batches(inputs: Any) -> bool:
    """A list of arrays is one batch, as for the other commands. A list of dictionaries, or a loader, has several."""
    if isinstance(inputs, list | tuple):
        return bool(inputs) and all(isinstance(batch, Mapping) for batch in inputs)
    return isinstance(inputs, Iterable) and not (isinstance(inputs, Mapping | str) or hasattr(inputs, "shape"))


def _check_options(command: str, options: Any) -> None:
    """An option that would have no effect is refused."""
    for option in (name for name, given in vars(options).items() if given is not None and given is not False):
        if command not in _ONLY_FOR.get(option, (command,)):
            raise UsageError(f"--{option} is for %graph {' and '.join(_ONLY_FOR[option])}")
        if command in _NOT_FOR.get(option, ()):
            raise UsageError(f"--{option} is not for {command if command == _CELL else f'%graph {command}'}")


@contextmanager
def _as_this_cell(shell: Any) -> Iterator[None]:
    """Number the inner cell as the outer one, and give no traceback for our errors, which name their line."""
    before, cache, number = (
        (shell.custom_exceptions, shell.CustomTB),
        shell.compile.cache,
        shell.displayhook.prompt_count,
    )
    shell.compile.cache = lambda code, _=0, **options: cache(code, number, **options)
    if not shell.custom_exceptions:
        shell.set_custom_exc((GraphlabError,), lambda _, *error, **__: shell.showtraceback(error, exception_only=True))
    try:
        yield
    finally:
        (shell.custom_exceptions, shell.CustomTB), shell.compile.cache = before, cache


def _operands(text: str, is_pair: bool = False) -> list[str]:
    """One expression or path, or that and the inputs. The second of a pair may be a path too.

    >>> _operands('net {"x": (1, 3)}'), _operands("a + b"), _operands("my model.onnx [x]")
    (['net', '{"x": (1, 3)}'], ['a + b'], ['my model.onnx', '[x]'])
    """
    gaps = [(text[: gap.start()], text[gap.end() :]) for gap in re.finditer(r"\s+(?=[^\s+\-*])", text)]
    for left, right in gaps:
        if left.lower().endswith(_MODELS):
            return [left, right]
    for left, right in gaps:
        is_second = is_pair if right.lower().endswith(_MODELS) else _parses(right) or right.lower().endswith(".npz")
        if _parses(left) and is_second:
            return [left, right]
    return [text]


def _parses(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True


def _complete(shell: Any, event: Any) -> list[str]:
    """Commands, options, backends, variables and model files. Attributes are left to Python's completion."""
    *before, word = event.text_until_cursor.split(" ")[1:] or [""]
    if before[-1:] in (["--backend"], ["--against"]):
        return [*NAMES, *ENGINES]
    if word.startswith("-"):
        options = re.findall(r"--\w+", GraphMagics.graph.parser.format_usage())
        return [option[len(word) - len(event.symbol) :] for option in options if option.startswith(word)]
    found = [*_model_files(word), *(name for name in shell.user_ns if name.startswith(word) and name[:1] != "_")]
    found += [command for command in COMMANDS if command.startswith(word) and not before]
    if not found:
        raise TryNext
    return found


def _model_files(prefix: str) -> Iterator[str]:
    for name in glob.glob(f"{glob.escape(prefix)}*"):
        if name.lower().endswith(_MODELS) or Path(name).is_dir():
            yield name + "/" * Path(name).is_dir()


def load(shell: Any) -> None:
    shell.register_magics(GraphMagics)
    shell.set_hook("complete_command", _complete, str_key="%graph")
