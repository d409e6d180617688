"""Where no node is wrong and yet the outputs differ, finds the node that made a small error large."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from functools import cache

from graphlab.debugger.comparison.attribution import Attribution
from graphlab.debugger.comparison.difference import overall_error
from graphlab.debugger.comparison.harm import Change, outputs_under
from graphlab.debugger.comparison.hidden import STRIKING_GAIN, Magnifier
from graphlab.debugger.comparison.metrics import relative
from graphlab.debugger.replay.nesting import Address

_TRIED = 8
_STEEP = 30
_ENOUGH = 0.2
"""The share of the outputs' error that a node's error must cause by itself."""


def find_magnifiers(attribution: Attribution, error: float) -> tuple[Magnifier, ...]:
    """The steepest of those whose error reaches the outputs, which are off by ``error``. A loop is a last resort.

    They are tried on NumPy, since another backend would round otherwise and so blur the trial.
    """
    reference = attribution.reference

    def steepness(item: tuple[Magnifier, Address]) -> tuple[bool, float]:
        return not item[0].node.bodies, item[0].gain

    found = dict(_striking(attribution))
    steepest = [
        *heapq.nlargest(_TRIED, found.items(), key=steepness),
        *heapq.nlargest(2, (item for item in found.items() if item[0].node.bodies), key=steepness),
    ]
    trials = {item: [Change(*at, reference.tensors[at], attribution.activation(at))] for item, at in steepest}
    harms = {
        magnifier: math.inf if outputs is None else relative(plain, outputs)
        for magnifier, plain, outputs in outputs_under(reference, reference.plan.backend, trials)
    }
    harmful = [magnifier for magnifier in trials if harms[magnifier] >= _ENOUGH * min(error, 1)]
    others = [x for x in harmful[1:] if x.gain >= _STEEP and not x.node.bodies and x.node is not harmful[0].node]
    return (*harmful[:1], *list({magnifier.node: magnifier for magnifier in others}.values())[:2])


def _striking(attribution: Attribution) -> Iterator[tuple[Magnifier, Address]]:
    reference = attribution.reference
    largest = max(attribution.own_errors.values(), default=0.0)

    @cache
    def error(address: Address) -> float:
        ours, theirs = reference.array(address), attribution.activation(address)
        return 0.0 if ours is None or theirs is None else overall_error(ours, theirs)

    for node, iteration in reference.calls:
        incoming = max((error((value, iteration)) for value in node.inputs), default=0.0)
        for address in ((value, iteration) for value in node.outputs):
            own = largest if node.bodies else attribution.own_errors.get(address, 0.0)
            magnifier = Magnifier(node, iteration, max(incoming, own), error(address))
            if magnifier.gain >= STRIKING_GAIN and incoming < math.inf:
                yield attribution.hidden_magnifiers.get(address, magnifier), address
