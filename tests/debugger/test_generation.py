"""The tools name a generation's planted faults by token and node."""

import re

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.parser import parse_model

import graphlab as gl
from graphlab.runtime.plan import Plan
from tests.decoders import HEADS, LAYERS, PARTS, SIZE, WIDTH, decoder, greedy, next_logits, weights

PROMPT, STEPS = [5, 9, 2, 6], 8
INPUTS = {"input_ids": [PROMPT]}
TOKENS, LOGITS = greedy(PROMPT, STEPS)
OFFSET = (
    "[position] at = Add(position_ids, zero)",
    "late = Min(before, one) [position] at = Add(position_ids, late)",
)
"""Positions are one too high once there is a cache."""
WINDOW = [
    *((f"Identity(all_{part}{layer})", f"Slice(all_{part}{layer}, back, end, t)") for layer, part in PARTS),
    ("int64 zero", "int64[1] back = {-6}, int64 zero"),
]
"""The cache has room for 6 tokens, and token 3 is made from the seventh."""
OVERFLOW = (
    (
        "[residual0] x1 = Add(x0, bent0)",
        """count = Cast<to = 1>(total) power = Mul(count, rate) growth = Exp(power)
    [narrow] half = Cast<to = 10>(growth)
    wide = Cast<to = 1>(half) unit = Div(wide, wide) same = Mul(bent0, unit) x1 = Add(x0, same)""",
    ),
    ("float low", "float rate = {1.3}, float low"),
)
"""``exp(1.3 * length)`` passes 65504 at a length of 9, which is token 5."""


def generation(style="plain", *changes, **options):
    return gl.generation(decoder(style, *changes), STEPS, **options)


def with_weight(name, array):
    model = decoder()
    next(x for x in model.graph.initializer if x.name == name).CopyFrom(numpy_helper.from_array(array, name))
    return gl.generation(model, STEPS)


@pytest.fixture(scope="module")
def loop():
    return generation()


def test_the_debugger_stops_at_a_token_and_reads_any_other(loop):
    debugger = gl.debug(loop, INPUTS)
    debugger.break_at("head", iteration=5)
    assert debugger.resume().iteration == (5,)
    for token in (7, 2):
        np.testing.assert_allclose(debugger.value("head", iteration=token)[0, -1], LOGITS[token], atol=1e-4)
        assert debugger.value("position_ids", iteration=token).tolist() == [[len(PROMPT) + token - 1]]
        assert debugger.value("past_key_values.1.key", iteration=token).shape[2] == len(PROMPT) + token - 1
    assert np.ravel(debugger.history("token")).tolist() == TOKENS.tolist()


@pytest.mark.parametrize("style", ["plain", "one token"])
def test_a_forced_token_changes_what_follows(style):
    debugger = gl.debug(generation(style), INPUTS)
    debugger.set_value("token", [1], iteration=3)
    assert debugger.outputs[0].tolist() == [greedy(PROMPT, STEPS, forced={3: 1})[0].tolist()] != [TOKENS.tolist()]


def test_an_early_token_is_replayed_from_a_checkpoint(monkeypatch):
    plan = gl.compile(gl.generation(decoder(), 40))
    debugger = gl.debug(plan, INPUTS, memory_budget=1 << 20)
    debugger.value("token", iteration=39)
    (body,), calls = plan._bodies.values(), []
    monkeypatch.setattr(body, "compute", lambda *given, compute=body.compute: calls.append(1) or compute(*given))
    assert debugger.value("token", iteration=27) == greedy(PROMPT, 28)[0][27] and len(calls) <= 4


@pytest.mark.parametrize("right", ["plain", "no cache"])
def test_a_wrong_position_offset(right):
    wrong = generation("plain", OFFSET)
    tokens, logits = gl.run(wrong, INPUTS)
    first = int(np.argmax(tokens[0] != TOKENS))
    ours, theirs = TOKENS[first], tokens[0, first]
    comparison = gl.compare(generation(right), INPUTS, wrong)
    assert [(row.node.name, row.iteration) for row in comparison.culprits] == [("position", (1,))]
    assert [output.iteration for output in comparison.outputs] == [first, 1] and not comparison.ok
    found = comparison.divergence
    assert (found.iteration, found.sample, found.tokens, found.is_near_tie) == (first, 0, (ours, theirs), False)
    margins = LOGITS[first, ours] - LOGITS[first, theirs], logits[0, first, theirs] - logits[0, first, ours]
    np.testing.assert_allclose(found.margins, margins, atol=1e-4)
    assert comparison.verdict.startswith(f"Token {first} is the first that differs")


