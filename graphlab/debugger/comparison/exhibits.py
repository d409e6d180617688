"""What a comparison keeps of both sides' tensors, so that they can be shown beside each other later."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphlab.debugger.comparison import spill
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.nesting import Address
from graphlab.debugger.replay.snapshot import keeps_arrays
from graphlab.ir.types import Array, in_real_parts, is_numeric

if TYPE_CHECKING:
    from graphlab.debugger.comparison.result import NodeError

_SHARE = 8
"""A result keeps this fraction of what the comparison itself may hold in memory."""
_OVERHEAD = 512


@dataclass(frozen=True, eq=False)
class Exhibit:
    """One tensor on both sides. Unless it ``is_whole``, each side has only its least and its greatest element."""

    ours: Array
    theirs: Array
    is_whole: bool = True
    remarks: tuple[str, ...] = ()
    """How the other side's tensor was come by."""


def exhibits(reference: Reference, side: Side, rows: Sequence[NodeError]) -> dict[Address, Exhibit]:
    """The results of the rows that do most harm come first, and the other iterations of loops last."""
    if not keeps_arrays():
        return {}
    ranked = sorted(rows, key=lambda row: (-(row.harm or 0), -row.own_error))
    worst = dict.fromkeys((value, row.iteration) for row in ranked for value in row.node.outputs)
    mended_at = {reader for row in rows for reader in row.mended_at}
    rounded = {at: (reader, found.array) for (reader, at), found in side.roundings.items() if reader in mended_at}
    kept, room = {}, spill.IN_MEMORY // _SHARE
    for address in worst | dict.fromkeys(side.tensors):
        ours, theirs, remarks = reference.array(address), side.tensors.get(address), []
        if address in rounded:
            reader, theirs = rounded[address]
            remarks.append(f"The other side is shown as {reader.title} reads it, after rounding.")
        elif address[0] in side.recomputed:
            remarks.append("The other side fused this tensor away, so NumPy recomputed it from that side's inputs.")
        if ours is None or theirs is None or address[0].constant:
            continue
        if ours.shape == theirs.shape and (region := side.regions.get(address)):
            ours, theirs = ours[region], theirs[region]
            remarks.append("This is the part of the tensor that the other side has.")
        if (size := ours.nbytes + theirs.nbytes + _OVERHEAD) <= room:
            room -= size
            is_own = address in reference.tensors and ours.base is None  # A view would hold all that it is part of.
            kept[address] = Exhibit(ours if is_own else np.array(ours), np.array(theirs), True, tuple(remarks))
        elif address in worst and all(array.size and is_numeric(array.dtype) for array in (ours, theirs)):
            kept[address] = Exhibit(_extremes(ours), _extremes(theirs), False, tuple(remarks))
    return kept


def _extremes(array: Array) -> Array:
    array = in_real_parts(array)
    return np.array([array.min(), array.max()], np.float64)
