"""Makes a graph of a log: which guards it keeps, what everything is called, and what its outputs are."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from graphlab.dialects.aten import roles
from graphlab.frontend.base.sites import INSTALLED, assigned_names, source_of
from graphlab.frontend.inspection.escapes import IN_LIBRARY
from graphlab.frontend.inspection.flow import span
from graphlab.frontend.pytorch.gradients import strides_as
from graphlab.frontend.pytorch.log import Label, Log, Root, Step, Version
from graphlab.frontend.pytorch.recomputation import originals
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value, ValueKind
from graphlab.ir.process import collector_paused
from graphlab.ir.types import TensorType

_CLEARING = ("zero_", "_foreach_zero_")
_UNNAMED = {"uninitialized": "uninitialized memory", "literal": ""}


@collector_paused
def assemble(log: Log, chosen: Sequence[Version | Step] | None, names: Sequence[str] | None) -> Graph:
    _mark_updates(log)
    graph = _Assembly(log, chosen or ()).graph(chosen, names)
    if log.has_failed:
        graph.annotations[roles.FAILED] = ""
    return graph._freed_when_dropped()


def _mark_updates(log: Log) -> None:
    """Work on finished gradients, such as clipping or an update by hand, belongs with the optimizer's step."""
    derived: set[Version] = set()
    for step in log.steps:
        is_loose = step.place.phase == "forward" and step.place.root is None
        if is_loose and any(x in derived or (x.label and x.label.role == "gradient") for x in step.inputs):
            step.place = step.place._replace(phase="optimizer")
            derived.update(x for x, result in zip(step.outputs, step.call.results, strict=True) if result.returned)


def _kept(log: Log) -> Iterator[int]:
    """The numbers of the steps, but for the guards on values that nothing recorded went on to use."""
    last = max((number for number, step in enumerate(log.steps) if step.outputs), default=0)
    latest: dict[object, int] = {}
    for site, count in log.last_calls.values() if any(step.needed_at for step in log.steps) else ():
        for key in (span(site), IN_LIBRARY)[: 1 + site[0].co_filename.startswith(INSTALLED)]:
            latest[key] = max(latest.get(key, 0), count)
    for number, step in enumerate(log.steps):
        spans = step.needed_at
        if spans is None or (number < last and (not spans or any(latest.get(key, 0) > number for key in spans))):
            yield number


