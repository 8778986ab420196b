"""From an MDP as it was written to the endless chain of samples that a run takes from it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.chain import absorbing, closed_classes, moves, period, reachable
from ac_gq_jax.mdp.episodes import has_episodes, idle_states, lead_back
from ac_gq_jax.mdp.ids import counted, listing, select, state_ids
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.outcomes import divide_rewards, largest_reward, random_moves

LARGE_REWARD = 1000
OFFER_RESTART = "Pass --restart P, such as 0.05, to jump to the start with probability P at each step."


def apply_settings(
    mdp: MDP, *, episodic: bool = True, restart: float = 0.0, rescale_rewards: bool = False, chain: bool = True
) -> tuple[MDP, list[str]]:
    """Return the MDP as the settings change it, and a note on each change. Without a `chain`, all is sampled."""
    check_restart(restart)
    notes = []
    if not episodic and mdp.terminal.any():
        notes.append(
            f"Each terminal state ({_names(mdp, mdp.terminal)}) leads back to the start and pays nothing. Values are "
            "those of this continuing task, and not of one episode."
        )
        mdp = join_episodes(mdp)
    if chain:
        _check_start(mdp)

    largest = largest_reward(mdp, reached_states(mdp) if chain else True)
    if largest == 0 and largest_reward(mdp) > 0:
        notes.append("No reward can be reached from the start, so all policies are equally good.")
    elif rescale_rewards and largest not in (0, 1):
        notes.append(f"Rewards are divided by the largest in size, {largest:g}. Values are in these units.")
        mdp = divide_rewards(mdp, largest)
    elif largest >= LARGE_REWARD:
        notes.append(
            f"Rewards reach {largest:g} in size, and the default step sizes and radius suit rewards near 1. "
            "Pass --rescale-rewards to divide them by the largest."
        )

    if restart:
        notes.append(f"Each step jumps to the start with probability {restart:g}. Expected rewards are unchanged.")
        mdp = _mix_restart(mdp, restart)
    return mdp, notes


def check_restart(restart: float) -> None:
    """Refuse what is not a probability, and 1, under which actions would never matter."""
    if not 0 <= restart < 1:
        raise InputError(f"--restart must lie in [0, 1), but is {restart:g}. Pass a small probability, such as 0.05.")


def join_episodes(mdp: MDP) -> MDP:
    """Return the continuing task in which a terminal state is one like any other, and leads to the start."""
    transition = np.where((mdp.terminal[:, None] & mdp.available)[..., None], mdp.start, mdp.transition)
    return replace(mdp, transition=transition, terminal=np.zeros(mdp.states, bool))


def reached_states(mdp: MDP) -> NDArray:
    """Return the mask of the states that some policy reaches from the start."""
    return reachable(moves(mdp, mdp.available), mdp.start > 0)


def as_chain(mdp: MDP) -> MDP:
    """Return the MDP that a rule is shown, whose terminal states lead back to the start.

    A state that cannot be reached has nothing to learn, so it counts as terminal. It keeps its number.
    """
    if not (ends := mdp.terminal | ~reached_states(mdp)).any():
        return mdp
    return lead_back(replace(_without_rewards(mdp, ends), terminal=ends))


def reached_part(mdp: MDP) -> MDP:
    """Return the MDP without the states that cannot be reached, for assumptions that speak of every state."""
    if (kept := reached_states(mdp)).all():
        return mdp
    mdp, cube = _without_rewards(mdp, ~kept), np.ix_(kept, np.ones(mdp.actions, bool), kept)
    if (drawn := mdp.random_rewards) is not None:
        (state, action, next_state), number = random_moves(mdp), kept.cumsum() - 1
        drawn = np.column_stack([number[state], action, number[next_state], drawn[:, 3:]])
    by_state = {
        name: getattr(mdp, name) for name in ("available", "start", "terminal", "behaviour", "target", "features")
    }
    return replace(
        mdp,
        transition=mdp.transition[cube],
        reward=mdp.reward[cube],
        random_rewards=drawn,
        state_names=select(state_ids(mdp), kept),
        **{name: array[kept] for name, array in by_state.items() if array is not None},
    )


def check_chain(mdp: MDP, *, off_policy: bool = False) -> list[str]:
    """Refuse a chain that gets stuck or has several stationary distributions, and return notes on lesser faults.

    The chain is that of `mdp.behaviour` if `off_policy`, and otherwise of any policy that uses every available action.
    """
    mdp = as_chain(mdp)
    graph = moves(mdp, mdp.behaviour if off_policy else mdp.available)
    under = " under the behaviour policy" if off_policy and not mdp.behaviour[mdp.available].all() else ""
    classes = closed_classes(graph)
    if mdp.states > 1 and (stuck := absorbing(graph)).any():
        several = " and the chain has no unique stationary law" if len(classes) > 1 else ""
        ending = " To end episodes there, mark it in `terminal`, or give it features of 0."
        raise InputError(
            f"The MDP has {counted(stuck.sum(), 'absorbing state')}{under} ({_names(mdp, stuck)}), so a run would "
            f"get stuck{several}. {OFFER_RESTART}{ending if idle_states(mdp).any() else ''}"
        )
    if len(classes) > 1:
        raise InputError(
            f"The chain has no unique stationary law{under}: it has {len(classes)} closed classes of states, such as "
            f"{{{_names(mdp, classes[0])}}} and {{{_names(mdp, classes[1])}}}. {OFFER_RESTART}"
        )

    notes = []
    if (transient := ~classes[0] & ~mdp.terminal).any():
        notes.append(
            f"The chain has {counted(transient.sum(), 'transient state')}{under} ({_names(mdp, transient)}). "
            "The stationary law gives no weight there, so a run learns next to nothing about that part."
        )
    # Episodes are independent of one another, whatever their lengths have in common.
    if not has_episodes(mdp) and (cycle := period(graph, classes[0])) > 1:
        notes.append(
            f"The chain is periodic{under}, with period {cycle}, so it does not mix as both papers assume. "
            f"{OFFER_RESTART}"
        )
    return notes


def _names(mdp: MDP, mask: NDArray) -> str:
    return listing(select(state_ids(mdp), mask))


def _without_rewards(mdp: MDP, states: NDArray) -> MDP:
    drawn = None if mdp.random_rewards is None else mdp.random_rewards[~states[random_moves(mdp)[0]]]
    return replace(mdp, reward=np.where(states[:, None, None], 0, mdp.reward), random_rewards=drawn)


def _mix_restart(mdp: MDP, restart: float) -> MDP:
    """Mix in the jump. It pays the pair's mean reward, so that r(s, a) stays what it was."""
    chance = restart * (mdp.available & ~mdp.terminal[:, None])[..., None]
    jump = chance * mdp.start
    transition = (1 - chance) * mdp.transition + jump
    mean = np.einsum("sat,sat->sa", mdp.transition, mdp.reward)[..., None]
    share = np.divide(jump, transition, out=jump, where=jump > 0)
    if (drawn := mdp.random_rewards) is not None:
        drawn = drawn.copy()
        drawn[:, 3] *= 1 - share[random_moves(mdp)]
        move = tuple(np.unique(random_moves(mdp), axis=1))
        jumps = np.column_stack([*move, share[move], mean[move[:2]]])
        drawn = np.vstack([drawn, jumps[share[move] > 0]])
    return replace(mdp, transition=transition, reward=mdp.reward + share * (mean - mdp.reward), random_rewards=drawn)


def _check_start(mdp: MDP) -> None:
    """Refuse a start that is never left, which no restart can mend."""
    first = mdp.start > 0
    never_left = mdp.states > 1 and first.sum() == 1 and absorbing(moves(mdp, mdp.available))[first].all()
    if never_left or mdp.terminal[first].all():
        raise InputError(
            f"The start (state {_names(mdp, first)}) is absorbing or terminal, so a run would never leave it. "
            "Choose another with --start ID or --start uniform."
        )
