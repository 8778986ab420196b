"""`bind`: from a rule's name and the settings of `run` to the pure core."""

from typing import Any

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core.cells import make_cell, settings_of
from ac_gq_jax.core.index_check import check_indices
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.simulation import Simulation
from ac_gq_jax.jax_tools.callbacks import failures_reported
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.sweep.progress import say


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
    with on_host(), failures_reported():
        cell = make_cell(found, code, settings)
        check_indices([cell])
        say(cell.model.notes)
        return Simulation(
            cell, settings_of(found), single=settings.get("dtype") == "float32", built_in=code is not None
        )
