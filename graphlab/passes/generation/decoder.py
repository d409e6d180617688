"""Works out what each input of a one-step decoder is for, and which output has its logits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.phrases import some
from graphlab.ir.types import Dimension, DType, is_float
from graphlab.passes.generation.pairing import Pair, pairs_of

Role: TypeAlias = Literal["tokens", "mask", "positions", "places", "past", "total", "last", "flag"]
"""``positions`` leave out each row's padding, and ``places`` count it. ``past`` and ``total`` are lengths, ``last`` is
each row's latest position, and the ``flag`` says whether there is a cache yet."""
_NAMES: Mapping[Role, str] = {
    "flag": r"use_cache|use_past|has_past",
    "last": r"seqlens_k",
    "total": r"total_seq(uence)?_len",
    "past": r"(past|cache)\w*_len|^(start_pos|offset)$",
    "mask": r"mask",
    "positions": r"position|(^|_)pos(_|$)",
    "tokens": r"input_ids|^(input_|new_)?(ids|idx|tokens?|token_ids?)$",
}
_ELSEWHERE = re.compile(r"encoder|cross|source|src|memory|image|pixel|audio")
_CACHE = re.compile(r"past|cache|(^|[._])kv([._\d]|$)")


class Decoder:
    """``roles`` has the inputs that the loop makes, and ``caches`` those that it carries. The rest stay inputs."""

    def __init__(self, graph: Graph, cache: Mapping[str, str | None]) -> None:
        self.graph = graph
        self._free = [leaf for leaf in graph.input_values if leaf.name not in cache and leaf.kind != "parameter"]
        self.roles: dict[Value, Role] = {leaf: role for leaf in self._free if (role := _role_by_name(leaf))}
        self.caches = pairs_of(graph, [leaf for leaf in self._free if leaf not in self.roles], cache)
        self.tokens = self._find_tokens()
        self.logits = self._find_logits()
        self.batch, *length = shape_of(self.tokens)
        self.takes_one_token = length in ([], [1])
        self._measure_tokens(length)
        for leaf, role in self.roles.items():
            self.roles[leaf] = self._by_shape(leaf, role)
        self._head_sizes = dict(_head_sizes(self.caches))
        self.empty = {pair.past: self._empty_shape(pair) for pair in self.caches}
        """Each cache's shape before the first token, with ``None`` for the batch."""
        for leaf in self._free:
            if leaf not in self.roles and leaf not in self.empty:
                self._require_constant(leaf)

    def has(self, role: Role) -> bool:
        return role in self.roles.values()

    def is_kept(self, pair: Pair) -> bool:
        """A merged decoder makes its encoder's cache in the first step, and gives an empty tensor from then on."""
        if pair.is_held or not self.has("flag") or not (branch := pair.present.producer) or not branch.bodies:
            return False
        results = [body.graph.output_values[body.results[pair.present.index]] for body in branch.bodies if body.results]
        return any(result.constant for result in results) or bool(_ELSEWHERE.search(pair.past.name))

    @property
    def pads_on_the_right(self) -> bool:
        """``GroupQueryAttention`` is told only how many tokens a row has, and takes them to come first."""
        counting = (node for node in self.graph.walk() if node.op == "GroupQueryAttention")
        return bool(self.caches) and not self.takes_one_token and any(not any(n.arguments[10:11]) for n in counting)

    def _find_tokens(self) -> Value:
        paired = {pair.past for pair in self.caches}
        found = [leaf for leaf, role in self.roles.items() if role == "tokens"]
        found = [leaf for leaf in found if "decoder" in leaf.name] or found
        found = found or [x for x in self._free if x not in self.roles and x not in paired and _kind(x) in "iu"]
        if len(found) != 1:
            among = f"which of {some([repr(leaf.name) for leaf in found], 6)}" if found else "which input"
            raise InputError(
                f"cannot tell {among} takes the tokens. Pass a decoder whose integer input for them is named "
                "'input_ids', or cache={name: None} for each input that is the same at every token"
            )
        self.roles = {leaf: role for leaf, role in self.roles.items() if role != "tokens"} | {found[0]: "tokens"}
        return found[0]

    def _find_logits(self) -> Value:
        presents = {pair.present for pair in self.caches}
        spare = {n: v for n, v in zip(self.graph.outputs, self.graph.output_values, strict=True) if v not in presents}
        named = [value for name, value in spare.items() if "logit" in name.lower()]
        for value in named or spare.values():
            if _kind(value) == "f" and len(shape_of(value)) in (2, 3):
                return value
        raise InputError(
            f"none of the outputs ({some(self.graph.outputs, 6)}) holds logits, of shape (batch, length, vocabulary) "
            "or (batch, vocabulary). Pass a decoder that ends in its language-model head"
        )

    def _measure_tokens(self, length: list[Dimension]) -> None:
        """A traced graph declares the sizes of its examples, and takes others."""
        name, is_traced = self.tokens.name, self.graph.resizable
        is_batch = any(self.batch in shape_of(pair.past) for pair in self.caches) and len(shape_of(self.logits)) == 2
        if len(length) > 1 or not (length or is_batch):
            raise InputError(f"{name!r} is {self.tokens.declared}. Pass a decoder that takes (batch, length) tokens")
        if not self.caches and is_traced:
            self.takes_one_token = False
        elif not self.caches and self.takes_one_token:
            others = some([repr(leaf.name) for leaf in self._free if leaf not in self.roles], 6) or "no input"
            raise InputError(
                f"{name!r} takes one token, so the decoder needs a cache, but {others} could be paired with no "
                "output. Pass cache={input: output}, or a decoder whose length is free"
            )
        elif not (self.takes_one_token or is_traced) and isinstance(length[0], int):
            raise InputError(
                f"{name!r} takes exactly {length[0]} tokens. Pass a decoder whose length is free, or 1. "
                f"To trace a PyTorch module so, pass dynamic_axes={{{name!r}: {{1: 'length'}}}}"
            )

    def _by_shape(self, leaf: Value, role: Role) -> Role:
        shape = shape_of(leaf)
        is_fixed = bool(shape) and isinstance(shape[-1], int) and not self.graph.resizable
        if role == "mask" and (len(shape) != 2 or is_fixed):
            raise InputError(
                f"cannot make the mask {leaf.name!r}, which is {leaf.declared}. Pass a decoder whose mask is (batch, "
                f"length) with a free length, or cache={{{leaf.name!r}: None}} if it is the same at every token"
            )
        if role != "positions" or len(shape) == 2:
            return role
        if len(shape) > 2:
            raise InputError(
                f"cannot make the positions {leaf.name!r}, which are {leaf.declared}. Pass a decoder whose positions "
                f"are (batch, length), or cache={{{leaf.name!r}: None}} if they are the same at every token"
            )
        if not shape or (is_fixed and shape == (1,)):
            return "past"
        return "positions" if self.takes_one_token and shape[0] == self.batch else "places"

    def _empty_shape(self, pair: Pair) -> tuple[int | None, ...]:
        leaf = pair.past
        shape = [self._head_sizes.get(size, size) for size in shape_of(leaf)]
        if self.graph.resizable:
            grown = shape_of(pair.present)
            shape = [size if size == later else "length" for size, later in zip(shape, grown, strict=False)]
        free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        batch = None
        if self.graph.resizable:
            batch = shape.index(self.batch) if self.batch in shape else None
        elif free and not isinstance(self.batch, int):
            named = [axis for axis in free if self.batch is not None and shape[axis] == self.batch]
            batch = named[0] if named else free[0] if free[1:] or free == [0] else None
        elif free[1:] and free[0] == 0:
            batch = 0
        if len(set(free) - {batch}) > 1:
            raise InputError(
                f"cannot make an empty cache for {leaf.name!r}, which is {leaf.declared}. "
                "Pass a decoder in which only its batch and its length are free"
            )
        return tuple(None if axis == batch else size if isinstance(size, int) else 0 for axis, size in enumerate(shape))

    def _require_constant(self, leaf: Value) -> None:
        """An input that stays one is the same at every token. So it must not look like one that should change."""
        name, shape = leaf.name, leaf.declared.shape if leaf.declared else None
        if _ELSEWHERE.search(name.lower()):
            return
        lengths = {shape_of(other)[-1] for other, role in self.roles.items() if role in ("tokens", "mask")}
        for pair in self.caches:
            sizes = zip(shape_of(pair.past), self.empty[pair.past], strict=True)
            lengths |= {size for size, empty in sizes if empty == 0 and not self.is_kept(pair)}
        grows = any(isinstance(size, str) and size != self.batch and size in lengths for size in shape or ())
        used = {self.logits, *(pair.present for pair in self.caches)}
        spare = [value for value in self.graph.output_values if value not in used]
        twins = [x for x in spare if shape and _kind(x) == _kind(leaf) and len(shape_of(x)) == len(shape)]
        if isinstance(new := shape_of(self.tokens)[-1], str):  # Hidden states, with a row for each token, are no cache.
            twins = [x for x in twins if new == self.batch or new not in shape_of(x)]
        if grows or _CACHE.search(name.lower()) or any(_may_follow(shape_of(x), shape_of(leaf)) for x in twins):
            raise InputError(
                f"cannot tell what {name!r} is at the next token. Pass cache={{{name!r}: output}} with the name of the "
                f"output that takes its place, or cache={{{name!r}: None}} if it is the same at every token"
            )


