"""A short run of a user's rule before its sweep, which finds an index out of range.

The run may miss a rare state or a late step. So an index that depends on the sample alone is also tried on the MDP's
transitions, and one that depends on the step alone at the last step.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core import step
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.rule import ROLES, Numbers, Params, Sample
from ac_gq_jax.core.sampler_choice import make_sampler
from ac_gq_jax.core.sampling import BLOCK, Sampler, at_tick
from ac_gq_jax.core.step import State
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.callbacks import without_prints
from ac_gq_jax.jax_tools.indexing import Slips, slips
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling.listing import list_samples

TRANSITIONS = 2**12  # tried beside the run. A fixed number, so that MDPs of one shape share a program
REMEDY = (
    "JAX would clip or drop it in silence. Make the array large enough, or if that is meant, say so: "
    'x.at[i].get(mode="clip"), or x.at[i].set(y, mode="drop").'
)


def check_indices(cells: Sequence[Cell]) -> None:
    """Refuse a rule that indexes out of range, on any MDP or at any value of its own settings."""
    longest: dict[int, dict[tuple, Cell]] = {}
    for cell in sorted(cells, key=lambda cell: cell.settings["horizon"]):
        if cell.bound.program.indexes:
            own = tuple(cell.numbers[name] for name in cell.bound.program.own_numbers)
            longest.setdefault(id(cell.bound), {})[own] = cell
    for same_bound in longest.values():
        _check_cells(list(same_bound.values()))


def _check_cells(cells: list[Cell]) -> None:
    bound, sampling = cells[0].bound, cells[0].settings["sampling"]
    sampler = make_sampler(bound, cells[0].numbers, "iid" if sampling == "mean" else sampling).cast(np.float64)
    one_transition = sampling != "synchronous" and not bound.rule.sampler
    listed = _some_transitions(bound.shared.mdp, bool(bound.rule.policy)) if one_transition else None
    for cell in cells:
        final_tick = np.int64(bound.rule.clock.ticks(bound.settings, cell.numbers["horizon"])) - 1
        found = _trial(bound, sampler, cell.numbers, final_tick, listed)
        for role in ("sampler", *ROLES, "diagnostics", "step size"):
            for slip in filter(None, (one.first() for one in found.get(role, []))):
                raise InputError(f"The rule's {role} uses {slip}. {REMEDY}")


def _some_transitions(mdp: MDP, own_policy: bool) -> Sample:
    """Return transitions that can be drawn, spread evenly over them all, each with the last of its next actions."""
    taken = mdp.available if own_policy else mdp.behaviour > 0
    listed = list_samples(mdp, next_actions=False).samples
    possible = np.flatnonzero(taken[listed.state, listed.action])
    chosen = possible[np.linspace(0, len(possible) - 1, TRANSITIONS).round().astype(int)]
    listed = jax.tree.map(lambda column: column[chosen], listed)
    last_action = np.where(taken, np.arange(mdp.actions, dtype=np.int32), 0).max(-1)
    return listed._replace(next_action=last_action[listed.next_state])


@partial(jax.jit, compiler_options=cpu_options(brief=True))
@without_prints
def _trial(
    bound: BoundRule, sampler: Sampler, numbers: Numbers, final_tick: Array, listed: Sample | None
) -> dict[str, list[Slips]]:
    """Return each function's indices out of range."""
    key = jax.random.key(0)
    first = step.init(bound, sampler, numbers, key)
    last, (samples, along_run) = jax.lax.scan(partial(_checked_tick, bound, sampler), first, length=BLOCK)

    def update(tick: Array, params: Params, key: Array, sample: Sample) -> Params:
        return bound.update(bound.task(numbers, tick, jnp.uint32(0), key), params, sample)

    def on_transition(sample: Sample) -> Slips:
        return slips(lambda *unknown: update(*unknown, sample), final_tick, first.params, key)  # type: ignore[call-arg]

    at_last_step = slips(partial(update, final_tick), first.params, key, jax.tree.map(lambda leaf: leaf[0], samples))
    found = along_run | {"start": [slips(lambda: bound.start(bound.task(numbers), key))]}
    found["update"].append(at_last_step)
    last_time = bound.task(numbers, final_tick).step
    found["step size"] = [slips(lambda: bound.step_sizes(numbers, last_time, first.params))]
    if listed is not None:
        found["update"].append(jax.vmap(on_transition)(listed))
    ends = jax.tree.map(lambda *both: jnp.stack(both), first.params, last.params)
    return found | jax.vmap(partial(_outside_update, bound, numbers))(ends)


def _checked_tick(
    bound: BoundRule, sampler: Sampler, state: State, _: None
) -> tuple[State, tuple[Sample, dict[str, list[Slips]]]]:
    """Take a tick of the first block, unless the run is over. Return its sample, and what its indices did."""
    noise, task = at_tick(state.noise, state.tick), bound.task(state.numbers, state.tick)
    draw = partial(sampler.draw, task, state.params, state.position, noise)
    sample, _ = draw()
    told, last_state = step.update_task(bound, sampler, state, noise), sampler.last_state(state.position)

    def update() -> Params:
        return bound.update(told, bound.between_episodes(told, state.params, last_state, sample), sample)

    found = {"update": slips(update)}
    if bound.rule.sampler:
        found["sampler"] = slips(draw)
    if bound.rule.project:
        moved = step.move(state.params, update(), bound.step_sizes(state.numbers, task.step, state.params))
        found["project"] = slips(lambda: bound.project(task, moved, state.numbers.get("radius", math.inf)))
    within = task.tick.updates < state.numbers["horizon"]
    later = jax.tree.map(partial(jnp.where, within), step.take_step(bound, sampler, state, noise), state)
    return later, (sample, {role: [one.only_if(within)] for role, one in found.items()})


def _outside_update(bound: BoundRule, numbers: Numbers, params: Params) -> dict[str, list[Slips]]:
    task, policy = bound.task(numbers), bound.rule.policy
    view = bound.view(task, params)
    found = {
        "output": [slips(lambda: bound.view(task, params))],
        "residuals": [slips(lambda: bound.residuals(task, view))],
        "errors": [slips(lambda: bound.scalar_errors(task, view))],
        "diagnostics": [slips(partial(bound.diagnose, task, view, last=last)) for last in (False, True)],
    }
    if policy:
        states = jnp.arange(task.mdp.states, dtype=jnp.int32)
        found["policy"] = [jax.vmap(lambda state: slips(lambda: policy(task, params, state)))(states)]
    return found
