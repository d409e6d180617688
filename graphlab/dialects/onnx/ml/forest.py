"""The trees that a node's attributes describe, as arrays: what the operators run, and what the inspector follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import one_of
from graphlab.ir.errors import OperatorError
from graphlab.ir.records import Record
from graphlab.ir.types import Array

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_EQUAL, _UNEQUAL, _MEMBER, _LEAF = range(4, 8)
SIGNS = ("≤", "<", "≥", ">", "=", "≠")
_HOLDS = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 1, 1]], bool)
"""For each mode, whether its test holds of a feature that is below the threshold, equal to it, above it, or NaN."""


class Forest(Record):
    """The vertices of all the trees, numbered together. Both ways from a leaf lead back to it.

    A vertex has its ``ids`` from the file. A leaf gives ``weights[i]`` to ``targets[i]`` where it is ``leaves[i]``.
    """

    roots: Array
    ids: Array
    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array
    yes: Array
    no: Array
    leaves: Array
    targets: Array
    weights: Array

    @cached_property
    def outcomes(self) -> Array:
        """For each vertex, whether its test holds in each of the four cases of ``_HOLDS``."""
        holds = _HOLDS[np.minimum(self.modes, _UNEQUAL)]
        holds = np.where(np.isnan(self.thresholds)[:, None], holds[:, 3:], holds)
        holds[:, 3] |= self.missing_is_true
        return holds

    @cached_property
    def depth(self) -> int:
        level = self.roots
        for depth in range(len(self.modes) + 1):
            level = level[self.modes[level] != _LEAF]
            if not len(level):
                return depth
            level = np.unique([self.yes[level], self.no[level]])
        raise OperatorError("one of its trees has a cycle")

    def paths(self, sample: Array) -> tuple[Array, Array]:
        """The vertex that a sample is at, by level and tree, and whether the test there holds."""
        vertices, holds = [self.roots], []
        for _ in range(self.depth + 1):
            at = vertices[-1]
            value, threshold = sample[self.features[at]], self.thresholds[at]
            holds.append(
                self.outcomes[at, np.where(np.isnan(value), 3, 1 * (value >= threshold) + (value > threshold))]
            )
            vertices.append(np.where(holds[-1], self.yes[at], self.no[at]))
        return np.array(vertices[:-1]), np.array(holds)


def compared_in(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """The type that features of ``dtype`` are compared and scored in."""
    return np.float64 if dtype == np.float64 else np.float32


def numbers(attrs: Mapping[str, Any], name: str) -> Array:
    """An attribute of float32 numbers, or its twin that holds a tensor."""
    twin = attrs.get(f"{name}_as_tensor")
    return np.asarray(attrs.get(name, ()), np.float32) if twin is None else twin.ravel()


def _columns(attrs: Mapping[str, Any], length: int, prefix: str, *names: str) -> list[Array]:
    columns = [np.asarray(attrs.get(prefix + name, ()), np.int64) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.shape != (length,):
            raise OperatorError(f"{prefix}{name} has {column.size} entries, but needs {length}")
        if column.min(initial=0) < 0 and "nodeids" not in name:
            raise OperatorError(f"{prefix}{name} has a negative entry")
    return columns


def _missing_is_true(attrs: Mapping[str, Any], count: int) -> Array:
    given = np.asarray(attrs.get("nodes_missing_value_tracks_true", ()), bool)[:count]
    return np.pad(given, (0, count - len(given)))


def forest_of(attrs: Mapping[str, Any]) -> Forest:
    return _by_position(attrs) if "tree_roots" in attrs else _by_id(attrs)


def _by_id(attrs: Mapping[str, Any]) -> Forest:
    """The first operators name a vertex by its tree and its id in that tree, and list each tree's root first."""
    thresholds, names = numbers(attrs, "nodes_values"), attrs.get("nodes_modes", ())
    known = {name: number for number, name in enumerate(_MODES) if number != _MEMBER}
    codes = {name: one_of("a node's mode", name, known) for name in set(names)}
    if not 0 < len(names) == len(thresholds):
        raise OperatorError(f"it has {len(names)} nodes_modes and {len(thresholds)} nodes_values")
    modes = np.fromiter(map(codes.__getitem__, names), np.int64)
    trees, ids, yes, no = _columns(attrs, len(modes), "nodes_", "treeids", "nodeids", "truenodeids", "falsenodeids")
    keys, is_leaf = (trees << 32) + ids, modes == _LEAF
    order = np.argsort(keys, kind="stable")

    def vertices(in_trees: Array, wanted: Array) -> Array:
        found = order[np.searchsorted(keys[order], (in_trees << 32) + wanted).clip(max=len(keys) - 1)]
        for lost in np.flatnonzero((trees[found] != in_trees) | (ids[found] != wanted))[:1]:
            raise OperatorError(f"its tree {in_trees[lost]} has no node {wanted[lost]}")
        return found

    prefix = "class_" if "class_ids" in attrs else "target_"
    weights = numbers(attrs, f"{prefix}weights")
    leaf_trees, leaf_ids, targets = _columns(attrs, len(weights), prefix, "treeids", "nodeids", "ids")
    (features,) = _columns({"features": np.where(is_leaf, 0, attrs["nodes_featureids"])}, len(modes), "", "features")
    return Forest(
        np.sort(np.unique(trees, return_index=True)[1]),
        ids,
        features,
        modes,
        thresholds,
        _missing_is_true(attrs, len(modes)),
        vertices(trees, np.where(is_leaf, ids, yes)),
        vertices(trees, np.where(is_leaf, ids, no)),
        vertices(leaf_trees, leaf_ids),
        targets,
        weights,
    )


