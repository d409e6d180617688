"""One tiny language model, written in each style that exporters have, and the same model in plain NumPy."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

WORDS, WIDTH, HEADS, LAYERS, LONGEST = 23, 32, 2, 2, 64
SIZE = WIDTH // HEADS
PARTS = [(layer, part) for layer in range(LAYERS) for part in ("key", "value")]


@cache
def weights():
    random = np.random.default_rng(3)
    shapes = {"words": (WORDS, WIDTH), "places": (LONGEST, WIDTH), "head": (WIDTH, WORDS)}
    shapes |= {f"w_{name}{n}": (WIDTH, WIDTH) for n in range(LAYERS) for name in ("query", "key", "value", "mix")}
    scales = {"words": 1, "places": 1, "head": 0.3}
    return {name: np.float32(random.normal(0, scales.get(name, 0.25), shape)) for name, shape in shapes.items()}


def next_logits(text, memory=0.0):
    """From a full pass over one row of tokens, in float64."""
    w, n = weights(), len(text)
    x = np.float64(w["words"][text] + w["places"][:n])
    for layer in range(LAYERS):
        q, k, v = ((x @ w[f"w_{p}{layer}"]).reshape(n, HEADS, SIZE).swapaxes(0, 1) for p in ("query", "key", "value"))
        scores = np.exp(q @ k.mT / SIZE**0.5) * np.tri(n)
        x = x + np.tanh(
            (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(n, WIDTH) @ w[f"w_mix{layer}"]
        )
    return (x[-1] + memory) @ w["head"]


def greedy(prompt, steps, memory=0.0, forced=None):
    """The new tokens and their logits. ``forced`` has the tokens to take at some steps."""
    text, rows = list(prompt), []
    for step in range(steps):
        rows.append(next_logits(text, memory))
        text.append((forced or {}).get(step, int(rows[-1].argmax())))
    return np.array(text[len(prompt) :]), np.array(rows)


@dataclass(frozen=True)
class Style:
    cached: bool = True
    mask: bool = True
    positions: bool = True
    one_token: bool = False
    fused: bool = False
    """With ``GroupQueryAttention``, whose lengths come from the mask."""
    merged: bool = False
    """With ``use_cache_branch``, and an encoder whose cache only the first step makes."""
    past: str = "past_key_values.{layer}.{part}"
    present: str = "present.{layer}.{part}"


STYLES = {
    "plain": Style(),
    "names that say nothing": Style(past="a{layer}{part}", present="{part}_b{layer}"),
    "no positions": Style(positions=False),
    "only tokens and a cache": Style(positions=False, mask=False),
    "no cache": Style(cached=False),
    "one token": Style(one_token=True),
    "GroupQueryAttention": Style(fused=True),
    "merged": Style(merged=True),
}
_CONSTANTS = f"""int64 zero = {{0}}, int64 one = {{1}}, int64[1] z = {{0}}, int64[1] o = {{1}}, int64[1] t = {{2}},
    int64[1] end = {{9999}}, int64[2] middle = {{1, 2}}, int64[4] split = {{0, 0, {HEADS}, {SIZE}}},
    int64[3] joined = {{0, 0, {WIDTH}}}, float scale = {{{SIZE**-0.5}}}, float low = {{-1e4}}, float none = {{0}}"""


def _step(style, cached, tag=""):
    """The nodes of a step. Their results' names end in ``tag``, where the text has a ``$``."""
    length = f"shape$ = Shape({style.past.format(layer=0, part='key')}) before$ = Gather(shape$, two)"
    lines = [
        length if cached else "before$ = Identity(zero)",
        "sizes$ = Shape(input_ids) new$ = Gather(sizes$, one) total$ = Add(before$, new$)",
        "rows$ = Range(before$, total$, one) columns$ = Range(zero, total$, one) row$ = Unsqueeze(rows$, o)",
        "causal$ = LessOrEqual(columns$, row$)",
        "real$ = Cast<to = 9>(attention_mask) keys$ = Unsqueeze(real$, middle) allowed$ = And(causal$, keys$)"
        if style.mask
        else "allowed$ = Identity(causal$)",
        "bias$ = Where(allowed$, none, low)",
        f"[position$] at$ = Add({'position_ids' if style.positions else 'rows$'}, zero)",
        "word$ = Gather(words, input_ids) place$ = Gather(places, at$) [embed$] x0$ = Add(word$, place$)",
    ]
    if style.fused:
        lines[:6] = [
            "count = ReduceSum(attention_mask, o) latest = Sub(count, one) seqlens_k = Cast<to = 6>(latest)",
            "sizes = Shape(attention_mask) all = Gather(sizes, one) total = Cast<to = 6>(all)",
        ]
    for n in range(LAYERS):
        pasts, presents = ([f.format(layer=n, part=p) for p in ("key", "value")] for f in (style.past, style.present))
        lines += [f"[{p}{n}$] {p}s{n}$ = MatMul(x{n}$, w_{p}{n})" for p in ("query", "key", "value")]
        if style.fused:
            lines.append(f"""[attention{n}] merged{n}, {", ".join(presents)} = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}>
                (querys{n}, keys{n}, values{n}, {", ".join(pasts)}, seqlens_k, total)""")
        else:
            for p in ("query", "key", "value"):
                lines.append(f"""{p}_parts{n}$ = Reshape({p}s{n}$, split)
                    {p}_heads{n}$ = Transpose<perm = [0, 2, 1, 3]>({p}_parts{n}$)""")
            for p, past, present in zip(("key", "value"), pasts, presents, strict=True):
                joined = f"Concat<axis = 2>({past}, " if cached else "Identity("
                lines.append(f"[join_{p}{n}$] all_{p}{n}$ = {joined}{p}_heads{n}$)")
                lines += [f"[keep_{p}{n}$] {present}$ = Identity(all_{p}{n}$)"] * style.cached
            lines.append(f"""turned{n}$ = Transpose<perm = [0, 1, 3, 2]>(all_key{n}$)
                [score{n}$] raw{n}$ = MatMul(query_heads{n}$, turned{n}$) scaled{n}$ = Mul(raw{n}$, scale)
                masked{n}$ = Add(scaled{n}$, bias$) [softmax{n}$] shares{n}$ = Softmax(masked{n}$)
                heads{n}$ = MatMul(shares{n}$, all_value{n}$) back{n}$ = Transpose<perm = [0, 2, 1, 3]>(heads{n}$)
                merged{n}$ = Reshape(back{n}$, joined)""")
        lines.append(f"""[mix{n}$] mixed{n}$ = MatMul(merged{n}$, w_mix{n}) bent{n}$ = Tanh(mixed{n}$)
            [residual{n}$] x{n + 1}$ = Add(x{n}$, bent{n}$)""")
    if style.merged:
        lines.append(
            "present.0.encoder.key$ = Constant<value = float[0, 1, 32] {}>() seen$ = Identity(past.0.encoder.key)"
            if cached
            else "present.0.encoder.key$ = Tanh(encoder_hidden_states) seen$ = Identity(present.0.encoder.key$)"
        )
        lines.append(f"memory$ = ReduceMean(seen$, o) x{LAYERS + 1}$ = Add(x{LAYERS}$, memory$)")
    lines.append(f"[head$] logits$ = MatMul(x{LAYERS + style.merged}$, head)")
    return "\n".join(lines).replace("$", tag)


