"""A generation's tokens as a strip to click, with the candidates at the chosen one, and another side's beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphlab.debugger.comparison.choices import Choices
from graphlab.debugger.comparison.result import Comparison
from graphlab.ir.errors import InputError
from graphlab.views.view import Settings, Subject, render

_BLANKS = str.maketrans({"\n": "↵", "\t": "⇥", " ": "·"})


@dataclass(frozen=True)
class Word:
    token: int
    text: str
    probability: float


@dataclass(frozen=True)
class Choice:
    """One side's token in one iteration. It was forced if it is not the first of the ``candidates``."""

    token: int
    text: str
    candidates: list[Word]


def token_strip(subject: Subject, settings: Settings, iteration: int) -> str:
    """A comparison's tokens are those that it saw, until the run is edited."""
    result, divergence = subject.result, None
    sides: Sequence[Choices]
    if isinstance(result, Comparison) and result.choices and not subject.edits:
        sides, divergence = result.choices, result.divergence
    else:  # To ask the debugger for its outputs would move it.
        execution = subject.debugger.timeline.execution
        sides = [subject.remembered(("choices", subject.edits), lambda: Choices.of(*execution.outputs()))]
    batch, steps = sides[0].tokens.shape
    row = min(settings.sample, batch - 1)
    rows = [_choices(side, row, settings.tokenizer) for side in sides]
    context = {"rows": rows, "at": min(iteration, steps - 1), "row": row, "batch": batch, "divergence": divergence}
    return render("tokens", subject, settings, **context)["dock"]


def findings_in_words(comparison: Comparison, settings: Settings) -> str:
    divergence, decode = comparison.divergence, settings.tokenizer
    if not (divergence and decode):
        return comparison.findings
    sentence = divergence.in_words(lambda token: f"“{_text(token, decode).strip()}”")
    return comparison.findings.replace(str(divergence), sentence)


def _choices(side: Choices, row: int, decode: Callable[[list[int]], Any] | None) -> list[Choice]:
    texts: dict[int, str] = {}

    def text(token: int) -> str:
        if token not in texts:
            texts[token] = _text(token, decode)
        return texts[token]

    steps = zip(*(array[row].tolist() for array in (side.tokens, side.candidates, side.probabilities)), strict=True)
    return [
        Choice(token, text(token), [Word(x, text(x), p) for x, p in zip(candidates, probabilities, strict=True)])
        for token, candidates, probabilities in steps
    ]


def _text(token: int, decode: Callable[[list[int]], Any] | None) -> str:
    """Blanks are made visible, apart from the one that starts a word. A token that has no text shows its number."""
    try:
        text = "" if decode is None else decode([token])
    except LookupError:  # A model's table may be longer than its tokenizer's.
        text = ""
    except Exception as error:
        raise InputError(f"tokenizer= must make text of a list of ids, but for [{token}]: {error!r}") from error
    text = "".join(map(str, text)) if isinstance(text, list | tuple) else str(text)
    start = text.startswith(" ") and bool(text.strip())
    return " " * start + text[start:].translate(_BLANKS) if text else str(token)
