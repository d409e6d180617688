"""The strip of a generation's tokens."""

import html
import re

import numpy as np
import pytest

import graphlab as gl
from tests.debugger.test_generation import INPUTS, LOGITS, OFFSET, TOKENS, generation


class Tokenizer:
    def decode(self, ids):
        return f"<b>{ids[0]}\n"


def dock(workbench):
    return workbench._bench.view.regions["dock"]


def strip(workbench):
    """Each token's texts."""
    buttons = re.findall(r'<button class="gl-token".*?</button>', dock(workbench), re.S)
    return [list(map(html.unescape, re.findall(r"<span[^>]*>(.*?)</span>", button))) for button in buttons]


def test_it_shows_words_as_text_and_the_candidates_at_the_chosen_token():
    workbench = gl.show(generation(), INPUTS, tokenizer=Tokenizer(), iteration=2)
    assert workbench.view == "unroll" and strip(workbench) == [[f"<b>{token}↵"] for token in TOKENS]
    shares = np.exp(LOGITS[2]) / np.exp(LOGITS[2]).sum()
    found = re.findall(r'title="id (\d+)".*?>([\d.]+%)<', dock(workbench), re.S)
    assert found == [(str(token), f"{shares[token]:.1%}") for token in np.argsort(-shares)[:5]]
    assert "<b>" not in dock(workbench)
    workbench.debugger.set_value("token", [1], iteration=2)
    workbench.configure(tokenizer=None)
    assert strip(workbench)[2] == ["1"] and "forced" in dock(workbench)


def test_a_comparison_has_the_other_sides_tokens_beside_its_own():
    comparison = gl.compare(generation(), INPUTS, generation("plain", OFFSET))
    found = comparison.divergence
    for view in ("compare", "unroll"):
        workbench = gl.show(comparison, view=view, tokenizer=lambda ids: f"w{ids[0]}")
        assert strip(workbench)[found.iteration] == [f"w{token}" for token in found.tokens]
        assert strip(workbench)[0] == [f"w{TOKENS[0]}"] and "Other side" in dock(workbench)
    panel = gl.show(comparison, tokenizer=Tokenizer())._bench.view.regions["panel"]
    assert f"this side prefers “&lt;b&gt;{found.tokens[0]}↵” by a margin" in panel


def test_a_tokenizer_must_be_able_to_decode():
    with pytest.raises(gl.GraphlabError, match="will not do for tokenizer"):
        gl.show(generation(), INPUTS, tokenizer="gpt2")