@pytest.mark.parametrize("right", ["plain", "no cache"])
def test_a_cache_that_drops_its_oldest_entry(right):
    comparison = gl.compare(generation("plain", *WINDOW), INPUTS, generation(right))
    expected = {(f"keep_{part}{layer}", (3,)) for layer, part in PARTS}
    assert {(row.node.name, row.iteration) for row in comparison.culprits} == expected
    assert comparison.outputs[1].iteration == 4 and "keeps 6 of the 7 tokens" in comparison.verdict


@pytest.mark.parametrize("right", ["plain", "no cache"])
def test_no_node_that_reads_the_other_sides_short_cache_is_blamed(right):
    comparison = gl.compare(generation(right), INPUTS, generation("plain", *WINDOW))
    assert "After token 3 the other side's Slice 'keep_key0' keeps 6 of the 7 tokens" in comparison.verdict
    assert all(row.node.name.startswith("keep_") for row in comparison.culprits) and "NaN" not in comparison.verdict


@pytest.mark.parametrize("style", ["plain", "merged"])
def test_a_late_overflow_that_leaves_the_logits_finite(style):
    inputs = INPUTS | ({"encoder_hidden_states": np.ones((1, 3, WIDTH), np.float32)} if style == "merged" else {})
    step, constants = OVERFLOW
    step = step[0], step[1].replace("Div(wide, wide)", "Div(growth, wide)")
    if style == "merged":
        tagged = r"\b(residual0|x[01]|bent0|total)\b"
        step = [re.sub(tagged, r"\1_later", text) for text in step]
    finding = gl.find_nan(generation(style, step, constants), inputs)
    assert (finding.node.name, finding.iteration, finding.is_spoiling) == ("narrow", (5,), True)


def test_a_healthy_generation_is_read_without_a_plan_for_each_length(monkeypatch):
    plans, build = [], Plan._build
    monkeypatch.setattr(Plan, "_build", lambda plan, *given: plans.append(1) or build(plan, *given))
    assert not gl.find_nan(gl.generation(decoder(), 10), INPUTS)
    few = len(plans)
    assert not gl.find_nan(gl.generation(decoder(), 40), INPUTS) and len(plans) - few < few + 10


def test_logits_that_are_all_nan_on_this_side(loop):
    verdict = gl.compare(generation("plain", *OVERFLOW), INPUTS, loop).verdict
    assert verdict.startswith("Token 5 is the first that differs: this side takes 0, and the other prefers")


def test_a_float16_overflow_that_first_occurs_late(loop):
    wrong = generation("plain", *OVERFLOW)
    finding = gl.find_nan(wrong, INPUTS)
    assert (finding.node.name, finding.iteration, finding.reaches_output) == ("narrow", (5,), True)
    comparison = gl.compare(loop, INPUTS, wrong)
    assert comparison.outputs[1].iteration == 5 and comparison.culprits[0].iteration == (5,)
    prompts = [{"input_ids": [[1]]}, {"input_ids": [[1, 2]]}]
    assert [found.iteration for found in gl.sweep(gl.find_nan, wrong, prompts)] == [(), (7,)]


def test_one_badly_rounded_layer_and_the_same_text_beyond_the_first_difference(loop, monkeypatch):
    rounded = np.round(weights()["w_mix0"] * 2) / 2
    comparison = gl.compare(loop, INPUTS, with_weight("w_mix0", rounded))
    assert [row.node.name for row in comparison.culprits] == ["mix0"]
    monkeypatch.setitem(weights(), "w_mix0", rounded)
    theirs = np.array([next_logits([*PROMPT, *TOKENS[:token]]) for token in range(STEPS)])
    assert comparison.divergence.iteration == np.argmax(theirs.argmax(1) != TOKENS) < STEPS - 1
    assert comparison.error == pytest.approx(np.linalg.norm(theirs - LOGITS) / np.linalg.norm(LOGITS), rel=1e-3)


def test_harm_is_measured_inside_a_merged_decoders_branch():
    inputs = {**INPUTS, "encoder_hidden_states": np.ones((1, 3, WIDTH), np.float32)}
    wrong = generation("merged", ("Tanh(mixed1_later)", "Sigmoid(mixed1_later)"))
    (culprit,) = gl.compare(generation("merged"), inputs, wrong).culprits
    assert (culprit.node.op, culprit.iteration) == ("Tanh", (1,)) and 0.05 < culprit.harm < 2


