"""`bind`: from a rule's name and the settings of `run` to the pure core."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core import simulation
from ac_gq_jax.core.cells import make_cell, settings_of
from ac_gq_jax.core.index_check import check_indices
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.errors import InputError, NotPredictable, Unsupported
from ac_gq_jax.jax_tools.callbacks import failures_reported
from ac_gq_jax.jax_tools.pytrees import in_precision
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.prediction import expectation
from ac_gq_jax.prediction.moments import fixed_point
from ac_gq_jax.sweep.progress import say


class Simulation(simulation.Simulation):
    __doc__ = simulation.Simulation.__doc__

    def expected(self, error: str, *, judge: str = "last", **numbers: Any) -> Array:
        """Return the exact mean of an error at the horizon, or with `judge="average"` over the steps before it.

        The rule must be affine, with a polynomial error, or else be bound with `sampling="mean"`. `numbers` are as
        in `init`, and it can be differentiated in them.
        """
        if judge not in ("last", "average"):
            raise InputError(f"judge must be last or average, not {judge!r}.")
        first = self.init(self.keys(1)[0], **numbers)
        with on_host():
            wanted = expectation.wanted_of(self._cell, error, judge == "last")
            affine = self._affine(wanted, "radius" in first.numbers, first.params)
        bound, sampler = self._for(first)
        bound, constant, schedules = expectation.held_steps(jax.tree.map(jnp.asarray, bound), first.numbers)
        with jax.default_matmul_precision("highest"):
            if affine is None:
                first = first._replace(numbers=constant)
                return expectation.error_of_run(bound, sampler, first, wanted, schedules, lambda tick: None)[0]
            law = jax.tree.map(jnp.asarray, in_precision(affine.dynamics.law, bound.shared.gamma.dtype))
            dynamics = replace(affine.dynamics, bound=bound, law=law, numbers=constant, params=first.params)
            start = dynamics.flatten(first.params)
            centre = fixed_point(*jax.lax.stop_gradient((dynamics, start)))
            return expectation.affine_mean(affine._replace(dynamics=dynamics), wanted, start, centre, schedules)

    def _affine(self, wanted: expectation.Wanted, projects: bool, params: Any) -> expectation.Affine | None:
        """Return None if there is just one path to follow."""
        cell = self._cell
        try:
            if projects:
                raise NotPredictable("there is a projection")
            if len(jax.tree.leaves(params)) != len(jax.tree.leaves(cell.bound.param_shapes(cell.numbers))):
                raise NotPredictable("these numbers give it other params than those that it was bound with")
            return expectation.as_affine(cell, wanted)
        except NotPredictable as reason:
            if self.settings["sampling"] == "mean" and not expectation.starts_at_random(cell):
                return None
            raise Unsupported(
                f"`expected` has no exact answer here, since {reason}. Average `errors` over runs of `step`."
            ) from None


def bind(rule: str | Rule, **settings: Any) -> Simulation:
    """Check and prepare a rule on the host, and return it as pure functions.

    Args:
        rule: a built-in rule's name, a `Rule`, or "FILE.py:NAME".
        settings: those of `run`, with one value each. `horizons` is by default the longest of the rule's own.

    >>> import jax
    >>> sim = bind("td", horizons=100)
    >>> first = sim.init(sim.keys(1)[0])
    >>> last, _ = jax.lax.scan(lambda state, _: (sim.step(state), None), first, length=100)
    >>> bool(sim.errors(last)["mspbe"] < sim.errors(first)["mspbe"])
    True
    """
    found, _, code = find_rule(rule)
    for name in ("beside", "device"):
        if settings.get(name) is not None:
            raise InputError(f"`bind` returns one rule's functions, to run where you call them, so it takes no {name}.")
    with on_host(), failures_reported():
        cell = make_cell(found, code, settings)
        check_indices([cell])
        say(cell.model.notes)
        built_in = code is not None and not cell.functions()
        return Simulation(cell, settings_of(found), single=settings.get("dtype") == "float32", built_in=built_in)
