"""The short expressions that edit a value in the debugger. They are parsed, never run as code."""

from __future__ import annotations

import ast
import operator
import re
from types import EllipsisType
from typing import Any

import numpy as np

from graphlab.ir.errors import InputError
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array

_OPERATORS = {"*": operator.mul, "/": operator.truediv, "+": operator.add, "-": operator.sub}
_NAMES = {"nan": np.nan, "inf": np.inf}
_EDIT = re.compile(r"(?P<index>\[.*\](?=\s*[-+*/=]))?\s*(?P<sign>[-+*/]?=|[+*/]|-(?=\s))?(?P<number>.*)", re.DOTALL)


def edited(array: Array, text: str) -> Array:
    """``array`` after an edit: a number or a list to fill it with, or ``* 2``, ``/ 2``, ``+ 2``, ``- 2`` or ``-= 2``.

    An ``[index]`` before a sign confines the edit. A minus that touches its number belongs to that number.

    >>> edited(np.ones((2, 2)), "[0, :] = -inf").tolist(), edited(np.ones(2), "* 3").tolist()
    ([[-inf, -inf], [1.0, 1.0]], [3.0, 3.0])
    """
    parts = _EDIT.fullmatch(text.strip().replace("−", "-"))
    assert parts is not None
    try:
        subscript = ast.parse(f"x{parts['index'] or '[...]'}", mode="eval").body
        if not (isinstance(subscript, ast.Subscript) and isinstance(subscript.value, ast.Name)):
            raise ValueError("the left side is not an index")
        if parts["index"] and not parts["sign"]:
            raise ValueError("no sign follows the index")
        index, new = _literal(subscript.slice), _literal(ast.parse(parts["number"].strip(), mode="eval").body)
        if combine := _OPERATORS.get((parts["sign"] or "=")[0]):
            is_narrow = array.dtype.kind in "iu" and array.dtype.itemsize < 8  # It would wrap around.
            with numpy_silenced():  # Making an infinity on purpose is a fair edit.
                new = combine(np.asarray(array[index], np.int64 if is_narrow else None), new)
        result = array.astype(np.result_type(array, np.asarray(new)))
        result[index] = new
    except (SyntaxError, ValueError, TypeError, IndexError, OverflowError) as error:
        raise InputError(f"cannot make the edit {text!r}: {error}. Write  0  or  [0, 1] = 5  or  * 2") from error
    return result


def _literal(tree: ast.expr | None) -> Any:
    match tree:
        case None:
            return None
        case ast.Constant(value=int() | float() | EllipsisType()):
            return tree.value
        case ast.Name(id=name) if name.lower() in _NAMES:
            return _NAMES[name.lower()]
        case ast.UnaryOp(op=ast.USub()):
            return -_literal(tree.operand)
        case ast.List():
            return list(map(_literal, tree.elts))
        case ast.Tuple():
            return tuple(map(_literal, tree.elts))
        case ast.Slice():
            return slice(_literal(tree.lower), _literal(tree.upper), _literal(tree.step))
    raise ValueError(f"{ast.unparse(tree)} is not a number")
