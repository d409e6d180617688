"""Reads the values inside a loop or branch that a run drives, from the very plans that it calls for the bodies."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress

from graphlab.debugger.replay.nesting import Address, Iteration, Nesting
from graphlab.debugger.replay.player import Player
from graphlab.debugger.replay.store import Held, Memory
from graphlab.debugger.replay.unfused import Unfused
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Origin, Value
from graphlab.ir.types import Array, TensorType
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.driven import Driven
from graphlab.runtime.plan import Feeds, Plan


class DrivenBodies:
    """An iteration's results come from a plain call, which is quick at a new size. Its inside needs a player."""

    def __init__(self, nesting: Nesting, memory: Memory) -> None:
        self._nesting, self._memory, self._key = nesting, memory, object()
        self.unfused: Unfused | None = None
        """While there is one, it gives the values that are not results, and no player is needed."""
        self._latest: RecentCache[dict[Value, Held]] = RecentCache(3)
        """The results of the last iterations, whatever the budget, since each is needed for all of the next."""
        self._players: RecentCache[Player] = RecentCache(1)
        self._nestings: dict[Graph, Nesting] = {}

    def derive(self, driven: Driven, value: Value, iteration: Iteration) -> Generator[Address, Held, Held | None]:
        """Yields the addresses of the body's inputs. It gives nothing if no step stores the value, or one fails."""
        level = self._nesting.levels(value)[0]
        plan, own = driven.plans[level.number], iteration[: level.repeats]
        latest = self._latest.peek((plan, own)) or {}
        if held := latest.get(value) or self._memory.tensors.get((self._key, value, iteration)):
            return held
        is_result, checkpoints, series = value in plan.outputs, self._memory.checkpoints, (self._key, plan)
        if is_result and own and (saved := checkpoints.saved(series, own[0])):
            return Held(saved[plan.outputs.index(value)])
        if self.unfused and not is_result and (held := (yield from self.unfused.derive(value, iteration))):
            return held
        player = None if is_result else self._players.peek((plan, own))
        given: dict[Value, Array] = {}
        for leaf in () if player else plan.graph.leaves:
            if leaf not in plan.constants and (array := (yield leaf, own).array) is not None:
                given[leaf] = array
        feeds, stream = driven.call(level.number, sum(own), given)
        with suppress(GraphlabError):
            if is_result:
                results = dict(zip(plan.outputs, map(Held, plan.compute(feeds, stream)), strict=True))
                for output, result in self._latest.get((plan, own), lambda: results).items():
                    self._memory.tensors.put((self._key, output, own), result)
                if own and checkpoints.wants(series, own[0]):
                    checkpoints.save(series, own[0], [results[output].array for output in plan.outputs])
                return results[value]
            player = player or self._players.get((plan, own), lambda: self._player(plan, feeds, stream))
            return player.read(Origin(value), iteration[len(own) :])
        return None

    def planned_type(self, driven: Driven, value: Value, iteration: Iteration) -> TensorType | None:
        """Of a value in the iteration whose inside was read last, without computing it."""
        level = self._nesting.levels(value)[0]
        player = self._players.peek((driven.plans[level.number], iteration[: level.repeats]))
        with suppress(GraphlabError):
            return player.type(value) if player and not player.interprets(value) else None
        return None

    def _player(self, plan: Plan, feeds: Feeds, stream: tuple[int, int]) -> Player:
        if plan.graph not in self._nestings:
            self._nestings[plan.graph] = Nesting(plan.graph)
        with plan.backend.running(plan.threads):
            run = plan.start(feeds, stream)
            run.begin()
        return Player(run, self._nestings[plan.graph], self._memory)
