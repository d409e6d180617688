"""A Python function for each of MXNet's operators, which takes its arguments as MXNet's does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.frontend.base.calls import KeyedAttrs, Variable, frozen
from graphlab.frontend.base.devices import Device
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.naming import symbol_name
from graphlab.frontend.base.sites import source_of, user_site
from graphlab.frontend.dispatch.handles import Handle, Stored, Symbolic
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.node import Node, ValueKind
from graphlab.ops.registry import operators

MXNET = operators("mxnet")
_ANNOTATIONS = ("lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage")
_MOST_SEEN = 256
_PLAIN_TYPES = (int, float, str, type, type(None), np.generic, np.dtype, Device)
_INPUT_TYPES = (Handle, np.ndarray, type(None))


def annotations_of(attr: Mapping[str, Any] | None, keywords: dict[str, Any]) -> dict[str, str]:
    """``attr`` as text, with those of ``keywords`` that only annotate a symbol, which are taken out of it."""
    taken = [key for key in keywords if key in _ANNOTATIONS or (key.startswith("__") and key.endswith("__"))]
    found = {
        **this_thread.mode.annotations,
        **(attr or {}),
        **{f"__{key.strip('_')}__": keywords.pop(key) for key in taken},
    }
    return {key: str(text) for key, text in found.items() if text is not None}


def written_to(out: Any, results: Sequence[Any]) -> Any:
    """``results`` as MXNet returns them: alone, as a list, as one symbol, or written into ``out``."""
    if out is not None:
        targets = out if isinstance(out, list | tuple) else [out]
        if len(targets) != len(results) or not all(isinstance(item, Stored) for item in (*targets, *results)):
            raise InputError(f"out must be {'an array' if len(results) == 1 else f'{len(results)} arrays'}")
        for target, result in zip(targets, results, strict=True):
            target._assign(result)
        return out
    if len(results) == 1:
        return results[0]
    first = results[0]
    return type(first)(tuple(symbol._terms[0] for symbol in results)) if isinstance(first, Symbolic) else results


@cache
def function_for(name: str, kind: type[Handle] | None = None) -> Callable[..., Any]:
    """The operator ``name`` as a function. Without an array or a symbol to go by, its result is of ``kind``."""
    operator = MXNET[name]
    assert isinstance(operator, MxnetOperator)
    parameters = operator.signature.parameters.values()
    input_names = [item.name for item in parameters if item.kind < item.VAR_POSITIONAL]
    attr_names = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
    seen: dict[Hashable, KeyedAttrs] = {}
    """The attributes of earlier calls, by what they were given beside arrays, so that a repeat is not parsed again."""
    makes_arrays = kind is not None and issubclass(kind, Stored)

    def function(*args: Any, out: Any = None, name: str | None = None, **keywords: Any) -> Any:
        count = 0
        for item in args:
            if not isinstance(item, Stored):
                break
            count += 1
        if keywords and count == len(args):
            while count < len(input_names) and isinstance(keywords.get(input_names[count]), Stored):
                args += (keywords.pop(input_names[count]),)
                count += 1
        key = (count, args[count:], *keywords.items()) if keywords or count < len(args) else count
        try:
            attrs = seen.get(key)
        except TypeError:
            attrs = seen.get(key := frozen(key))
        if attrs is not None:
            if count:
                results = invoke(operator, args[:count], attrs, name)
            else:
                results = invoke(operator, (), attrs, name, kind=kind, device=keywords.get("ctx"))
            return results[0] if out is None and len(results) == 1 else written_to(out, results)
        try:
            is_repeatable = _is_plain([args[count:], *keywords.values()]) and (count or makes_arrays)
            results, inputs, parsed = _call(operator, input_names, attr_names, kind, list(args), name, keywords)
            if is_repeatable and len(inputs) == count:
                if len(seen) >= _MOST_SEEN:
                    seen.clear()
                seen[key] = KeyedAttrs(parsed)
            return written_to(out, results)
        except GraphlabError as error:
            raise error.at(Node(operator, (), name=name or "", source=source_of(user_site())))  # noqa: B904

    extras = [inspect.Parameter(extra, inspect.Parameter.KEYWORD_ONLY, default=None) for extra in ("out", "name")]
    shown = [item.replace(annotation=item.empty) for item in parameters]
    function.__signature__ = inspect.Signature(sorted(shown + extras, key=lambda item: item.kind))  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = operator.doc
    return function


def _is_plain(setting: Any) -> bool:
    """Whether ``setting`` will mean the same next time, as an array that can be written to need not."""
    if isinstance(setting, list | tuple):
        return all(map(_is_plain, setting))
    return isinstance(setting, _PLAIN_TYPES) and not hasattr(setting, "array")


def _call(
    operator: MxnetOperator,
    input_names: Sequence[str],
    attr_names: Sequence[str],
    kind: type[Handle] | None,
    args: list[Any],
    name: str | None,
    keywords: dict[str, Any],
) -> tuple[list[Any], list[Any], dict[str, Any]]:
    """The results, with the inputs that were given and the attributes that were parsed."""
    if operator.is_variadic and args and isinstance(args[0], list | tuple):
        args[:1] = args[0]
    most = len(args) if operator.is_variadic else min(len(args), len(input_names))
    count = next((index for index in range(most) if not isinstance(args[index], _INPUT_TYPES)), most)
    inputs, settings = args[:count], args[count:]
    if (input_names and settings and not count) or len(settings) > len(attr_names):
        wrong = type(settings[0 if not count else len(attr_names)]).__name__
        raise InputError(f"it takes ({', '.join([*input_names, *attr_names])}), but was given a {wrong} out of place")
    keywords.update(zip(attr_names, settings, strict=False))
    named = {key: keywords.pop(key) for key in list(keywords) if key in input_names}
    given = [item for item in (*inputs, *named.values()) if isinstance(item, Handle)]
    kind = type(given[0]) if given else kind
    assert kind is not None
    is_symbolic = issubclass(kind, Symbolic)
    annotations = annotations_of(keywords.pop("attr", None), keywords) if is_symbolic else None
    device = keywords.pop("ctx", None)
    attrs = operator.parse(keywords)
    names = operator.input_names(attrs)
    inputs += [named.pop(key, None) for key in names[len(inputs) :]]
    if unused := [key for key, item in named.items() if item is not None]:
        raise InputError(f"with these arguments it takes no {unused[0]!r}, or was given it twice")
    if is_symbolic:
        name = symbol_name(name, operator.name)
        inputs[: len(names)] = [
            kind((_variable_for(operator, name, key, position),)) if item is None else item  # type: ignore[call-arg]
            for position, (key, item) in enumerate(zip(names, inputs, strict=False))
        ]
    elif not given:
        inputs = [item if item is None else kind._copied(item) for item in inputs]  # type: ignore[attr-defined]
    results = invoke(operator, inputs, attrs, name, kind=kind, device=None if given else device)
    if annotations:
        results[0]._terms[0].call.annotations = annotations
    return results, [item for item in inputs if item is not None], attrs


def _variable_for(operator: MxnetOperator, node: str, key: str, position: int) -> Variable:
    """The variable that stands for an input that a symbol's operator was not given."""
    role: ValueKind = "label" if key in operator.labels else "parameter" if position and operator.shapes else "input"
    return Variable(f"{node}_{key}", role, user_site(), annotations=this_thread.mode.annotations or None)
