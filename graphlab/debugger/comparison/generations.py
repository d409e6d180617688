"""Compares two generations: first their tokens and logits on the same text, then their nodes where those part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from graphlab.debugger.comparison.choices import Choices, first_divergence
from graphlab.debugger.comparison.difference import overall_error
from graphlab.debugger.comparison.engines import outputs_of_engine
from graphlab.debugger.comparison.metrics import Metric, on_logits
from graphlab.debugger.comparison.probing import Probe
from graphlab.debugger.comparison.result import Comparison, NodeError, OutputError
from graphlab.debugger.replay.tokens import Steps
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.node import Node
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array


def compare_generations(
    ours: Steps, theirs: Steps | Any, tolerance: float | None, metric: Metric, match: Mapping[str, str]
) -> Comparison:
    """``theirs`` may be an engine, which is given the loop as an ONNX file, and then single steps."""
    with _stages() as announce:
        whole = ours.plan.compute(ours.feeds)
        announce("Running the other side")
        other = _their_outputs(ours, theirs, whole[0])
        length = min(whole[0].shape[1], other[0].shape[1])
        expected, found = ([array[:, :length] for array in outputs] for outputs in (whole, other))
        if expected[1].shape != found[1].shape:
            raise InputError(f"the two sides' logits have different shapes: {whole[1].shape} and {other[1].shape}")
        divergence = first_divergence(expected, found)
        errors = [overall_error(expected[1][:, number], found[1][:, number]) for number in range(length)]
        probe = Probe(ours, theirs, whole[0], tolerance, metric, match, announce)
        steps = probe.where_they_part(errors, divergence.iteration if divergence else None)

    first = next(iter(steps.values()))
    limit, makers = first.output_tolerance, [value.producer for value in ours.plan.outputs]
    is_as_long = whole[0].shape == other[0].shape
    parting = divergence.iteration if divergence else None if is_as_long else length
    share = max(float(np.mean(expected[0] != found[0])), 0 if is_as_long else 1 / (length + 1))
    drifting = next((number for number, error in enumerate(errors) if error > limit), None)
    ends = f"Only {'this' if whole[0].shape[1] == length else 'the other'} side ends after {counted(length, 'token')}."
    rows, unmatched = _merged(steps), [_original(x) for step in steps.values() for x in step.unmatched]
    rewired = list(dict.fromkeys(_original(node) for step in steps.values() for node in step.rewired))
    if parting is None and drifting is None and probe.their_step is not probe.step:
        # Two ways to the same logits differ on the way, and a namesake there may be another node altogether.
        strangers = [
            row for row in rows if row.own_error > first.tolerance and (row.harm == math.inf or row.node in rewired)
        ]
        rows, unmatched = [row for row in rows if row not in strangers], [*unmatched, *(row.node for row in strangers)]
    # What reads a cache of another length is set against a tensor that has only its name in common.
    readers = {(x, row.iteration) for row in probe.forgetful for value in row.node.outputs for x in value.consumers}
    rows = [row for row in rows if not (row.node in rewired and (row.node, row.iteration) in readers)]
    rows = list(({row.node: row for row in rows} | {row.node: row for row in probe.forgetful}).values())
    causes = [str(divergence)] * bool(divergence) + [ends] * (not is_as_long) + probe.remarks
    return replace(
        first,
        graph=ours.generation.graph,
        rows=rows,
        outputs=[
            OutputError("tokens", makers[0], share, parting is None, parting),
            OutputError("logits", makers[1], max(errors), drifting is None, drifting),
        ],
        unmatched=list(dict.fromkeys(unmatched)),
        rewired=rewired,
        notes=(*_notes(list(steps), length, parting if divergence else None, ours), *first.notes),
        error=on_logits(metric)(expected, found),
        magnifiers=tuple(
            replace(magnifier, node=_original(magnifier.node), iteration=(number, *magnifier.iteration))
            for number, step in steps.items()
            for magnifier in step.magnifiers
            if drifting is not None
        ),
        cause=" ".join(causes),
        backend=None,
        exhibits={
            (value.origins[0].value, (number, *inner)): exhibit
            for number, step in steps.items()
            for (value, inner), exhibit in step.exhibits.items()
        },
        divergence=divergence,
        choices=(Choices.of(*expected), Choices.of(*found)),
    )


@contextmanager
def _stages() -> Iterator[Callable[[str], None]]:
    """A line that says what is being done, once that has taken a moment."""
    from tqdm.auto import tqdm

    def announce(stage: str) -> None:
        line.set_description_str(stage, refresh=False)
        line.update()

    with tqdm(bar_format="{desc} [{elapsed}]", leave=False, delay=2, mininterval=0, miniters=1) as line:
        yield announce


def _their_outputs(ours: Steps, theirs: Steps | Any, text: Array) -> list[Array]:
    try:
        if isinstance(theirs, Steps):
            return theirs.outputs_on(text)
        forced, feeds = ours.forced(text)
        return outputs_of_engine(theirs, forced.graph, feeds)
    except GraphlabError as error:
        error.message = f"on the side of against=, {error.message}"
        raise


def _original(node: Any) -> Any:
    return node.origin[0] if isinstance(node, Node) else node


def _merged(steps: Mapping[int, Comparison]) -> list[NodeError]:
    """A culprit is reported at the first token where it is one, with the most harm that it does at any."""
    rows: dict[Node, NodeError] = {}
    for number, step in sorted(steps.items()):
        for row in step.rows:
            covers, mended_at = (tuple(map(_original, nodes)) for nodes in (row.covers, row.mended_at))
            node = _original(row.node)
            new = replace(row, node=node, iteration=(number, *row.iteration), covers=covers, mended_at=mended_at)
            old = rows.get(node, new)
            kept = old if old.own_error > step.tolerance or old.own_error >= new.own_error else new
            harm = max((x.harm for x in (old, new) if x.harm is not None), default=None)
            rows[node] = replace(kept, total_error=max(old.total_error, new.total_error), harm=harm)
    return list(rows.values())


def _notes(numbers: list[int], length: int, parting: int | None, ours: Steps) -> Iterator[str]:
    *others, last = sorted(numbers)
    places = f"tokens {', '.join(map(str, others))} and {last}" if others else f"token {last}"
    backend = ours.plan.backend.name
    yield f"That was at {places}."
    yield f"The logits were compared at {counted(length, 'token')}, with this side's from the {backend} backend."
    if parting is not None and parting < length - 1:
        yield f"Beyond token {parting} the other side was fed this side's text."