def _by_position(attrs: Mapping[str, Any]) -> Forest:
    """``TreeEnsemble`` lists its leaves apart. A test of membership becomes a chain of tests of equality."""
    splits, weights, roots = attrs["nodes_splits"], attrs["leaf_weights"], np.array(attrs["tree_roots"], np.int64)
    names = "featureids", "modes", "truenodeids", "falsenodeids", "trueleafs", "falseleafs"
    features, modes, *ways = _columns(attrs, len(splits), "nodes_", *names)
    (targets,) = _columns(attrs, len(weights), "leaf_", "targetids")
    for numbered, is_leaf in (ways[0], ways[2]), (ways[1], ways[3]), (roots, 0):
        if ((numbered < 0) | (numbered >= np.where(is_leaf, len(weights), len(splits)))).any():
            raise OperatorError("one of its trees leads to a node that it does not have")
    if modes.max(initial=0) > _MEMBER:
        raise OperatorError(f"a node's mode cannot be {modes.max()}")
    sets = _sets(attrs.get("membership_values", np.zeros(0)), int((modes == _MEMBER).sum()))
    lengths = np.ones(len(splits), np.int64)
    lengths[modes == _MEMBER] = list(map(len, sets))
    ids, ends = np.repeat(np.arange(len(splits)), lengths), np.cumsum(lengths)
    starts, leaves = ends - lengths, len(ids) + np.arange(len(weights))
    yes, no = (np.concatenate([starts, leaves])[ways[i] + len(splits) * (ways[i + 2] > 0)][ids] for i in (0, 1))
    following, thresholds = np.arange(1, len(ids) + 1), splits[ids]
    thresholds[modes[ids] == _MEMBER] = np.concatenate([[], *sets])
    spare = (0, len(weights))
    return Forest(
        starts[roots],
        np.concatenate([ids, np.arange(len(weights))]),
        np.pad(features[ids], spare),
        np.pad(np.where(modes == _MEMBER, _EQUAL, modes)[ids], spare, constant_values=_LEAF),
        np.pad(thresholds, spare),
        np.pad(_missing_is_true(attrs, len(splits))[ids], spare),
        np.concatenate([yes, leaves]),
        np.concatenate([np.where(following < ends[ids], following, no), leaves]),
        leaves,
        targets,
        weights,
    )


def _sets(members: Array, count: int) -> Sequence[Array]:
    """A NaN ends each set. An empty one is a NaN alone, which nothing equals."""
    parts = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    sets = [part[:-1] if len(part) > 1 and np.isnan(part[-1]) else part for part in parts if len(part)]
    if len(sets) < count:
        raise OperatorError(f"it has {count} tests of membership, but {len(sets)} sets")
    return sets[:count]
