"""Works out what the views ask about a graph and its inputs: each thing once, and only when it is asked for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast

from graphlab.backends import get_backend
from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.evaluation import peek_stream
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Iteration, Nesting
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.reports.changes import Difference
from graphlab.debugger.reports.partition import Partition, partition_by_plan, partition_by_support
from graphlab.debugger.reports.profile import Profile, profile_plan
from graphlab.debugger.reports.resources import Resources
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.frontend.capture.recording import Recording
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.types import Array, PartialType, TensorType
from graphlab.passes.examples import example_inputs, guess_input_types
from graphlab.passes.infer import Inference, infer
from graphlab.passes.lower import Options
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.inputs import copied_inputs, feeds_for, is_shape, types_for
from graphlab.runtime.plan import Plan
from graphlab.views.cards import Types
from graphlab.views.catalogue import REPORTS
from graphlab.views.differences import former_of
from graphlab.views.operator_names import read_operators
from graphlab.views.scene import Scene
from graphlab.views.view import ACCELERATOR, Settings
from graphlab.views.wording import bytes_text, shape_text
from graphlab.widgets.provenance import inputs_text, mode_text

T = TypeVar("T")
QUICK = 3000
"""A graph of more nodes than this is drawn before its shapes are inferred, and is not planned unasked."""
MOST_RANDOM_BYTES = 1 << 26


class LazySubject:
    """``result`` is a report on ``graph``, or a debugger of it, and ``error`` what cut its recording short.

    ``inputs`` has shapes, and arrays that nobody changes. Nothing here runs the graph until its values or times are
    asked for.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[Value, Any] | None = None,
        *,
        backend: str | None = None,
        training: bool | None = None,
        plan: Plan | None = None,
        result: object = None,
        error: BaseException | None = None,
    ) -> None:
        self.graph, self.result, self.error = graph, result, error
        self._checked: Snapshot | None = getattr(result, "snapshot", None)
        self._stream = self._checked.stream if self._checked else peek_stream(graph)
        self._lost_inputs = self._checked is not None and inputs is None
        self.inputs: Mapping[Value, Any] = inputs or {}
        self.varying: set[Value] = set()
        """The values in loops and branches whose shapes change from one iteration to the next."""
        self._backend, self._training, self._plan = backend, training, plan
        self.nodes = list(graph.walk())
        self._unknown = [node for node in self.nodes if type(node.operator) is Operator]
        self.is_large = len(self.nodes) > QUICK
        self.types: Types = {}
        self.errors: Mapping[Node, GraphlabError] = {}
        self.has_guessed_shapes = False
        """Whether the shapes on the edges follow from ``guessed_sizes``."""
        self._given = types_for(graph, inputs, required=False) if inputs or graph.examples else {}
        self._answers: RecentCache[Any] = RecentCache(64)
        self.is_complete = False
        self.fusions: Partition | None = None
        if not self.is_large:
            self._infer()

    def complete(self) -> None:
        """Find what the first picture does not wait for: a large graph's shapes, guessed shapes, and fusions."""
        if self.is_complete:
            return
        self.is_complete = True
        if self.is_large:
            _ = self.numbers, self.scene.places, self.scene.search_texts  # Or the first click would wait for them.
            return self._infer()
        with suppress(GraphlabError):
            self._guess_shapes()
            if not (self.errors or (self.loops and self.plan().stretch(self.input_types).lowered.questions)):
                self.fusions = self._planned_partition()  # Planning beyond a shape that depends on data takes a run.

    def _infer(self) -> None:
        if not self._given:
            self.types = self.graph.types
        if any(value not in self.types for node in self.graph.nodes for value in node.outputs):
            self._take(self._given)
            if not self._given and not self.errors and self._declares_shapes:  # It may fail at every size.
                found = infer(self.graph, self._at_ordinary_sizes())
                self.errors = {error.node or node: error for node, error in found.errors.items()}
        if not self._given and any(node.bodies for node in self.nodes):
            with suppress(GraphlabError):
                self._drop_varying(infer(self.graph, self._at_ordinary_sizes()))

    def _drop_varying(self, found: Inference) -> None:
        inside = [node for holder in found.irregular for node in holder.inside()]
        for body in (body for node in (*found.irregular, *inside) for body in node.bodies):
            ports = zip(body.graph.leaves, body.ports, strict=False)
            self.varying.update(leaf for leaf, port in ports if port.role == "state")
        self.varying.update(value for node in inside for value in node.outputs)
        self.types = {value: type for value, type in self.types.items() if value not in self.varying}

    def _guess_shapes(self) -> None:
        """Where the inputs have no shapes but the parameters have, find some that fit."""
        is_lacking = not self._declares_shapes and any(leaf not in self.types for leaf in self.graph.input_values)
        if is_lacking and not self.errors:
            self._take(self.input_types)
            self.has_guessed_shapes = True

    @property
    def lacks_shapes(self) -> bool:
        """Whether some input's shape was neither given nor declared, and could not be guessed."""
        unknown = (leaf for leaf in self.graph.input_values if leaf.shape is None and leaf not in self.types)
        return self.is_complete and not self.errors and any(leaf.kind == "input" for leaf in unknown)

    @cached_property
    def guessed_sizes(self) -> str:
        """The shapes that a plan is made for, of the inputs whose shapes were neither given nor declared in full."""
        guesses = []
        with suppress(GraphlabError):
            for leaf, type in self.input_types.items():
                if leaf.kind == "input" and leaf not in self._given and leaf.shape != type.shape:
                    guesses.append(f"{leaf.name} is {shape_text(PartialType(type.shape))}")
        return ", ".join(guesses[:4])

    def _take(self, given: Mapping[Value, TensorType]) -> None:
        found = infer(self.graph, given)
        self.types = ChainMap(dict(self.types), dict(found.types))
        self.errors = {error.node or node: error for node, error in found.errors.items()}
        self._drop_varying(found)

    @property
    def _declares_shapes(self) -> bool:
        return all(leaf.declared and leaf.declared.shape is not None for leaf in self.graph.input_values)

    def _at_ordinary_sizes(self) -> Mapping[Value, TensorType]:
        try:
            return self.input_types
        except GraphlabError:
            shapes = {leaf: leaf.shape or () for leaf in self.graph.input_values}
            sized = {leaf: tuple(n if isinstance(n, int) else 1 for n in shape) for leaf, shape in shapes.items()}
            return types_for(self.graph, sized, required=False)

    @property
    def faults(self) -> dict[Node, str]:
        """Each node that is known to fail, with the reason."""
        faults = {node: error.message for node, error in self.errors.items()}
        if isinstance(self.error, GraphlabError) and self.error.node and self.error.node in self.numbers:
            faults[self.error.node] = self.error.message
        unknown = {node: node.operator.fault or f"graphlab has no operator {node.op!r}" for node in self._unknown}
        return faults | {node: reason for node, reason in unknown.items() if node not in faults}

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What ``compute`` gave, or the error that it raised, the first time that ``key`` was asked for."""

        def attempt() -> tuple[T | None, GraphlabError | None]:
            try:
                return compute(), None
            except GraphlabError as error:
                return None, error

        answer, error = self._answers.get(key, attempt)
        if error:
            raise error.with_traceback(None)
        return cast(T, answer)

    @cached_property
    def things(self) -> list[Node | Value]:
        """All that a table can point to, by its place in this list."""
        inner = [leaf for node in self.nodes for body in node.bodies for leaf in body.graph.leaves]
        return [*self.nodes, *self.graph.leaves, *inner]

    @cached_property
    def numbers(self) -> dict[Node | Value, int]:
        return {thing: number for number, thing in enumerate(self.things)}

    @cached_property
    def nesting(self) -> Nesting:
        return Nesting(self.graph)

    @cached_property
    def loops(self) -> list[Node]:
        return [node for node in self.nodes if node.bodies and node.bodies[0].repeats]

    def iteration_of(self, thing: Node | Value, chosen: Iteration) -> Iteration:
        """``chosen``, cut or padded to a number for each loop around ``thing``."""
        depth = len(self.nesting.loops(thing)) if self.loops else 0
        return (*chosen, *[0] * depth)[:depth]

    @cached_property
    def lacking(self) -> list[Value]:
        """The inputs that have no array, so that random ones stand in."""
        given = {**self.graph.examples, **self.inputs}
        return [leaf for leaf in self.graph.input_values if _is_type(given.get(leaf, ()))]

    @property
    def is_random(self) -> bool:
        return bool(self.lacking)

    @cached_property
    def provenance(self) -> str:
        """Whose values are shown, as a sentence without its full stop."""
        made_up = self.result.made_up if isinstance(self.result, Debugger) else self.lacking
        source, plan = inputs_text(self.graph, self.feeds, made_up, self._checked), self.plan()
        return f"From {source}, in {mode_text(self.graph, plan.options.training)} on {plan.backend.name}"

    @property
    def edits(self) -> tuple[Edit, ...]:
        return self.debugger.edits if self.is_debugging else ()

    @property
    def has_gradients(self) -> bool:
        if isinstance(self.result, Debugger):
            return self.result.backward
        return self._checked is not None and self._checked.heads is not None

    @property
    def is_timed(self) -> bool:
        """Whether there is a profile yet."""
        return "profile" in vars(self) or isinstance(self.result, Profile)

    @property
    def input_types(self) -> Mapping[Value, TensorType]:
        if all(leaf in self._given for leaf in self.graph.input_values):
            return self._given
        if not self._given and not any(leaf.constant or leaf.shape is not None for leaf in self.graph.leaves):
            name = self.graph.inputs[0]
            raise InputError(f"This needs the inputs or their shapes, as in gl.show(graph, {{{name!r}: (8, 32)}}).")
        sizes = {leaf.name: type.shape for leaf, type in self._given.items()}
        return self.remembered("input types", lambda: guess_input_types(self.graph, sizes))

    @property
    def inputs_or_shapes(self) -> Any:
        return {leaf: type.shape for leaf, type in self.input_types.items()} if self.is_random else self.inputs

    @cached_property
    def feeds(self) -> Mapping[Value, Array]:
        if self._lost_inputs:
            raise InputError("The results of a sweep keep no values. To see them: gl.show(report, inputs)")
        if not self.is_random:
            return feeds_for(self.graph, self.inputs)
        types = self.input_types
        if (size := sum(type.nbytes for type in types.values())) > MOST_RANDOM_BYTES:
            raise InputError(f"There are no values to show: {bytes_text(size)} of inputs and parameters are missing.")
        made_up = example_inputs(self.graph, {leaf.name: types[leaf].shape for leaf in self.graph.input_values})
        given = {leaf: item for leaf, item in self.inputs.items() if not _is_type(item)}
        return feeds_for(self.graph, given | {leaf: made_up[leaf.name] for leaf in self.lacking})

    def plan(self, backend: str = "") -> Plan:
        """The plan on ``backend``, by default the one that was asked for."""
        self._plan = self._plan or Plan(self.graph, get_backend(self._backend), Options(training=self._training))
        own = self._plan
        if backend in ("", own.backend.name):
            return own
        return self.remembered(("plan", backend), lambda: Plan(self.graph, get_backend(backend), own.options))

    def partition(self, settings: Settings) -> Partition:
        backend, is_listed = settings.backend, bool(settings.supported.strip())
        if isinstance(self.result, Partition) and not is_listed and backend in ("", self.result.backend):
            return self.result
        if backend == ACCELERATOR or (is_listed and not backend):
            names = read_operators(settings.supported, self.nodes)[0]
            return self.remembered(names, lambda: partition_by_support(self.graph, self.inputs, names))
        if backend == "onnxruntime":
            from graphlab.debugger.reports.onnxruntime_view import partition_by_onnxruntime

            return self.remembered(backend, lambda: partition_by_onnxruntime(self.graph, self.feeds))
        return self._planned_partition(backend)

    def _planned_partition(self, backend: str = "") -> Partition:
        plan = self.plan(backend)
        return self.remembered(("partition", plan), lambda: partition_by_plan(plan, self.inputs_or_shapes))

    @property
    def resources(self) -> Resources:
        if isinstance(self.result, Resources) and not self.result.unplanned:
            return self.result
        return self.remembered("resources", lambda: Resources(self.plan(), self.inputs_or_shapes))

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.graph)

    @property
    def is_debugging(self) -> bool:
        """Whether there is a debugger yet."""
        return "debugger" in vars(self) or isinstance(self.result, Debugger)

    @cached_property
    def debugger(self) -> Debugger:
        if isinstance(self.result, Debugger):
            return self.result
        heads = self._checked.heads if self._checked else None
        debugger = Debugger(Execution.start(self.plan(), self.feeds, self._stream), heads)
        debugger.made_up = self.lacking
        return debugger

    @cached_property
    def profile(self) -> Profile:
        return self.result if isinstance(self.result, Profile) else profile_plan(self.plan(), self.feeds, repeats=3)


class TwoGraphs(LazySubject):
    """The new graph of a difference, together with what it has lost. Neither graph is run."""

    def __init__(self, difference: Difference) -> None:
        super().__init__(difference.graph, result=difference)
        self.difference, self.loops, self.is_complete = difference, [], True
        self.nodes = list(dict.fromkeys([*self.nodes, *difference.old.walk()]))
        self.things = list(dict.fromkeys([*self.things, *difference.old.leaves]))
        self.types = ChainMap(dict(self.types), dict({} if self.is_large else difference.old.types))

    @cached_property
    def scene(self) -> Scene:
        return Scene(self.graph, former=former_of(self.difference))


def _is_type(item: Any) -> bool:
    return is_shape(item) or isinstance(item, TensorType)


def subject_of(thing: Any, inputs: Any = None, backend: str | None = None, training: bool | None = None) -> LazySubject:
    """The subject for a graph, a report on one, or whatever has a ``graph``."""
    if isinstance(thing, Difference):
        if any(option is not None for option in (inputs, backend, training)):
            raise InputError("the difference of two graphs runs neither, so it takes no inputs, backend or mode")
        return TwoGraphs(thing)
    graph = (
        thing
        if isinstance(thing, Graph)
        else thing.original
        if isinstance(thing, Partition)
        else getattr(thing, "graph", None)
    )
    if not isinstance(graph, Graph):
        raise InputError(f"expected a graph, a symbol, a plan or a report on one, but got {type(thing).__name__}")
    plan = thing.plan if isinstance(thing, Resources) else thing if isinstance(thing, Plan) else None
    inputs = None if inputs is None else copied_inputs(graph, inputs)
    if type(thing) in REPORTS and (checked := getattr(thing, "snapshot", None)):
        inputs = checked.feeds if inputs is None else inputs
        backend, training = backend or checked.backend, checked.training if training is None else training
    elif isinstance(thing, Debugger):
        execution = thing.timeline.execution
        inputs, backend, training = execution.feeds, thing.backend, execution.plan.options.training
    elif inputs is None and isinstance(thing, Partition | Resources):
        examples = types_for(graph, None, required=False) if graph.examples else {}
        inputs = {leaf: type.shape for leaf, type in thing.input_types.items() if examples.get(leaf) != type}
    return LazySubject(
        graph,
        inputs,
        backend=backend,
        training=training,
        plan=plan if backend is None and training is None else None,
        result=thing if type(thing) in REPORTS else None,
        error=thing.error if isinstance(thing, Recording) else None,
    )
