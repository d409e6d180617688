"""The other names that code written for ``import mxnet as mx`` asks of the package, and the parts it lacks."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from graphlab.frontend.base.sites import operation_at, user_site
from graphlab.ir.errors import MissingName, UnsupportedError

_ALIASES = {
    "ndarray": "nd",
    "symbol": "sym",
    "rnd": "random",
    "context": "frontend.base.devices",
    "Context": "frontend.base.devices:Device",
    "current_context": "frontend.base.devices:current_context",
    "name": "frontend.base.naming",
    "AttrScope": "frontend.base.naming:AttrScope",
    "MXNetError": "ir.errors:GraphlabError",
}
_OUT_OF_SCOPE = {
    "gluon": "Gluon's layers are out of graphlab's scope; write the model as a function, and use gl.hybridize",
    "kv kvstore": "KVStore is out of graphlab's scope: it runs on one device",
    "mod module model": "MXNet's Module API is out of graphlab's scope; use gl.load, or Symbol.bind",
    "init initializer optimizer metric io lr_scheduler callback test_utils": (
        "MXNet's training tools are out of graphlab's scope; write the loop with gl.nd and gl.autograd"
    ),
    "viz visualization": "mx.viz is out of graphlab's scope; gl.show draws a symbol",
    "operator": "mx.operator is out of graphlab's scope; gl.register_op makes an operator",
    "np npx": "mx.np is out of graphlab's scope; NumPy's own functions work on gl.asarray arrays",
}


class _MissingModule(UnsupportedError, ImportError):
    """For ``from graphlab import gluon``, where Python would replace an ``AttributeError`` with words of its own."""


def look_up(name: str) -> Any:
    if name in _ALIASES:
        home, _, member = _ALIASES[name].partition(":")
        module = import_module(f"graphlab.{home}")
        return getattr(module, member) if member else module
    for names, reason in _OUT_OF_SCOPE.items():
        if name in names.split():
            is_import = operation_at(user_site()) == "IMPORT_FROM"
            raise (_MissingModule if is_import else MissingName)(reason)
    raise AttributeError(f"module 'graphlab' has no attribute {name!r}")
