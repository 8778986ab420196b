"""Finds an index out of range, which JAX clips or drops in silence.

`checkify` would also report what is meant, such as an explicit `mode=`. It misses `.at[].subtract`, and in JAX 0.10 it
fails on a `while_loop` or a `checkpoint` that indexes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jaxtyping import Array, Int

from ac_gq_jax.jax_tools.call_sites import Site, site_of
from ac_gq_jax.jax_tools.jaxprs import equations, shapes
from ac_gq_jax.jax_tools.rewriting import apply

Slip = Int[Array, "3"]  # the number of its site, the index, and the length of the axis
NONE = (-1, 0, 0)
CALLS = ("jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Slips:
    """The first slip of a call, or of each of several calls."""

    found: Int[Array, "*calls 3"]
    sites: tuple[str, ...] = field(metadata={"static": True})

    def only_if(self, condition: Array) -> "Slips":
        return Slips(jnp.where(condition, self.found, jnp.asarray(NONE)), self.sites)

    def first(self) -> str | None:
        """Return in words the first slip, if there is one."""
        found = np.asarray(self.found).reshape(-1, 3)
        for site, index, length in found[found[:, 0] >= 0][:1]:
            which = "an index before the start of" if index < 0 else f"index {index} on"
            return f"{which} an axis of length {length} ({self.sites[site]})"
        return None


def slips(function: Callable, *unknown: Any) -> Slips:
    """Return the first index out of range in function(*unknown), of those that do not depend on `unknown`."""
    closed = jax.make_jaxpr(function)(*unknown)
    suspects = dict(_suspects(closed.jaxpr, set(closed.jaxpr.invars), None))
    found = _Checker(list(suspects)).run(closed, jax.tree.leaves(unknown))[1]
    return Slips(found, tuple(map(str, suspects.values())))


def may_slip(jaxpr: Jaxpr) -> bool:
    """Say whether a trace has any index that `slips` would check."""
    return any(_suspects(jaxpr, set(), None))


def _suspects(jaxpr: Jaxpr, unknown: set[Var], enclosing: Site | None) -> Iterator[tuple[int, Site]]:
    """Yield the id and site of each operation that indexes with no stated mode, by nothing that is `unknown`."""

    def known(inputs: Sequence) -> bool:
        return unknown.isdisjoint(one for one in inputs if isinstance(one, Var))

    for equation in jaxpr.eqns:
        indices, inner = _indices(equation, equation.invars), list(jaxprs_in_params(equation.params))
        site = site_of(equation, enclosing) if indices or inner else None
        if indices and known(indices) and site and site.indexes_with_no_mode(equation):
            yield id(equation), site
        tainted = [not known([one]) for one in equation.invars]
        for one in inner:
            if (passed := _passed_on(equation, one, tainted)) is not None:
                yield from _suspects(one, passed, site)
        if any(tainted):
            unknown.update(equation.outvars)


def _passed_on(equation: JaxprEqn, inner: Jaxpr, unknown: list[bool]) -> set[Var] | None:
    """Return the inputs of an inner trace that are unknown, or None if it is unknown whether that trace runs."""
    name = equation.primitive.name
    if not any(unknown):
        return set()
    if name == "scan":  # what it carries may come to depend on any input
        carried = range(fixed := equation.params["num_consts"], fixed + equation.params["num_carry"])
        unknown = [flag or place in carried for place, flag in enumerate(unknown)]
    elif name == "cond" and not unknown[0]:
        unknown = unknown[1:]
    elif name not in CALLS:
        return None
    return set(compress(inner.invars, unknown))


def _indices(equation: JaxprEqn, inputs: Sequence) -> Sequence:
    name = equation.primitive.name
    if name == "gather" or name.startswith("scatter"):
        return inputs[1:2]
    return {"dynamic_slice": inputs[1:], "dynamic_update_slice": inputs[2:]}.get(name, ())


def _windows(equation: JaxprEqn) -> tuple[Sequence[int], Sequence[int]]:
    """Return the axes that an operation indexes, and how far it reaches along each of its operand's."""
    name, params, (operand, *others) = equation.primitive.name, equation.params, shapes(equation.invars)
    if name == "gather":
        return params["dimension_numbers"].start_index_map, params["slice_sizes"]
    if name.startswith("dynamic"):
        return range(operand.ndim), params.get("slice_sizes", others[0].shape)
    numbers = params["dimension_numbers"]
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    widths = (others[1].shape[axis] for axis in numbers.update_window_dims)
    return numbers.scatter_dims_to_operand_dims, [1 if i in single else next(widths) for i in range(operand.ndim)]