def decoder(style="plain", *changes):
    """The model. Each of ``changes`` is a piece of its text, and what to write in its place."""
    style = STYLES[style] if isinstance(style, str) else style
    new = 1 if style.one_token else "N"
    inputs = [f"int64[B, {new}] input_ids", *["int64[B, T] attention_mask"] * style.mask]
    inputs += [f"int64[B, {new}] position_ids"] * style.positions
    outputs = [f"float[B, {new}, {WORDS}] logits"]
    for layer, part in PARTS * style.cached:
        inputs.append(f"float[B, {HEADS}, P, {SIZE}] {style.past.format(layer=layer, part=part)}")
        outputs.insert(1, f"float[B, {HEADS}, T, {SIZE}] {style.present.format(layer=layer, part=part)}")
    nodes = _step(style, style.cached)
    if style.merged:
        inputs += [f"float[B, S, {WIDTH}] {name}" for name in ("encoder_hidden_states", "past.0.encoder.key")]
        inputs.append("bool[1] use_cache_branch")
        outputs.append(f"float[B, S, {WIDTH}] present.0.encoder.key")
        then, otherwise = (
            f"{tag} () => ({', '.join(name + tag for name in outputs)}) {{ {_step(style, tag == '_later', tag)} }}"
            for tag in ("_later", "_first")
        )
        names = ", ".join(output.split()[-1] for output in outputs)
        nodes = f"[branch] {names} = If(use_cache_branch) <then_branch = {then}, else_branch = {otherwise}>"
    text = f"tiny ({', '.join(inputs)}) => ({', '.join(outputs)}) <{_CONSTANTS}, int64 two = {{2}}> {{ {nodes} }}"
    for old, replacement in changes:
        assert old in text, old
        text = text.replace(old, replacement)
    text = re.sub(r"\b(?:past|present)\w*\.[\w.]+", r'"\g<0>"', text)
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights().items())
    return model
