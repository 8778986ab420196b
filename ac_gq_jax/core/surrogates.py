"""Params that are held as a linear image of their weights, and the checks that a rule cannot tell."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.rule import Numbers, Params
from ac_gq_jax.core.sampler_choice import blank_sample
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.callbacks import without_prints
from ac_gq_jax.jax_tools.degrees import degrees
from ac_gq_jax.jax_tools.jaxprs import trace
from ac_gq_jax.jax_tools.runtime import cpu_options

TIMES = 16  # at which a rule is tried


@dataclass(frozen=True, kw_only=True)
class Surrogate:
    """Stands for weights in sums and multiples, and in nothing else. Weights that start away from 0 cannot be scaled.

    Attributes:
        marker: None in a run. In a check it is one more leaf, which the surrogate's own code never reads. So whatever
            happens to it was done to every leaf, by code that takes them for weights. It holds the part of the other
            leaves' sum that comes from the first weights, and that whole sum.
        REMEDY: tells a user what is held this way, and how to get the weights.
    """

    marker: Float[Array, "2"] | None = None
    REMEDY: ClassVar[str]

    def read(self, leaf: Array) -> Array:
        """Return one of its leaves. A gradient with respect to that is not one with respect to the weights."""
        return leaf if self.marker is None else _without_gradient(leaf)

    def direction(self, **leaves: Array) -> Self:
        """Return a change to these weights. None of it comes from the first ones."""
        marker = None if self.marker is None else (0 * self.marker).at[1].add(optax.tree.sum(leaves))
        return replace(self, **leaves, marker=marker)


class _DifferentiatedError(Exception):
    pass


@jax.custom_vjp
def _without_gradient(leaf: Array) -> Array:
    return leaf


def _refuse_gradient(residuals: None, cotangent: Array) -> Any:
    raise _DifferentiatedError


_without_gradient.defvjp(lambda leaf: (leaf, None), _refuse_gradient)


def require_linear(role: str, function: Callable, *arguments: Any) -> None:
    """Refuse a function whose trace does more with the surrogates among its arguments than add and scale them."""
    if not (surrogates := _surrogates(arguments)):
        return
    marker = jax.ShapeDtypeStruct((2,), jax.tree.leaves(surrogates)[0].dtype)
    try:
        linear = _is_linear(function, _with_markers(arguments, lambda node: marker))
    except (_DifferentiatedError, TypeError, ValueError, IndexError):  # it ran without markers, so it counts on shapes
        linear = False
    if not linear:
        raise InputError(f"The rule's {role} may do more with weights than add and scale them. {surrogates[0].REMEDY}")


def _is_linear(function: Callable, marked: tuple) -> bool:
    """Say whether the markers that come out are linear in those that go in, and nothing else depends on them."""
    traced = trace(function, *marked)
    found = degrees(traced, {one.marker: 1 for one in _surrogates(traced.arguments)})
    markers = {one.marker for one in _surrogates(traced.results)}
    return all(found[result] <= (result in markers) for result in jax.tree.leaves(traced.results))


def require_faithful(bound: BoundRule, numbers: Numbers, sampling: str) -> None:
    """Refuse a linear rule that can still tell: one that decays weights, adds noise to them or counts them."""
    if surrogates := _surrogates(bound.param_shapes(numbers)):
        blank = blank_sample(bound, numbers, sampling)  # a reward of 1 moves even weights that start at 0
        sample = jax.tree.map(lambda leaf: np.full(leaf.shape, leaf.dtype.kind == "f", leaf.dtype), blank)
        for role, slips in _slips(bound, numbers, sample).items():
            if slips:
                raise InputError(f"The rule's {role} decays, shifts or counts weights. {surrogates[0].REMEDY}")


@partial(jax.jit, compiler_options=cpu_options(brief=True))
@without_prints
def _slips(bound: BoundRule, numbers: Numbers, sample: Any) -> dict[str, Array]:
    """Say of each function whether it slips at the first params, at some times up to T."""
    plain = bound.start(bound.task(numbers), key := jax.random.key(0))
    marked = _with_markers(plain, lambda node: jnp.full(2, optax.tree.sum(node)))
    still = marked | optax.tree.zeros_like(bound.stepped(marked))

    def slips(call: Callable[[Params], Params], origins: Params) -> Array:
        """The markers must come out as they are defined, and must change nothing else."""
        found, bare = _surrogates(call(marked)), _surrogates(call(plain))
        wanted = [
            replace(one, marker=old.marker.at[1].set(optax.tree.sum(one)))
            for one, old in zip(bare, _surrogates(origins), strict=True)
        ]
        size = optax.tree.norm((bare, _surrogates(plain)), ord=1)
        return optax.tree.norm(optax.tree.sub(found, wanted)) > 256 * jnp.finfo(size.dtype).eps * size

    def at(tick: Array) -> dict[str, Array]:
        task = bound.task(numbers, tick, tick.astype(jnp.uint32), key)
        return {
            "update": slips(lambda params: bound.update(task, params, sample), still),
            "project": slips(lambda params: bound.project(task, params, numbers.get("radius", jnp.inf)), marked),
        }

    ticks = (jnp.linspace(0, 1, TIMES) * (numbers["horizon"] - 1)).astype(int)
    return jax.tree.map(jnp.any, jax.lax.map(at, ticks))


def _with_markers(tree: Any, marker: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda node: replace(node, marker=marker(node)) if _is_surrogate(node) else node, tree, is_leaf=_is_surrogate
    )


def _is_surrogate(node: Any) -> bool:
    return isinstance(node, Surrogate)


def _surrogates(tree: Any) -> list[Any]:
    return list(filter(_is_surrogate, jax.tree.leaves(tree, is_leaf=_is_surrogate)))