class _Assembly:
    def __init__(self, log: Log, chosen: Sequence[Version | Step]) -> None:
        self.log, self.numbers = log, list(_kept(log))
        self.steps = [*(log.steps[number] for number in self.numbers), *(x for x in chosen if isinstance(x, Step))]
        read = [version for step in self.steps for version in step.inputs] + [
            x for x in chosen if isinstance(x, Version)
        ]
        self.leaves = [version for version in dict.fromkeys([*(log.inputs or ()), *read, *log.kept]) if version.kept]
        labels = [version.label for version in self.leaves]
        roots = {*(step.place.root for step in self.steps), *(label and label.root for label in labels)} - {None}
        weighted = {root for root in roots if root and root.has_parameters}
        self.main = next(iter(weighted or roots)) if len(weighted or roots) == 1 else None
        self.taken: Counter[str] = Counter()
        self.values: dict[Version, Value] = {}
        self.finals, self.originals = self._finals(), originals(self.steps)
        self.links = {first: log.gradients[x] for x, first in self.originals.items() if x in log.gradients}
        self.links |= log.gradients
        self.gradients = {y.owner: (x, at, y.layout) for x in self.finals for at, y in x.state if y.layout}

    def _path(self, root: Root | None, path: str) -> str:
        return path if root is None or root is self.main else f"{root.name}.{path}".rstrip(".")

    def _name(self, version: Version) -> str:
        """A flat buffer is named for the first and the last tensor in it."""
        if not (label := version.label):
            return ""
        last = version.state[-1][1] if label.role else label
        stem = self._stem(label) if last is label else f"{self._stem(label)}..{self._stem(last)}"
        return f"{stem or 'input'}.{label.text}" if label.owner else stem

    def _stem(self, label: Label) -> str:
        """Its own name, or that of the weight that it belongs to."""
        named = label.owner[0].labels.get(label.owner[1]) if label.owner else label
        return self._path(named.root, named.text) if named else ""

    def _unique(self, name: str) -> str:
        self.taken[name] += 1
        return name if self.taken[name] == 1 else self._unique(f"{name}_{self.taken[name] - 1}")

    def _finals(self) -> dict[Version, str]:
        """The last that each parameter, gradient or state was given, and each tensor from outside, by name."""
        found: dict[object, Version] = {}
        outside = {(leaf.history, leaf.start) for leaf in self.leaves if not leaf.history.origin}
        for step in self.steps:
            for version in step.outputs if step.operator.name not in _CLEARING else ():
                label, address = version.label, (version.history, version.start)
                if label and label.role:
                    for at, x in version.state:
                        found[(x.owner, x.text) if x.owner else (version.history, version.start + at)] = version
                elif address in outside:
                    found[address] = version
        return {version: self._name(version) for version in found.values()}

    def _leaf(self, version: Version) -> Value:
        assert version.kept is not None
        label, origin, type = version.label, self.log.kept.get(version, version.history.origin), version.layout.type
        kind: ValueKind = "parameter" if label and label.role else "input"
        if kind == "input" and origin and not (origin == "literal" and label):
            kind = "constant"
        elif self.log.inputs is not None:
            kind = "input" if version in self.log.inputs else "parameter"
        name = self._name(version) or _UNNAMED.get(origin, origin or kind)
        name += ".new" * (version in self.log.kept and name in self.taken)
        constant = None if kind == "input" else version.kept.constant(version.layout)
        return Value(name if kind == "constant" else self._unique(name), type, kind, constant)

    def _owner(self, step: Step) -> str:
        """The parameter that an optimizer's step works on."""
        for version in (*step.outputs, *step.inputs):
            if (label := version.label) and label.role:
                return self._stem(label)
        makers = (self.values[version].producer for version in step.inputs)
        owners = {".".join(x.scope[1:]) for x in makers if x and x.phase == "optimizer"}
        return owners.pop() if len(owners) == 1 else ""

    def _node(self, step: Step, following: Step | None) -> Node:
        place, op = step.place, step.operator.name
        path = self._path(place.root, place.path)
        if place.phase == "optimizer":
            path = f"optimizer.{self._owner(step)}".rstrip(".")
        stem = f"to_{step.outputs[0].layout.dtype}" if op == "_to_copy" and step.outputs else op.strip("_")
        name = "/".join(filter(None, (path, "backward" * (place.phase == "backward"), stem)))
        after = following.place if following else None
        goes_on = after and (after.phase, after.root, after.path) == (place.phase, place.root, place.path)
        if path and place.phase == "forward" and place.is_in_layer and step.outputs and not goes_on:
            name = path
        name = self._unique(name)
        is_assigned = place.phase == "forward" and not (after and after.site == place.site)
        is_own = place.site and not place.site[0].co_filename.startswith(INSTALLED)
        variables = assigned_names(place.site) if is_assigned and is_own else ()
        outputs = []
        for index, version in enumerate(step.outputs):
            variable = variables[index] if index < len(variables) and len(variables) in (1, len(step.outputs)) else ""
            outputs.append(
                Value(self._value_name(version, variable, f"{name}:{index}" if index else name), version.layout.type)
            )
        self.values.update(zip(step.outputs, outputs, strict=True))
        forward = source_of(place.differentiates)
        node = Node(
            step.operator,
            tuple(self.values[version] for version in step.inputs),
            step.attributes,
            name,
            scope=tuple(path.split(".")) if path else (),
            source=source_of(place.site),
            phase=place.phase,
            training=place.training,
            annotations={roles.DIFFERENTIATES: f"{forward}: {forward.text}"} if forward else None,
        )
        return node.producing(outputs or [Value(name, TensorType((), bool))])

    def _value_name(self, version: Version, variable: str, plain: str) -> str:
        """A variable that is assigned again and again names only what it holds in the end."""
        label = version.label
        if version in self.log.losses and not (label or variable or "loss" in self.reserved):
            return self._unique("loss")
        if name := self.finals.get(version):
            return self._unique(f"{name}.new" if name in self.taken else name)
        if label and not label.role and version.replaced_by is None:
            return label.text if label.text == plain else self._unique(label.text)
        if variable and variable not in self.reserved and not self.taken[variable]:
            return self._unique(variable)
        return plain

    def _annotate(self, version: Version, value: Value, nodes: Sequence[Node]) -> None:
        count = version.history.freed_after if version.replaced_by is None else version.replaced_by
        notes = {roles.HELD_UNTIL: "" if count is None else nodes[max(bisect_left(self.numbers, count) - 1, 0)].name}
        if (label := version.label) and label.role:
            notes[roles.ROLE] = label.role
        elif version.history.was_cut:
            notes[roles.ROLE] = "gradient"
        if version.history.is_cut:
            notes[roles.SLICE] = ""
        if version.kept and (origin := self.log.kept.get(version, version.history.origin)):
            notes[roles.ORIGIN] = origin
        if version in self.originals:
            notes[roles.RECOMPUTES] = roles.address_of(self.values[self.originals[version]])
        if link := self._gradient(version):
            notes[roles.GRADIENT] = link
        value.annotations = notes | ({roles.FINAL: ""} if version in self.finals else {})

    def _gradient(self, version: Version) -> str:
        """A parameter's is what the step left in its ``grad``."""
        found = self.links.get(version)
        if version.kept and (final := self.gradients.get((version.history, version.start))):
            found = (*final, version.layout) if final[2].shape == version.layout.shape else None
        if not found or found[0] not in self.values or not (node := self.values[found[0]].producer):
            return ""
        strides = strides_as(version.layout, found[3], found[2])
        return "" if strides is None else json.dumps([node.name, self.values[found[0]].index, found[1], strides])

    def _went_on(self) -> set[tuple[Version, str]]:
        """What was read in each phase, but not only to decide a branch, as a generation's tokens are."""
        found, deciding = set[tuple[Version, str]](), set[Version]()
        for step in reversed(self.steps):
            phase, outputs = step.place.phase, step.outputs
            is_held = any(x.label or x in self.log.taken or x in self.log.losses for x in outputs)
            if is_held or any(x not in deciding or (x, phase) in found for x in outputs):
                found.update((version, phase) for version in step.inputs)
            else:
                deciding.update(step.inputs)
        return found

    def _left_over(self) -> list[Value]:
        """The losses and other results that nothing went on from; then the gradients, and the new parameters."""
        consumed = {(version, step.place.phase) for step in self.steps if step.outputs for version in step.inputs}
        tested = {version for step in self.steps if not step.outputs for version in step.inputs}
        ends, named, went_on = [], [], self._went_on()
        for step in self.steps:
            is_used = any((version, step.place.phase) in consumed for version in step.outputs)
            for version in (x for x in step.outputs if x.label or step.place.phase != "optimizer"):
                label, is_end = version.label, (version, step.place.phase) not in went_on
                if version in self.finals or (label and label.role) or version.replaced_by is not None:
                    continue
                if label and (is_end or not version.layout.shape):
                    named.append(version)
                elif (
                    not is_used
                    and version is step.outputs[0]
                    and not (version in tested and version.layout.dtype == "bool")
                ):
                    ends.append(version)
        losses = [x for x in self.log.losses if x in self.values and all(y.layout.shape for y in named)]
        read = {version for version, _ in consumed}
        named += [x for x in self.log.kept if x.kept and x not in read and x.history.freed_after is None]
        found = [*losses, *named, *(x for x in ends if x.history.freed_after is None or x in self.log.taken)]
        state = [
            version
            for role in ("gradient", "parameter", "")
            for version in self.finals
            if (version.label.role if version.label else "") == role
        ]
        found = sorted(dict.fromkeys(found), key=lambda version: self.values[version].name != "loss")
        return [self.values[version] for version in [*found, *state] or ends]

    def graph(self, chosen: Sequence[Version | Step] | None, names: Sequence[str] | None) -> Graph:
        self.values = {version: self._leaf(version) for version in self.leaves}
        leaves = dict(self.values)
        self.reserved = {x.label.text for step in self.steps for x in step.outputs if x.label and not x.label.role}
        nodes = list(map(self._node, self.steps, [*self.steps[1:], None]))
        for version, value in self.values.items() if nodes else ():
            self._annotate(version, value, nodes)
        picked = [self.values[x.outputs[0] if isinstance(x, Step) else x] for x in chosen or ()]
        failed = [node.outputs[0] for node, step in zip(nodes, self.steps, strict=True) if step is self.log.failure]
        refusals = {node for node, step in zip(nodes, self.steps, strict=True) if step.is_refusal}
        return Graph(
            sorted(nodes, key=lambda node: node not in refusals),  # What ran before one may be wrong too.
            [leaf for leaf in leaves.values() if leaf.kind != "constant"],
            self._left_over() + failed if chosen is None else picked,
            output_names=names,
            examples={leaf: x.kept() for x, leaf in leaves.items() if leaf.kind == "input" and x.kept},
            notes=list(self.log.notes),
        )
