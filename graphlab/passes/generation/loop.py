"""Builds a generation: an ONNX ``Loop`` around one copy of the decoder, which keeps its names and source lines.

Iteration 0 reads the prompt on an empty cache, and each later one reads the token before it. A decoder that takes one
token at a time has a loop of its own before that, for all of the prompt but its last token.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import DType, PartialType
from graphlab.passes.generation.decoder import Decoder, dtype_of, shape_of
from graphlab.passes.generation.writing import INTEGER, Block, code_of, of_rank

_BOOL = np.dtype(bool)
_GOES_ON = -1


@dataclass(frozen=True)
class _Text:
    """The ``tokens`` that a step reads with their ``positions``, and the ``mask`` of all the text so far."""

    tokens: Value
    positions: Value
    mask: Value


def generation_of(decoder: Decoder, steps: int, stop: Sequence[int]) -> Graph:
    return _Generation(decoder).build(steps, stop)


class _Generation:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.top = decoder, Block(decoder.graph, "start")
        made = {*decoder.roles, *decoder.empty}
        self.kept = {leaf: leaf.copy() for leaf in decoder.graph.leaves if leaf not in made}
        self.batch = "batch" if decoder.graph.resizable or decoder.batch is None else decoder.batch

    def build(self, steps: int, stop: Sequence[int]) -> Graph:
        decoder, top = self.decoder, self.top
        prompt = top.input(Value("input_ids", PartialType((self.batch, "prompt_length"), dtype_of(decoder.tokens))))
        text, count = self._prompt(prompt)
        batch = top.size(prompt, 0)
        caches = [self._empty(leaf, shape, batch) for leaf, shape in decoder.empty.items()]
        if decoder.takes_one_token:
            caches = self._read_prompt(text, caches)
            text = _Text(top.columns(text.tokens, [-1]), top.columns(text.positions, [-1]), text.mask)
        initial = [text.tokens, text.positions, text.mask, count]
        initial += [top("Sub", count, 1)] * decoder.pads_on_the_right
        initial += [top("Expand", _GOES_ON, batch)] * bool(stop)
        body = self._step(stop)
        finals = [Value(top.fresh(f"finish/{state.name.removeprefix('step/')}")) for state in body[0].inputs[2:]]
        rows = [Value(top.fresh(f"{name} by step")) for name in ("tokens", "logits")]
        inputs = [steps, np.array(True), *initial, *caches]
        top.node("Loop", inputs, [*finals, *rows], name=top.fresh("generation"), body=body)
        top.scope = "finish"
        tokens = top("Transpose", rows[0], perm=[1, 0], name="all tokens")
        logits = top("Transpose", rows[1], perm=[1, 0, 2], name="all logits")
        length, vocabulary = "new_tokens" if stop else steps, shape_of(decoder.logits)[-1]
        tokens.declared = PartialType((self.batch, length), INTEGER)
        logits.declared = PartialType((self.batch, length, vocabulary), dtype_of(decoder.logits))
        examples = {new: x for old, new in self.kept.items() if (x := decoder.graph.examples.get(old)) is not None}
        return Graph(
            top.nodes,
            [*top.inputs, *self.kept.values()],
            [tokens, logits],
            name=decoder.graph.name,
            output_names=["tokens", "logits"],
            examples=examples,
            resizable=decoder.graph.resizable,
            notes=decoder.graph.own_notes,
        )

    def _prompt(self, prompt: Value) -> tuple[_Text, Value]:
        """With the padding on the side where the decoder needs it; and how many tokens each row has."""
        top, decoder = self.top, self.decoder
        tokens = prompt if dtype_of(prompt) == INTEGER else top("Cast", prompt, to=code_of(INTEGER))
        if not (decoder.has("mask") or decoder.has("last")):
            mask = top("Expand", 1, top("Shape", tokens))
        else:
            given = top.input(Value.holding(Constant.of(np.ones((1, 1), np.int64)), "attention_mask", "parameter"))
            given.annotations = {"input_shape": json.dumps(["batch", "prompt_length"])}
            mask = top("Expand", given, top("Shape", tokens))
            length = top.size(tokens, 1)
            places = top("Range", 0, top("Gather", length, 0, axis=0), 1)
            keys = top("Sub" if decoder.pads_on_the_right else "Add", places, top("Mul", mask, length))
            outputs = [Value(top.fresh(f"start/{name}")) for name in ("sorted", "order")]
            order = top.node("TopK", [keys, length], outputs, {"axis": 1, "largest": 0}).outputs[1]
            tokens, mask = (top("GatherElements", x, order, axis=1) for x in (tokens, mask))
        counts = top("CumSum", mask, 1)
        return _Text(tokens, top("Mul", top("Sub", counts, 1), mask), mask), top.columns(counts, [-1])

    def _empty(self, leaf: Value, shape: Sequence[int | None], batch: Value) -> Value:
        sizes = self.top("Concat", *(batch if size is None else [size] for size in shape), axis=0)
        zero = np.zeros(1, dtype_of(leaf))
        return self.top("ConstantOfShape", sizes, value=zero, name=f"start/{leaf.name}")

    def _open(self, scope: str) -> tuple[Block, Value, Value]:
        block = Block(self.decoder.graph, scope, self.top)
        return block, block.state(f"{scope}/number", of_rank(0)), block.state(f"{scope}/running", of_rank(0, _BOOL))

    def _read_prompt(self, text: _Text, caches: Sequence[Value]) -> list[Value]:
        top, (block, number, running) = self.top, self._open("prompt")
        mask, place = block.state("prompt/mask", of_rank(2)), block("Reshape", number, [1])
        tokens, positions, column = (block("Gather", x, place, axis=1) for x in vars(text).values())
        mask = block("Concat", mask, column, axis=1)
        _, *presents = self._decode(block, _Text(tokens, positions, mask), "prompt")
        results = [_typed(block("Identity", running), 0, _BOOL), _typed(mask, 2), *presents]
        count = top("Sub", top("Gather", top("Shape", text.tokens), 1, axis=0), 1)
        finals = [Value(top.fresh(f"prompt/{x.name}")) for x in (text.mask, *self.decoder.empty)]
        inputs = [count, np.array(True), top.columns(text.mask, [0], [0]), *caches]
        top.node("Loop", inputs, finals, name=top.fresh("prompt"), body=(block, results))
        return finals[1:]

    def _step(self, stop: Sequence[int]) -> tuple[Block, list[Value]]:
        decoder, (block, _, running) = self.decoder, self._open("step")
        text = _Text(*(block.state(f"step/{name}", of_rank(2)) for name in ("tokens", "positions", "mask")))
        count = block.state("step/count", of_rank(2))
        last = block.state("step/last", of_rank(2)) if decoder.pads_on_the_right else None
        ending = block.state("step/ending", of_rank(1)) if stop else None
        logits, *presents = self._decode(block, text, "")
        block.scope = "choice"
        if len(shape_of(decoder.logits)) == 2:
            scores = block("Identity", logits, name="scores")
        elif last:  # A decoder may give the logits of its last position only.
            last = block("Min", last, block("Sub", block.size(logits, 1), 1))
            scores = block("GatherND", logits, last, batch_dims=1, name="scores")
        else:
            scores = block("Gather", logits, -1, axis=1, name="scores")
        token = block("ArgMax", scores, axis=1, keepdims=0, name="best" if ending else "token")
        goes_on, extra = block("Identity", running), [block("Mul", last, 0)] if last else []
        if ending:  # A row that has ended repeats the token that ended it.
            token = block("Where", block("Equal", ending, _GOES_ON), token, ending, name="token")
            ending = block.read(_GOES_ON)
            for mark in stop:
                ending = block("Where", block("Equal", token, mark), token, ending)
            open_rows = block("Cast", block("Equal", ending, _GOES_ON), to=code_of(INTEGER))
            goes_on = block("Greater", block("ReduceSum", open_rows, keepdims=0), 0)
        block.scope = "next"
        tokens, positions = block("Reshape", token, [-1, 1]), block("Identity", count)
        if not decoder.caches:
            tokens = block("Concat", text.tokens, tokens, axis=1)
            positions = block("Concat", text.positions, count, axis=1)
        mask = block("Concat", text.mask, block("Expand", 1, block("Shape", count)), axis=1)
        states = [_typed(x, 2) for x in (tokens, positions, mask, block("Add", count, 1), *extra)]
        states += [_typed(ending, 1)] if ending else []
        rows = [_typed(token, 1), _typed(scores, 2, dtype_of(decoder.logits))]
        return block, [_typed(goes_on, 0, _BOOL), *states, *presents, *rows]

    def _decode(self, block: Block, text: _Text, prefix: str) -> list[Value]:
        """One step's logits, and then the caches for the next."""
        decoder = self.decoder
        pasts = {leaf: block.input(leaf.copy()) for leaf in decoder.empty}
        for leaf, past in pasts.items():
            past.name = f"{prefix}/{leaf.name}" if prefix else leaf.name
            if decoder.graph.resizable:
                _typed(past, len(shape_of(leaf)), dtype_of(leaf))
        made = self._made_inputs(block, text, pasts, prefix)
        wanted = [decoder.logits, *(pair.present for pair in decoder.caches)]
        logits, *presents = block.decode(decoder.graph, {**self.kept, **pasts, **made}, wanted, prefix)
        flag = next((made[leaf] for leaf, role in decoder.roles.items() if role == "flag"), None)
        for number, pair in enumerate(decoder.caches):
            if flag and decoder.is_kept(pair):
                presents[number] = _either(block, flag, pasts[pair.past], presents[number])
            _typed(presents[number], len(decoder.empty[pair.past]), dtype_of(pair.past))
        return [logits, *presents]

    def _made_inputs(self, block: Block, text: _Text, pasts: Mapping[Value, Value], prefix: str) -> dict[Value, Value]:
        """Each has the name of the decoder's input, unless the generation has an input of that name."""
        decoder, mask = self.decoder, text.mask
        new, total = block.size(text.tokens, 1), block.size(mask, 1)
        past = block("Sub", total, new)
        growing = [pair for pair in decoder.caches if 0 in decoder.empty[pair.past] and not decoder.is_kept(pair)]
        if growing and all(pair.is_cut for pair in growing):  # The mask covers what a window keeps.
            held = block.size(pasts[growing[0].past], decoder.empty[growing[0].past].index(0))
            mask = block.columns(mask, block("Sub", past, held))
        sources = {
            "tokens": text.tokens,
            "mask": mask,
            "positions": text.positions,
            "places": block("Range", *(block("Gather", x, 0, axis=0) for x in (past, total)), 1),
            "past": past,
            "total": total,
            "last": block("Sub", block.columns(block("CumSum", text.mask, 1), [-1]), 1),
            "flag": past,
        }
        made = {}
        for leaf, role in decoder.roles.items():
            value, rank = sources[role], len(shape_of(leaf))
            if role == "flag":
                value = block("Cast", block("Greater", value, 0), to=code_of(INTEGER))
            if rank != (2 if role in ("tokens", "mask", "positions", "last") else 1):
                value = block("Reshape", value, [-1, 1][:rank]) if rank else block("Gather", value, 0, axis=0)
            name = f"{prefix}/{leaf.name}" if prefix else leaf.name
            name = f"step/{name}" if name in ("input_ids", "attention_mask") else name
            block.taken.discard(name)
            made[leaf] = block.cast(value, dtype_of(leaf), name)
        return made


def _typed(value: Value, rank: int, dtype: DType | None = INTEGER) -> Value:
    """ONNX wants to know the types of a body's results."""
    if not value.constant:
        value.declared = of_rank(rank, dtype)
    return value


def _either(block: Block, flag: Value, past: Value, present: Value) -> Value:
    branches = {}
    for name, value in (("then_branch", past), ("else_branch", present)):
        branch = Block(block.like, "next", block)
        branches[name] = branch, [_typed(branch("Identity", value), len(shape_of(past)), dtype_of(past))]
    return block.node("If", [flag], [Value(block.fresh(f"next/{past.name}"))], None, "", **branches).outputs[0]
