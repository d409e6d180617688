"""The state of a workbench, apart from any browser: the view, the selection, and which groups are open."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from graphlab.debugger.nan.search import Finding
from graphlab.debugger.replay.timeline import Position
from graphlab.debugger.stepping.addressing import as_iteration
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.views import catalogue, inspector
from graphlab.views.items import Item
from graphlab.views.overlay import Marks
from graphlab.views.partitions import explanation
from graphlab.views.picture import Box, draw
from graphlab.views.scene import Scene, revealing, shown_in, turned
from graphlab.views.standalone import standalone
from graphlab.views.view import Settings, View
from graphlab.widgets.subject import LazySubject


class Bench:
    """``item`` is the selected box, and ``focus`` the one to bring into sight each time that ``looks`` grows."""

    def __init__(self, subject: LazySubject, settings: Settings) -> None:
        self.subject, self.settings = subject, settings
        self.view: View
        self.item: Item | None = None
        self.focus: Item | None = None
        self.looks = 0
        self.query = ""
        self.has_run = False
        """Whether values come at once, now that the inspector has asked for some."""
        self._followed: tuple[Position | None, ...] = ()
        self._viewed = settings
        self._work_out_view()
        self.scene = catalogue.scene_of(subject, self.view)
        self.opened = self.scene.first_sight()
        self._enter_view()
        if isinstance(subject.result, Finding) and settings.view in ("nan", "debug") and not settings.selected:
            self._select_finding(subject.result)

    def _select_finding(self, finding: Finding) -> None:
        """Its node and iteration, and the very value or gradient that it names."""
        if finding.node and finding.element:
            tensors, value = inspector.tensors_of(finding.node), finding.element.value
            tensor = tensors.index(value) if value in tensors else 0
            is_gradient = finding.element.is_gradient and self.subject.has_gradients
            self.select(finding.node, finding.iteration, tensor=tensor, gradient=is_gradient)

    def lengthen(self, table: str) -> None:
        self.settings = replace(self.settings, more=(*self.settings.more, table))
        self.update()

    def configure(self, **changes: Any) -> None:
        before, settings = self.settings, self.settings.changed(**changes)
        catalogue.require_view(settings.view)
        self.settings = settings
        self.update()
        if settings.view != before.view:
            self._enter_view()
        elif "step" in changes:
            self._show(self.view.focus)
        elif "iteration" in changes and self.view.window:
            self._show(settings.selected or self.view.focus)

    def update(self) -> None:
        """Work the view out afresh. If it groups the graph anew, the same scopes stay open."""
        self._work_out_view()
        scene = catalogue.scene_of(self.subject, self.view)
        if scene is not self.scene:
            self.scene, self.opened = scene, _carried_over(self.scene, self.opened, scene)
            self._show(self.settings.selected or self.view.focus)

    def _work_out_view(self) -> None:
        """If that is interrupted or refused, the settings go back to those of the view that stays."""
        try:
            self.view = catalogue.view_of(self.subject, self.settings)
        except (KeyboardInterrupt, GraphlabError):
            self.settings = self._viewed
            raise
        self.settings = replace(self.settings, **self.view.kept)
        if within := self.view.iteration:
            self.settings = replace(self.settings, iteration=within + self.settings.iteration[len(within) :])
        self._viewed = self.settings

    def complete(self) -> None:
        """Add what the first picture did not wait for."""
        self.subject.complete()
        self.update()
        if self.subject.faults and self.subject.is_large:
            self._enter_view()

    def _enter_view(self) -> None:
        """A fault is selected at once, and whatever else a view is about is only brought into sight."""
        focus, selected = self.view.focus, self.settings.selected
        if self.settings.view == "debug" and self.subject.is_debugging:
            self._enter_debugger()
        elif focus and not selected and self.view.overlay.tones.get(focus) == "error":
            self.select(
                focus, tensor=len(focus.outputs) if isinstance(focus, Node) and focus in self.subject.faults else 0
            )
        else:
            self._show(selected if selected and self.settings.view not in ("unroll", "split") else focus)

    def _enter_debugger(self) -> None:
        """One that has not moved yet goes to the finding, if there is one. The selection stays."""
        debugger, finding, chosen = self.subject.debugger, self.subject.result, self.settings
        is_fresh = debugger.position is not None and debugger.position.is_start
        if is_fresh and isinstance(finding, Finding) and isinstance(finding.node, Node):
            with suppress(GraphlabError):  # A recorded backward pass is one step.
                debugger.seek(finding.node, finding.iteration, finding.phase or "forward")
        self.settings, self._followed = chosen, (debugger.position,) if chosen.selected else ()
        self.catch_up()
        self._show(self.settings.selected)

    def select(self, thing: Node | Value | None, iteration: Any = None, **changes: Any) -> None:
        """Select a node, an input or a parameter, and open the groups around it."""
        self._choose(thing, None if iteration is None else as_iteration(iteration), **changes)
        self._show(thing)

    def pick(self, item: Item | None, look: bool = False, tensor: int = 0) -> None:
        """Select a box."""
        scene, thing = self.scene, (item.node or item.value) if item else None
        iteration = None
        if item and thing and item.iteration is not None and self.view.window:
            outer = self.subject.iteration_of(self.view.window.loop, self.settings.iteration)
            iteration = (*outer, item.iteration, *self.settings.iteration[len(outer) + 1 :])
        if isinstance(thing, Value) and thing.producer:
            self._choose(thing.producer, iteration, tensor=thing.index)
        else:
            self._choose(thing, iteration, tensor=tensor)
        if scene is self.scene:
            self.item = item
            if item and look:
                self._look_at(item)

    def catch_up(self) -> None:
        """Agree with the debugger. If it has moved, select the node that it is at, or what that is about to read."""
        debugger = self.subject.debugger
        position, has_moved = debugger.position, self._followed != (debugger.position,)
        self._followed = (position,)
        if has_moved and position and self.settings.view == "debug":
            tensor = len(position.node.outputs) if debugger.error or position.is_start else 0
            self.select(position.node, position.iteration, tensor=tensor, gradient=position.is_gradient)
        else:
            self.update()

    def _choose(self, thing: Node | Value | None, iteration: tuple[int, ...] | None, **changes: Any) -> None:
        changes = {"tensor": 0, "index": None} | changes
        self.settings = replace(
            self.settings, selected=thing, iteration=iteration or self.settings.iteration, **changes
        )
        self.update()

    def _show(self, thing: Node | Value | None) -> None:
        self.item = self._box_of(self.settings.selected)
        if item := self._box_of(thing):
            self._look_at(item)

    def _box_of(self, thing: Node | Value | None) -> Item | None:
        """The box that stands for ``thing``: its copy in the chosen iteration, or the closed step that holds it."""
        items, window = self.scene.showing(thing) if thing else [], self.view.window
        depth = len(self.subject.nesting.loops(window.loop)) if window else 0
        chosen = self.settings.iteration[depth : depth + 1]
        item = next((item for item in items if item.iteration in chosen), next(iter(items), None))
        if item and item.parent and item.parent.kind == "fused" and item.parent not in self.opened:
            return item.parent
        return item

    def _look_at(self, item: Item) -> None:
        self.opened = revealing([item], self.opened)
        self.focus, self.looks = item, self.looks + 1

    def toggle(self, group: Item) -> None:
        if group.children and group.parent:
            self.opened = self.opened ^ {group}

    def turn(self, repeat: Item, step: int) -> None:
        """Show another member of a repeat. The selection goes to its counterpart there."""
        self.opened, counterparts = turned(repeat, step, self.opened)
        if self.item in counterparts:
            self.pick(counterparts[self.item], tensor=self.settings.tensor)

    def _search(self, query: str) -> list[Item]:
        return list(filter(self.view.is_current, self.scene.search(query)))

    def find(self, query: str) -> list[Item]:
        """Search, and go to the first hit or, if that is selected already, to the next."""
        hits = self._search(query)
        if hits:
            self.pick(hits[(hits.index(self.item) + 1) % len(hits)] if self.item in hits else hits[0], look=True)
        return hits

    def draw(self) -> Box:
        marks = Marks(self.scene, self.view.overlay, self.opened)
        return draw(self.scene.root, self.opened, marks, self.subject.types)

    def picture(self, is_windowed: bool = False, box: Box | None = None) -> str:
        """The view as it stands, as a file. A window keeps to what was last selected or looked at."""
        box = box or self.draw()
        spots = (box.spots[item.id] for item in (self.item, self.focus) if item and item.id in box.spots)
        around = next(spots, (box.width / 2, 0.0)) if is_windowed else None
        return standalone(box, self.view.caption, self.view.overlay.legend, self.item.id if self.item else None, around)

    def regions(self, depth: inspector.Depth) -> dict[str, str]:
        subject, settings = self.subject, self.settings
        names = list(dict.fromkeys([*catalogue.views_for(subject), settings.view]))
        hits = self._search(self.query) if self.query.strip() else None
        details = ""
        if settings.selected:
            depth = "offered" if subject.is_large and not subject.is_debugging else depth
            details = inspector.inspect(subject, settings, depth, self._why())
            self.has_run |= depth == "everything"
        elif self.item:
            details = inspector.inspect_group(subject, settings, self.item)
        return {**self.view.regions, **catalogue.toolbar(subject, settings, names, hits), "inspector": details}

    def _why(self) -> str:
        if self.settings.view != "partition" or not isinstance(self.settings.selected, Node):
            return ""
        try:
            return explanation(self.subject.partition(self.settings), self.settings.selected)
        except GraphlabError:
            return ""


def _carried_over(old: Scene, opened: set[Item], new: Scene) -> set[Item]:
    visible = [shown_in(item, opened) for item in old.in_sight(opened) if item in opened]
    scopes = {(item.scope, item.node) for item in visible if item.kind in ("scope", "control")}
    groups = [item for item in new.items if item.kind in ("scope", "control") and (item.scope, item.node) in scopes]
    unrolled = [item for item in new.items if item.kind == "body" and item.iteration is not None and item.size <= 12]
    return revealing(
        [group.children[0] for group in [*groups, *unrolled] if group.children],
        new.first_sight() if not groups else set(),
    )
