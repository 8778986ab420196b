"""Params that are held as a linear image of themselves, and the check that a rule cannot tell."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.degrees import degrees
from ac_gq_jax.jax_tools.jaxprs import equations, trace

MARKER_SHAPE = (1, 7, 1, 1)  # that of no other array, so a draw of this shape is noise for each weight


@dataclass(frozen=True, kw_only=True)
class Surrogate:
    """Stands for weights in sums and multiples, and in nothing else.

    Attributes:
        marker: None in a run. In `require_linear` it is one more leaf. The surrogate's own code only passes it on, so
            whatever else happens to it was done to every leaf, by code that takes them for weights.
        REMEDY: tells a user what is held this way, and how to get the weights.
    """

    marker: Array | None = None
    REMEDY: ClassVar[str]

    def read(self, leaf: Array) -> Array:
        """Return one of its leaves. A gradient with respect to that is not one with respect to the weights."""
        return leaf if self.marker is None else _without_derivative(leaf)


class _DifferentiatedError(Exception):
    pass


@jax.custom_jvp
def _without_derivative(leaf: Array) -> Array:
    return leaf


@_without_derivative.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise _DifferentiatedError


def require_linear(role: str, function: Callable, *arguments: Any) -> None:
    """Refuse a function that does more with the surrogates among its arguments than add and scale them."""
    if not (surrogates := _surrogates(arguments)):
        return
    marker = jax.ShapeDtypeStruct(MARKER_SHAPE, jnp.result_type(float))
    marked = jax.tree.map(
        lambda node: replace(node, marker=marker) if _is_surrogate(node) else node, arguments, is_leaf=_is_surrogate
    )
    try:
        linear = _is_linear(function, marked) and not _draws_for_each(function, marked)
    except (_DifferentiatedError, TypeError, ValueError, IndexError):  # it ran without markers, so it counts on shapes
        linear = False
    if not linear:
        raise InputError(f"The rule's {role} does more with weights than add and scale them. {surrogates[0].REMEDY}")


def _is_linear(function: Callable, marked: tuple) -> bool:
    """Say whether the markers that come out are linear in those that go in, and nothing else depends on them."""
    traced = trace(function, *marked)
    found = degrees(traced, {one.marker: 1 for one in _surrogates(traced.arguments)})
    markers = {one.marker for one in _surrogates(traced.results)}
    return all(found[result] <= (result in markers) for result in jax.tree.leaves(traced.results))


def _draws_for_each(function: Callable, marked: tuple) -> bool:
    draws = (one for one in equations(jax.make_jaxpr(function)(*marked).jaxpr) if one.primitive.name == "random_bits")
    return any(one.params["shape"] == MARKER_SHAPE for one in draws)


def _is_surrogate(node: Any) -> bool:
    return isinstance(node, Surrogate)


def _surrogates(tree: Any) -> list[Any]:
    return list(filter(_is_surrogate, jax.tree.leaves(tree, is_leaf=_is_surrogate)))
