"""The functions of ``nd`` and ``sym``: one for each of MXNet's operators, and those that MXNet writes by hand."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.frontend.autograd.backward import require_dense
from graphlab.frontend.dispatch.handles import Handle
from graphlab.frontend.mxnet import control
from graphlab.frontend.mxnet.methods import ARITHMETIC, Arithmetic, split_v2
from graphlab.frontend.mxnet.operators import MXNET, function_for
from graphlab.ir.errors import InputError, MissingName


class Namespace(ModuleType):
    """The operators whose names begin with ``prefix``, and the ``written`` functions, which come first."""

    def __init__(self, name: str, kind: type[Handle], prefix: str, written: Mapping[str, Any] | None = None) -> None:
        super().__init__(name, f"MXNet's {name}.")
        self._kind: Any = kind
        self._prefix = prefix
        vars(self).update(written or {})

    def __getattr__(self, name: str) -> Any:
        if name == "sparse" or name.startswith(("sparse_", "cast_storage")):
            raise MissingName("sparse storage is out of graphlab's scope; use dense arrays")
        if not isinstance(MXNET.get(self._prefix + name), MxnetOperator):
            close = difflib.get_close_matches(name, dir(self), n=1)
            raise MissingName(f"{self.__name__} has no {name!r}" + "".join(f"; did you mean {n!r}?" for n in close))
        function = vars(self)[name] = function_for(self._prefix + name, self._kind)
        return function

    def __dir__(self) -> list[str]:
        names = {name.removeprefix(self._prefix) for name in MXNET if name.startswith(self._prefix)} | set(vars(self))
        return sorted(name for name in names if not name.startswith("_"))


class _Written:
    def __init__(self, kind: type[Handle]) -> None:
        self._kind: Any = kind

    def _call(self, operator: str, /, *inputs: Any, **options: Any) -> Any:
        require_dense(options.pop("stype", None))
        return function_for(operator, self._kind)(*inputs, **options)

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(type(self)) if not name.startswith("_")}


class _Creation(_Written):
    def zeros(self, shape: Any, ctx: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Zeros in a shape, as float32 unless ``dtype`` says otherwise."""
        return self._call("_zeros", shape=shape, ctx=ctx, dtype=dtype, **options)

    empty = zeros

    def ones(self, shape: Any, ctx: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Ones in a shape, as float32 unless ``dtype`` says otherwise."""
        return self._call("_ones", shape=shape, ctx=ctx, dtype=dtype, **options)

    def full(self, shape: Any, val: float, ctx: Any = None, dtype: Any = None, **options: Any) -> Any:
        """``val`` in every element of a shape."""
        return self._call("_full", shape=shape, value=val, ctx=ctx, dtype=dtype, **options)

    def arange(
        self, start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, **options: Any
    ) -> Any:
        """Numbers from ``start`` up to ``stop``, or from 0 up to ``start``, each ``repeat`` times."""
        return self._call("_arange", start=start, stop=stop, step=step, repeat=repeat, **options)

    def linspace(self, start: float, stop: float, num: int, endpoint: bool = True, **options: Any) -> Any:
        """``num`` evenly spaced numbers from ``start`` to ``stop``."""
        return self._call("_linspace", start=start, stop=stop, num=num, endpoint=endpoint, **options)

    def eye(self, N: int, M: int = 0, k: int = 0, **options: Any) -> Any:
        """An ``N`` by ``M`` matrix with ones on the diagonal ``k``."""
        return self._call("_eye", N=N, M=M, k=k, **options)


class _Random(_Written):
    """A distribution's parameters are numbers, or arrays with a draw of ``shape`` for each of their elements."""

    def _draw(self, distribution: str, parameters: Mapping[str, Any], shape: Any, options: dict[str, Any]) -> Any:
        given = [isinstance(item, Handle) for item in parameters.values()]
        if all(given):
            return self._call(f"_sample_{distribution}", *parameters.values(), shape=shape, **options)
        if any(given):
            raise InputError(f"the parameters of {distribution} must be all numbers or all arrays")
        if shape is None:
            shape = (1,) if options.get("out") is None else options["out"].shape
        return self._call(f"_random_{distribution}", shape=shape, **parameters, **options)

    def uniform(self, low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Draws from ``low`` up to ``high``."""
        return self._draw("uniform", {"low": low, "high": high}, shape, {"dtype": dtype, **options})

    def normal(self, loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Draws with mean ``loc`` and standard deviation ``scale``."""
        return self._draw("normal", {"loc": loc, "scale": scale}, shape, {"dtype": dtype, **options})

    def randn(self, *shape: int, **options: Any) -> Any:
        """Normal draws, with the sizes as separate arguments."""
        return self.normal(shape=shape or None, **options)

    def randint(self, low: int, high: int, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Integers from ``low`` up to ``high``, as int32 unless ``dtype`` says otherwise."""
        return self._draw("randint", {"low": low, "high": high}, shape, {"dtype": dtype or np.int32, **options})

    def exponential(self, scale: Any = 1, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Exponential draws with mean ``scale``."""
        return self._draw("exponential", {"lam": 1 / scale}, shape, {"dtype": dtype, **options})

    def gamma(self, alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Gamma draws with shape parameter ``alpha`` and scale ``beta``."""
        return self._draw("gamma", {"alpha": alpha, "beta": beta}, shape, {"dtype": dtype, **options})

    def poisson(self, lam: Any = 1, shape: Any = None, dtype: Any = None, **options: Any) -> Any:
        """Poisson draws with mean ``lam``."""
        return self._draw("poisson", {"lam": lam}, shape, {"dtype": dtype, **options})

    def multinomial(self, data: Any, shape: Any = None, get_prob: bool = False, **options: Any) -> Any:
        """Indices drawn with the probabilities along the last axis, and with ``get_prob`` their log-likelihoods."""
        return self._call("_sample_multinomial", data, shape=shape, get_prob=get_prob, **options)

    def shuffle(self, data: Any, **options: Any) -> Any:
        """The rows in a random order."""
        return self._call("_shuffle", data, **options)


def _as_function(name: str, arithmetic: Arithmetic) -> Callable[..., Any]:
    def function(lhs: Any, rhs: Any, name: str | None = None) -> Any:
        result = arithmetic.compute(lhs, rhs, name)
        if result is NotImplemented:
            raise InputError(f"{function.__name__} cannot take {type(lhs).__name__} and {type(rhs).__name__}")
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"``{name}`` element by element, with broadcasting. Either operand may be a number."
    return function


def concatenate(arrays: Sequence[Any], axis: int = 0, name: str | None = None) -> Any:
    """Join a list of arrays along an axis."""
    return function_for("concat")(*arrays, dim=axis, name=name)


def moveaxis(tensor: Any, source: Any, destination: Any) -> Any:
    """Move axes to new positions, as ``numpy.moveaxis`` does."""
    return np.moveaxis(tensor, source, destination)


def namespace_for(name: str, kind: type[Handle]) -> Namespace:
    """All that ``nd`` and ``sym`` have in common. Functions without inputs give handles of ``kind``."""
    flow = {"foreach": control.foreach, "while_loop": control.while_loop, "cond": control.cond}
    written: dict[str, Any] = {key: _as_function(key, arithmetic) for key, arithmetic in ARITHMETIC.items()}
    written |= {"true_divide": written["divide"], "pow": written["power"], **_Creation(kind).by_name()}
    written |= {"split_v2": split_v2, "concatenate": concatenate, "moveaxis": moveaxis}
    written |= {
        "contrib": Namespace(f"{name}.contrib", kind, "_contrib_", flow),
        "random": Namespace(f"{name}.random", kind, "_random_", _Random(kind).by_name()),
        "linalg": Namespace(f"{name}.linalg", kind, "_linalg_"),
        "image": Namespace(f"{name}.image", kind, "_image_"),
        "op": Namespace(f"{name}.op", kind, ""),
        "_internal": Namespace(f"{name}._internal", kind, ""),
    }
    return Namespace(name, kind, "", written)
