"""Reads a list of operators as people type one."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from graphlab.ir.node import Node


def read_operators(text: str, nodes: Iterable[Node]) -> tuple[frozenset[str], dict[str, str]]:
    """The operators of ``nodes`` that ``text`` names, and each word that names none, with the nearest that does.

    Any punctuation separates names. Case, underscores and a prefix such as ``onnx::`` do not matter.
    """
    spellings = {(name, node.op) for node in nodes for name in (node.op, *node.operator.aliases)}

    def named(word: str) -> set[str]:
        for key in (str, _plain, lambda name: _plain(re.split(r"[.:]", name)[-1])):
            if found := {op for name, op in spellings if key(name) == key(word)}:
                return found
        return set()

    found, unknown = set[str](), list[str]()
    for phrase in re.split(r"[^\w.:\- \t]|(?<=\s)(?:and|or)(?=\s)", text):
        words = [word.strip(".:-") for word in phrase.split() if word.strip(".:-")]
        is_one_name = not all(map(named, words)) and named("".join(words))
        for word in ["".join(words)] if is_one_name else words:
            found |= (operators := named(word))
            unknown += [word] * (not operators)
    rest = {_plain(name): op for name, op in sorted(spellings) if op not in found}
    nearest = {word: difflib.get_close_matches(_plain(word), rest, 1, 0.7) for word in unknown}
    return frozenset(found), {word: rest[near[0]] if near else "" for word, near in nearest.items()}


def _plain(name: str) -> str:
    return re.sub(r"[_\-]", "", name).lower()