def test_a_near_tie_is_called_one():
    def twinned(factor):
        head = weights()["head"].copy()
        head[:, 0] = head[:, TOKENS[2]] * np.float32(factor)
        return with_weight("head", head)

    comparison = gl.compare(twinned(1 - 1e-5), INPUTS, twinned(1 + 1e-5))
    assert comparison.divergence.tokens == (TOKENS[2], 0) and comparison.divergence.is_near_tie
    assert "near tie" in comparison.verdict and not comparison.culprits and comparison.outputs[1].ok


@pytest.mark.parametrize("against", [None, "onnxruntime"])
def test_engines_agree_on_a_padded_batch_that_stops(against):
    inputs = {"input_ids": [PROMPT, [0, 0, 4, 1]], "attention_mask": [[1] * 4, [0, 0, 1, 1]]}
    comparison = gl.compare(generation(stop=[TOKENS[3], greedy([4, 1], 2)[0][1]]), inputs, against)
    assert comparison.ok and comparison.divergence is None, comparison.verdict


def test_an_engines_fault_is_found_at_its_node(loop):
    def engine(path, inputs):
        import onnx

        model = onnx.load(path)
        bodies = [item.g for node in model.graph.node for item in node.attribute if item.name == "body"]
        for node in (node for graph in (model.graph, *bodies) for node in graph.node if "bent1" in node.output):
            node.op_type = "Sigmoid"
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)

    comparison = gl.compare(loop, INPUTS, engine)
    assert [row.node for row in comparison.culprits] == [loop.node("bent1")] and comparison.outputs[1].iteration == 0


def test_a_side_that_stops_sooner_does_not_agree(loop):
    comparison = gl.compare(loop, INPUTS, generation(stop=TOKENS[2]))
    assert not comparison.ok and comparison.outputs[0].iteration == 3 and "ends after 3 tokens" in comparison.verdict


def test_resources_hold_the_cache_at_its_longest():
    held = {holder.name: holder.bytes for holder in gl.resources(gl.generation(decoder(), 40), INPUTS).live_at_peak}
    longest = (len(PROMPT) + 39) * HEADS * SIZE * 4
    assert (
        sum(size for name, size in held.items() if name.startswith(("present", "all_", "past"))) >= 2 * LAYERS * longest
    )


def test_resources_count_each_weight_once():
    head = np.random.default_rng(0).standard_normal((WIDTH, 2000), np.float32)
    model = parse_model("""<ir_version: 8, opset_import: ["": 17]>
        wide (int64[B, N] input_ids) => (float[B, N, 2000] logits) {
            x = Gather(words, input_ids) logits = MatMul(x, head)
        }""")
    model.graph.initializer.extend([numpy_helper.from_array(head, "head"), numpy_helper.from_array(-head.T, "words")])
    held = gl.resources(gl.generation(model, 3), INPUTS).by_kind()
    assert held["weights"] + held.get("packed weights", 0) == pytest.approx(2 * head.nbytes, rel=0.05)


def test_onnxruntime_is_given_a_step_whose_free_sizes_depend_on_each_other():
    model = decoder("GroupQueryAttention", ("Tanh(mixed0)", "SimplifiedLayerNormalization(mixed0, gain)"))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(WIDTH, np.float32), "gain"))
    for given in model.graph.input:
        if given.name.startswith("past"):
            given.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    assert gl.compare(gl.generation(model, 3), INPUTS, "onnxruntime").ok


def test_ranges_cover_every_token_of_every_prompt():
    loop, prompts = gl.generation(decoder(), 3), [PROMPT, [7]]
    rows = {row.value.name: row for row in gl.ranges(loop, [{"input_ids": [prompt]} for prompt in prompts]).rows}
    assert rows["scores"].max == pytest.approx(max(greedy(prompt, 3)[1].max() for prompt in prompts), abs=1e-4)


def test_quantizing_is_judged_on_the_same_text_and_spares_the_harmful_layer():
    spiky = weights()["w_mix0"].copy()
    spiky[0] *= 40
    loop = with_weight("w_mix0", spiky)
    small = gl.quantize(loop, [INPUTS], weight_bits=4, block_size=WIDTH, max_error=0.25)
    assert small.node("mix0").op == "MatMul" and small.find(op="MatMulNBits")
    assert 0 < gl.compare(loop, INPUTS, small).error <= 0.25
