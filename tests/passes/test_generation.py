"""A generation gives the tokens of a full pass in NumPy, whichever way its decoder was exported."""

import numpy as np
import onnxruntime
import pytest

import graphlab as gl
from tests.decoders import STYLES, WIDTH, decoder, greedy
from tests.onnx_nodes import floats, parse

PROMPTS = [[3, 1, 4, 1], [5, 9, 2, 6]]
STEPS = 7


def assert_continues(outputs, prompts, memory=(0.0, 0.0), steps=STEPS):
    tokens, logits = zip(*map(greedy, prompts, [steps] * len(prompts), memory), strict=True)
    np.testing.assert_array_equal(outputs[0], tokens)
    np.testing.assert_allclose(outputs[1], logits, atol=1e-4)


def in_every_form(loop, inputs, folder):
    """The outputs as it is, from each kind of file, and on onnxruntime."""
    for name in ("loop.graphlab", "loop.onnx"):
        loop.save(folder / name)
    session = onnxruntime.InferenceSession(folder / "loop.onnx")
    yield from (gl.run(graph, inputs) for graph in (loop, folder / "loop.graphlab", folder / "loop.onnx"))
    yield session.run(["tokens", "logits"], {name: np.asarray(array) for name, array in inputs.items()})


@pytest.mark.parametrize("style", STYLES)
def test_each_style_of_decoder_runs_and_saves(style, tmp_path):
    loop, inputs, memory = gl.generation(decoder(style), STEPS), {"input_ids": PROMPTS}, (0.0, 0.0)
    if style == "merged":
        inputs["encoder_hidden_states"] = floats(2, 3, WIDTH)
        memory = np.tanh(inputs["encoder_hidden_states"]).mean(1)
    assert (loop.inputs, loop.outputs) == (list(inputs), ["tokens", "logits"])
    for outputs in in_every_form(loop, inputs, tmp_path):
        assert_continues(outputs, PROMPTS, memory)


@pytest.mark.parametrize("style", ["plain", "no cache", "one token", "GroupQueryAttention"])
def test_padding_on_either_side_changes_no_row(style, tmp_path):
    inputs = {"input_ids": [[0, 0, 4, 1], [5, 9, 2, 6], [7, 0, 0, 0]]}
    inputs["attention_mask"] = np.sign(inputs["input_ids"])
    for outputs in in_every_form(gl.generation(decoder(style), 3), inputs, tmp_path):
        assert_continues(outputs, [[4, 1], [5, 9, 2, 6], [7]], [0.0] * 3, 3)


@pytest.mark.parametrize("style", ["plain", "one token", "GroupQueryAttention"])
def test_one_token_may_be_the_prompt_and_the_result(style, backend):
    assert_continues(gl.run(gl.generation(decoder(style), 1), {"input_ids": [[8]]}), [[8]], steps=1)


def test_a_cache_whose_head_size_is_free_takes_that_of_the_query():
    model = decoder("GroupQueryAttention")
    for given in model.graph.input:
        if given.name.startswith("past"):
            given.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    assert_continues(gl.run(gl.generation(model, 3), {"input_ids": [[8, 2]]}), [[8, 2]], steps=3)


def test_it_ends_once_every_row_has_met_a_stop_token(tmp_path):
    rows = [greedy(prompt, 12)[0].tolist() for prompt in PROMPTS]
    stop = {rows[0][0], next(token for token in rows[1][1:] if token not in (rows[0][0], rows[1][0]))}
    ends = [min(row.index(mark) for mark in stop if mark in row) for row in rows]
    assert ends[0] != ends[1]
    expected = [row[:end] + [row[end]] * (max(ends) + 1 - end) for row, end in zip(rows, ends, strict=True)]
    for tokens, logits in in_every_form(gl.generation(decoder(), 12, stop=stop), {"input_ids": PROMPTS}, tmp_path):
        assert tokens.tolist() == expected and logits.shape[:2] == tokens.shape


def test_a_further_input_stays_one_beside_an_output_of_hidden_states():
    changes = [("int64[B, N] input_ids", f"int64[B, N] input_ids, float[B, S, {WIDTH}] context")]
    changes += [(" => (", f" => (float[B, N, {WIDTH}] x1, ")]
    changes += [("logits = MatMul(x2,", "mean = ReduceMean(context, o) sum = Add(x2, mean) logits = MatMul(sum,")]
    inputs = {"input_ids": PROMPTS, "context": floats(2, 3, WIDTH)}
    outputs = gl.run(gl.generation(decoder("plain", *changes), STEPS), inputs)
    assert_continues(outputs, PROMPTS, inputs["context"].mean(1))


RECURRENT = """g (int64[B, 1] word, float[B, 3] h, float[3] bias) => (float[B, 3] scores, float[B, 3] g)
    <float[3, 3] table = {0, 2, 1, -1, 0, 3, 2, -2, 0}, int64 z = {0}> {
    id = Gather<axis = 1>(word, z) x = Gather(table, id) s = Sub(x, h) g = Tanh(s) scores = Add(g, bias)
}"""


def test_a_state_that_is_not_copied_has_to_be_named():
    with pytest.raises(gl.GraphlabError, match=r"'h'.*Pass cache=\{input: output\}"):
        gl.generation(parse(RECURRENT))
    table, bias, state, text = np.reshape([0, 2, 1, -1, 0, 3, 2, -2, 0], (3, 3)), [0.1, 0, -0.4], 0, [2, 0, 1]
    for place in range(8):
        state = np.tanh(table[text[place]] - state)
        text += [np.argmax(state + bias)] * (place > 1)
    loop = gl.generation(parse(RECURRENT), 6, cache={"h": "g"})
    assert gl.run(loop, {"input_ids": [text[:3]], "bias": bias})[0].tolist() == [text[3:]]


def test_a_cache_that_neither_structure_nor_names_pair_is_an_error_until_it_is_given():
    model = decoder("names that say nothing", ("Identity(all_key1)", "Add(all_key1, none)"))
    with pytest.raises(gl.GraphlabError, match=r"what 'a1key' is at the next token. Pass cache=\{'a1key': output\}"):
        gl.generation(model)
    assert_continues(gl.run(gl.generation(model, STEPS, {"a1key": "key_b1"}), [PROMPTS]), PROMPTS)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ([("int64[B, N] input_ids", "int64[B, N] input_ids, int64[B, N] kinds")], {}, "what 'kinds' is at the next"),
        ([("int64[B, T] attention_mask", "int64[B, 9] attention_mask")], {}, "cannot make the mask 'attention_mask'"),
        ([("int64[B, N] input_ids", "int64[B, 4] input_ids")], {}, "'input_ids' takes exactly 4 tokens"),
        ([("2, P, 16] past_key_values.1.key", "H, P, 16] past_key_values.1.key")], {}, "cache for 'past_key_values.1"),
        ([("input_ids", "a"), ("position_ids", "b")], {}, "which of 'a', 'b' takes the tokens"),
        ([], {"cache": {"nothing": "logits"}}, "no input 'nothing'"),
        ([], {"cache": {"past_key_values.0.key": "nothing"}}, "no output 'nothing'"),
        ([], {"steps": 0}, "steps must be a positive number"),
        ([], {"stop": "</s>"}, "stop must be a token's number"),
    ],
)
def test_what_cannot_be_worked_out_is_named(changes, options, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.generation(decoder("plain", *changes), **options)