def shape_of(value: Value) -> tuple[Dimension, ...]:
    """As declared if it is, since inferring the shapes of a large model takes seconds."""
    shape = value.declared.shape if value.declared and value.declared.shape is not None else value.shape
    if shape is None:
        raise InputError(f"the rank of {value.name!r} is unknown. Pass a decoder that declares its inputs' shapes")
    return shape


def _head_sizes(caches: Sequence[Pair]) -> Iterator[tuple[Dimension, int]]:
    """onnxruntime-genai leaves the last size of a cache free. The width of the attention's query settles it."""
    settled = set[Dimension]()
    for pair in caches:
        node, name = pair.present.producer, next(reversed(shape_of(pair.past)), None)
        if node and node.op == "GroupQueryAttention" and isinstance(name, str) and name not in settled:
            query, key = node.arguments[:2]
            heads = node.attrs["num_heads"] + (0 if key else 2 * node.attrs["kv_num_heads"])
            if query and isinstance(width := shape_of(query)[-1], int):
                settled.add(name)
                yield name, width // heads


def dtype_of(value: Value) -> DType | None:
    return value.declared.dtype if value.declared and value.declared.dtype is not None else value.dtype


def _kind(value: Value) -> str:
    dtype = dtype_of(value)
    return "f" if dtype is None or is_float(dtype) else dtype.kind


def _may_follow(output: tuple[Dimension, ...], state: tuple[Dimension, ...]) -> bool:
    return all(a == b or not (isinstance(a, int) or isinstance(b, int)) for a, b in zip(output, state, strict=True))


def _role_by_name(leaf: Value) -> Role | None:
    name = leaf.name.lower()
    if _ELSEWHERE.search(name):
        return None
    for reader in leaf.consumers:
        if reader.op == "GroupQueryAttention" and leaf in (lengths := reader.arguments[5:7]):
            return "total" if lengths.index(leaf) else "last"
    roles = (role for role, pattern in _NAMES.items() if re.search(pattern, name))
    return next((role for role in roles if _kind(leaf) != "f" or role == "mask"), None)
