"""Pairs what a checkpoint computes again in the backward pass with what it computed in the forward pass."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graphlab.frontend.pytorch.log import Step, Version


def originals(steps: Sequence[Step]) -> dict[Version, Version]:
    """For each result of such a call, that of the same call on the same operands, from the same random state."""
    found: dict[Version, Version] = {}
    first: dict[Hashable, Step] = {}

    def operand(version: Version) -> Hashable:
        is_made_anew = version.kept and version.history.origin
        return (version.history.origin, version.layout) if is_made_anew else found.get(version, version)

    for step in steps if any(step.place.is_recomputing for step in steps) else ():
        call, place = step.call, step.place
        draws = call.random and call.random[1].tobytes()
        key = step.operator, repr((call.overload, call.operands, step.attrs)), draws, *map(operand, step.inputs)
        if place.phase == "forward":
            first[key] = step
        elif place.is_recomputing and key in first:
            found.update(zip(step.outputs, first[key].outputs, strict=False))
    return found
