"""Random draws. Each distribution comes with its parameters as attributes, as arrays, and in the shape of an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.attributes import FLOAT32, DTypeName, Ints
from graphlab.dialects.mxnet.registry import Function, attributes_of, mxnet_op, numbered
from graphlab.dialects.mxnet.shaping import at_least_vector
from graphlab.ir.errors import OperatorError
from graphlab.ir.types import Shape, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.distributions import random_gamma, random_poisson


def _draws(*names: str, **fields: Any) -> Callable[[Function], Function]:
    return mxnet_op(*names, takes_ordinal=True, **fields)


def _uniform(shape: Shape, low: Tensor, high: Tensor) -> Tensor:
    return low + (high - low) * core.random_uniform(shape, low.dtype)


def _normal(shape: Shape, loc: Tensor, scale: Tensor) -> Tensor:
    return loc + scale * core.random_normal(shape, loc.dtype)


def _exponential(shape: Shape, rate: Tensor) -> Tensor:
    return -core.log1p(-core.random_uniform(shape, rate.dtype)) / rate


def _gamma(shape: Shape, alpha: Tensor, beta: Tensor) -> Tensor:
    return random_gamma(alpha.broadcast_to(shape), core.call_key(1)) * beta


def _poisson(shape: Shape, rate: Tensor) -> Tensor:
    return random_poisson(rate.broadcast_to(shape), core.call_key())


def _negative_binomial(shape: Shape, failures: Tensor, chance: Tensor) -> Tensor:
    return _poisson(shape, _gamma(shape, failures, (1 - chance) / chance))


def _dispersed_counts(shape: Shape, mean: Tensor, dispersion: Tensor) -> Tensor:
    spread = core.where(dispersion > 0, dispersion, 1)
    return _poisson(shape, core.where(dispersion > 0, _gamma(shape, 1 / spread, spread * mean), mean))


def _by_attributes(name: str, draw: Callable[..., Tensor], *aliases: str) -> Callable[[Function], Function]:
    """Register the forms whose parameters are attributes. The decorated function declares, checks and lists them."""

    def decorate(parameters: Function) -> Function:
        @_draws(f"_random_{name}", f"random_{name}", *aliases, doc=parameters.__doc__)
        @attributes_of(parameters, first=True)
        def shaped(*, shape: Ints = (), dtype: DTypeName = FLOAT32, **attrs: float) -> Tensor:
            working = dtype if is_float(np.dtype(dtype)) else np.float64
            return draw(shape or (1,), *(core.constant(value, working) for value in parameters(**attrs))).astype(dtype)

        @_draws(f"_random_{name}_like", doc=f"{parameters.__doc__} They have the shape and type of ``data``.")
        @attributes_of(parameters)
        def like(data: Tensor, **attrs: float) -> Tensor:
            return shaped(shape=data.shape, dtype=DTypeName(data.dtype.name), **attrs)

        return parameters

    return decorate


def _not_negative(**parameters: float) -> list[float]:
    for name, value in parameters.items():
        if not value >= 0:
            raise OperatorError(f"{name} cannot be {value}")
    return list(parameters.values())


@_by_attributes("uniform", _uniform, "uniform")
def _uniform_parameters(*, low: float = 0.0, high: float = 1.0) -> list[float]:
    """Draws spread evenly from ``low`` up to ``high``."""
    return [low, high]


@_by_attributes("normal", _normal, "normal")
def _normal_parameters(*, loc: float = 0.0, scale: float = 1.0) -> list[float]:
    """Normal draws with the mean ``loc`` and the standard deviation ``scale``."""
    return [loc, *_not_negative(scale=scale)]


@_by_attributes("exponential", _exponential)
def _exponential_parameters(*, lam: float = 1.0) -> list[float]:
    """Exponential draws with the rate ``lam``."""
    return _not_negative(lam=lam)


@_by_attributes("gamma", _gamma)
def _gamma_parameters(*, alpha: float = 1.0, beta: float = 1.0) -> list[float]:
    """Gamma draws with the shape ``alpha`` and the scale ``beta``."""
    return _not_negative(alpha=alpha, beta=beta)


@_by_attributes("poisson", _poisson)
def _poisson_parameters(*, lam: float = 1.0) -> list[float]:
    """Poisson counts with the mean ``lam``."""
    return _not_negative(lam=lam)


@_by_attributes("negative_binomial", _negative_binomial)
def _negative_binomial_parameters(*, k: int = 1, p: float = 1.0) -> list[float]:
    """Counts of the other outcome before one of probability ``p`` has come ``k`` times."""
    return _not_negative(k=k, p=p)


@_by_attributes("generalized_negative_binomial", _dispersed_counts)
def _dispersed_parameters(*, mu: float = 1.0, alpha: float = 1.0) -> list[float]:
    """Counts with the mean ``mu`` and the variance ``mu + alpha * mu**2``."""
    return _not_negative(mu=mu, alpha=alpha)


def _for_each(draw: Callable[..., Tensor], given: list[Tensor], shape: Ints, dtype: str | None) -> Tensor:
    dtype = dtype or (given[0].dtype.name if is_float(given[0].dtype) else FLOAT32)
    parameters = [core.stop_gradient(item).astype(dtype).reshape(item.shape, [1] * len(shape)) for item in given]
    return draw(given[0].shape + shape, *parameters)


@_draws("_sample_uniform", "sample_uniform")
def sample_uniform(low: Tensor, high: Tensor, *, shape: Ints = (), dtype: DTypeName | None = None) -> Tensor:
    """Uniform draws of ``shape`` for each pair of bounds."""
    return _for_each(_uniform, [low, high], shape, dtype)


@_draws("_sample_normal", "sample_normal")
def sample_normal(mu: Tensor, sigma: Tensor, *, shape: Ints = (), dtype: DTypeName | None = None) -> Tensor:
    """Normal draws of ``shape`` for each mean and standard deviation."""
    return _for_each(_normal, [mu, sigma], shape, dtype)


@_draws("_sample_exponential", "sample_exponential")
def sample_exponential(lam: Tensor, *, shape: Ints = (), dtype: DTypeName | None = None) -> Tensor:
    """Exponential draws of ``shape`` for each rate."""
    return _for_each(_exponential, [lam], shape, dtype)


@_draws("_sample_gamma", "sample_gamma")
def sample_gamma(alpha: Tensor, beta: Tensor, *, shape: Ints = (), dtype: DTypeName | None = None) -> Tensor:
    """Gamma draws of ``shape`` for each ``alpha`` and scale ``beta``."""
    return _for_each(_gamma, [alpha, beta], shape, dtype)


@_draws("_sample_poisson", "sample_poisson")
def sample_poisson(lam: Tensor, *, shape: Ints = (), dtype: DTypeName | None = None) -> Tensor:
    """Poisson counts of ``shape`` for each mean."""
    return _for_each(_poisson, [lam], shape, dtype)


@_draws("_random_randint", "random_randint")
def randint(*, low: int, high: int, shape: Ints = (), dtype: DTypeName = DTypeName("int32")) -> Tensor:  # noqa: B008
    """Integers spread evenly from ``low`` up to ``high``."""
    if high <= low:
        raise OperatorError(f"there are no integers from {low} up to {high}")
    return ((core.random_uniform(shape or (1,), np.float64) * float(high - low)).astype(np.int64) + low).astype(dtype)


@_draws("_sample_multinomial", "sample_multinomial", outputs=lambda a: numbered(2) if a.get_prob else ["output"])
def multinomial(
    data: Tensor,
    *,
    shape: Ints = (),
    get_prob: bool = False,
    dtype: DTypeName = DTypeName("int32"),  # noqa: B008
) -> list[Tensor]:
    """Classes drawn by the probabilities along the last axis. ``get_prob`` adds the logarithm of each one's."""
    bounds = core.cumsum(core.stop_gradient(data).astype(np.float64), -1)[..., None, :]
    draws = core.random_uniform((*data.shape[:-1], math.prod(shape), 1), np.float64) * bounds[..., -1:]
    classes = (draws >= bounds[..., :-1]).astype(np.int64).sum(-1)
    results = [classes.astype(dtype), *([core.log(core.take_along_axis(data, classes, -1))] if get_prob else [])]
    return [at_least_vector(result.reshape(data.shape[:-1], shape)) for result in results]


@_draws("_shuffle", "shuffle")
def shuffle(data: Tensor) -> Tensor:
    """The rows in a random order."""
    return core.gather(data, core.argsort(core.random_uniform(data.shape[:1], np.float64), 0))
