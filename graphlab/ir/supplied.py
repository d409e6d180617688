"""The functions behind ``Graph``'s convenience methods and the notebook display hook.

They belong to higher layers, which this one must not import. ``graphlab/__init__.py`` says where each is.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

HOMES: dict[str, str] = {}
"""The module of each function. It is loaded when the function is first called for."""


def supplied(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(import_module(HOMES[name]), name)
    return function