def _earlier(one: Slip, other: Slip) -> Slip:
    return jnp.where(one[0] >= 0, one, other)


class _Checker:
    """Evaluates a trace, and carries the first slip through its loops and branches."""

    def __init__(self, suspects: list[int]) -> None:
        self.suspects = suspects

    def run(self, traced: ClosedJaxpr | Jaxpr, inputs: Sequence) -> tuple[list, Slip]:
        jaxpr, constants = (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))
        slip = jnp.asarray(NONE)

        def read(variables: Sequence) -> list:
            return [one.val if isinstance(one, Literal) else values[one] for one in variables]

        for equation in jaxpr.eqns:
            given = read(equation.invars)
            values.update(zip(equation.outvars, apply(equation, *given), strict=True))
            if id(equation) in self.suspects:
                slip = _earlier(slip, self.check(equation, given))
            elif self.holds_suspects(equation):
                slip = _earlier(slip, self.inside(equation, given))
        return read(jaxpr.outvars), slip

    def holds_suspects(self, equation: JaxprEqn) -> bool:
        inner = (one for jaxpr in jaxprs_in_params(equation.params) for one in equations(jaxpr))
        return any(id(one) in self.suspects for one in inner)

    def check(self, equation: JaxprEqn, inputs: Sequence) -> Slip:
        axes, widths = _windows(equation)
        given = [jnp.asarray(one, int) for one in _indices(equation, inputs)]
        starts = jnp.stack(given, -1) if equation.primitive.name.startswith("dynamic") else given[0]
        if not starts.size:
            return jnp.asarray(NONE)
        lengths, reach = (np.take(sizes, list(axes)) for sizes in (np.shape(inputs[0]), widths))
        index = jnp.where(starts < 0, starts, starts + reach - 1).reshape(-1)
        length = jnp.broadcast_to(lengths, starts.shape).reshape(-1)
        place = jnp.argmax(outside := (index < 0) | (index >= length))
        slip = jnp.array([self.suspects.index(id(equation)), index[place], length[place]])
        return jnp.where(outside[place], slip, jnp.asarray(NONE))

    def inside(self, equation: JaxprEqn, inputs: Sequence) -> Slip:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)[1]
        if name == "cond":
            branches = [partial(lambda one: self.run(one, inputs[1:])[1], one) for one in params["branches"]]
            return jax.lax.switch(inputs[0], branches)
        if name == "scan":
            return self.inside_scan(params, inputs)
        return self.inside_while(params, inputs) if name == "while" else jnp.asarray(NONE)

    def inside_scan(self, params: dict[str, Any], inputs: Sequence) -> Slip:
        fixed, carried = params["num_consts"], params["num_carry"]

        def step(carry: tuple[list, Slip], items: Sequence) -> tuple[tuple[list, Slip], None]:
            outputs, slip = self.run(params["jaxpr"], [*inputs[:fixed], *carry[0], *items])
            return (outputs[:carried], _earlier(carry[1], slip)), None

        first = list(inputs[fixed : fixed + carried]), jnp.asarray(NONE)
        return jax.lax.scan(step, first, inputs[fixed + carried :], params["length"], params["reverse"])[0][1]

    def inside_while(self, params: dict[str, Any], inputs: Sequence) -> Slip:
        if params["cond_jaxpr"].out_avals[0].shape:  # under vmap, the lanes that have ended go on computing
            return jnp.asarray(NONE)
        tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def test(state: list, slip: Slip) -> tuple[Array, list, Slip]:
            [goes_on], found = self.run(params["cond_jaxpr"], [*inputs[:tested], *state])
            return goes_on, state, _earlier(slip, found)

        def step(carry: tuple[Array, list, Slip]) -> tuple[Array, list, Slip]:
            return test(*self.run(params["body_jaxpr"], [*inputs[tested:fixed], *carry[1]]))

        first = test(list(inputs[fixed:]), jnp.asarray(NONE))
        return jax.lax.while_loop(lambda carry: carry[0] & (carry[2][0] < 0), step, first)[2]
