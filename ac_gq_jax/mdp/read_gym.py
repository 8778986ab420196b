"""MDPs from Gymnasium's tabular environments, which list their outcomes in `P[state][action]`."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.chain import reachable
from ac_gq_jax.mdp.ids import start_law
from ac_gq_jax.mdp.limits import require_size
from ac_gq_jax.mdp.model import MDP, make_mdp
from ac_gq_jax.mdp.outcomes import Outcomes, tabulate

END = "end"


def read_gym_id(name: str, start: str | int | None) -> MDP:
    """Return the MDP of a registered environment."""
    try:
        import gymnasium
    except ImportError as error:
        raise InputError("This needs Gymnasium. Install it with: pip install gymnasium") from error
    try:
        env = gymnasium.make(name)
    except (gymnasium.error.Error, ImportError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make this environment. {' '.join(str(error).split())}") from error
    with closing(env):
        return read_env(env, start)


def read_env(env: Any, start: str | int | None) -> MDP:
    """Return the episodic MDP of an environment, wrapped or not.

    Gymnasium flags transitions as `terminated`, not states. A state that episodes enter only with the flag is
    terminal. Where they also pass through it, the flagged transitions lead to one added state, `end`.
    """
    env = _unwrap(env)
    outcomes, terminated = _outcomes(env)
    states, actions = len(env.P), int(outcomes.action.max()) + 1
    require_size(states, actions)
    ids = [str(state) for state in range(states)]

    law = getattr(env, "initial_state_distrib", None)
    if law is None and start is None:
        raise InputError("The environment has no initial_state_distrib. Pass --start ID or --start uniform.")
    law = np.zeros(states) if law is None else np.asarray(law)
    if law.shape != (states,):
        raise InputError(f"initial_state_distrib must have shape ({states},), but has {law.shape}.")
    if start is not None:
        law = start_law(start, ids, _terminal(outcomes, terminated, law))
    terminal = _terminal(outcomes, terminated, law)

    if (diverted := terminated & ~terminal[outcomes.next_state]).any():
        outcomes = outcomes._replace(next_state=np.where(diverted, states, outcomes.next_state))
        law, terminal, ids = np.append(law, 0), np.append(terminal, True), [*ids, END]
    transition, reward = tabulate(outcomes, len(ids), actions)
    return make_mdp(transition, reward, start=law, terminal=terminal, state_names=ids if END in ids else None)


def _unwrap(env: Any) -> Any:
    """Return the bare environment, unless its table would then describe another problem than the user's."""
    while env is not getattr(env, "unwrapped", env):
        from gymnasium import ObservationWrapper, Wrapper, wrappers

        harmless = (
            ObservationWrapper,
            wrappers.Autoreset,
            wrappers.OrderEnforcing,
            wrappers.PassiveEnvChecker,
            wrappers.RecordEpisodeStatistics,
            wrappers.TimeLimit,
        )
        if type(env).step is not Wrapper.step and not isinstance(env, harmless):
            raise InputError(
                f"The wrapper {type(env).__name__} may change rewards or moves, which the table P does not show. "
                "Pass env.unwrapped to leave it out, or pass the changed MDP as arrays."
            )
        env = env.env
    if not hasattr(env, "P"):
        raise InputError(
            f"{type(env).__name__} has no transition table P, so it cannot be solved exactly. "
            "Use a tabular environment, such as FrozenLake, CliffWalking or Taxi."
        )
    if getattr(env, "fickle_passenger", False):
        raise InputError("Taxi's table P does not show the fickle passenger. Make it with fickle_passenger=False.")
    return env


def _outcomes(env: Any) -> tuple[Outcomes, NDArray]:
    """Return the outcomes that can happen, and which of them end the episode."""
    try:
        rows = [
            (state, action, next_state, probability, reward, terminated)
            for state in range(len(env.P))
            for action in (env.P[state] if hasattr(env.P[state], "keys") else range(len(env.P[state])))
            for probability, next_state, reward, terminated in env.P[state][action]
            if probability != 0
        ]
        state, action, next_state, probability, reward, terminated = np.array(rows, float).T
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "P[state][action] must list (probability, next_state, reward, terminated), for states 0, 1, ..."
        ) from error
    wrong = ~np.isin(next_state, np.arange(len(env.P))) | (action < 0) | (action % 1 != 0) | (probability < 0)
    if wrong.any():
        row = rows[wrong.argmax()]
        raise InputError(
            f"P[{row[0]}][{row[1]}] leads to {row[2]} with probability {row[3]}. States must be 0 to "
            f"{len(env.P) - 1}, actions 0, 1, ..., and probabilities at least 0."
        )
    return Outcomes(state.astype(int), action.astype(int), next_state.astype(int), probability, reward), terminated != 0


def _terminal(outcomes: Outcomes, terminated: NDArray, start: NDArray) -> NDArray:
    """Return the states that a flagged transition enters and that no episode goes on from."""
    goes_on = np.zeros((len(start), len(start)), bool)
    goes_on[outcomes.state[~terminated], outcomes.next_state[~terminated]] = True
    return np.isin(np.arange(len(start)), outcomes.next_state[terminated]) & ~reachable(goes_on, start > 0)
