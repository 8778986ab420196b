"""MDPs from Gymnasium's tabular environments, which list their outcomes in `P[state][action]`."""

import ast
import inspect
import re
from collections.abc import Mapping
from contextlib import closing
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.chain import reachable
from ac_gq_jax.mdp.ids import start_law
from ac_gq_jax.mdp.limits import require_size
from ac_gq_jax.mdp.model import MDP, SLIVER, make_mdp
from ac_gq_jax.mdp.outcomes import Outcomes, tabulate

END = "end"


def read_gym_id(spec: str, start: str | int | None) -> MDP:
    """Return the MDP of a registered environment, given as `ID` or `ID,NAME=VALUE,...`."""
    try:
        import gymnasium
    except ImportError as error:
        raise InputError("This needs Gymnasium. Install it with: pip install gymnasium") from error
    name, *pairs = re.split(r"\s*,\s*(?=\w+\s*=)", spec)
    if "," in name:
        raise InputError("Write each argument as NAME=VALUE, as in gym:FrozenLake-v1,is_slippery=False.")
    arguments = {key.strip(): _value(text.strip()) for key, _, text in (pair.partition("=") for pair in pairs)}
    try:
        env = gymnasium.make(name, **arguments)
    except Exception as error:  # an environment may refuse its arguments in any way
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"Gymnasium cannot make this environment. Check its name and arguments. {cause}") from error
    with closing(env):
        _check_switches(env, arguments)
        return read_env(env, start)


def read_env(env: Any, start: str | int | None) -> MDP:
    """Return the episodic MDP of an environment, wrapped or not."""
    env = _unwrap(env)
    law = getattr(env, "initial_state_distrib", None)
    mdp = read_table(env.P, start, law)
    if law is None and start is None:  # `reset` has a start of its own, which the table's default might contradict
        raise InputError("The environment has no initial_state_distrib. Pass --start ID or --start uniform.")
    return mdp


def is_table(source: Any) -> bool:
    """Say whether this is a bare table `P`: a dict by state, or a list of dicts by action."""
    if isinstance(source, Mapping):
        return bool(source) and all(isinstance(state, Integral) for state in source)
    return isinstance(source, list | tuple) and bool(source) and all(type(row) is dict for row in source)


def read_table(table: Any, start: str | int | None, own_law: Any = None) -> MDP:
    """Return the episodic MDP of a table `P`, and of its environment's start law if that is known.

    Gymnasium flags transitions as `terminated`, not states. A state that episodes enter only with the flag is
    terminal. Where they also start in it or pass through it, the flagged transitions lead to one added state, `end`.
    """
    outcomes, terminated = _outcomes(table)
    states, actions = len(table), int(outcomes.action.max()) + 1
    require_size(states, actions)
    ids = [str(state) for state in range(states)]
    if own_law is not None and np.shape(own_law) != (states,):
        raise InputError(f"initial_state_distrib must have shape ({states},), but has {np.shape(own_law)}.")
    law, terminal = _start_and_ends(outcomes, terminated, ids, start, own_law)

    if (diverted := terminated & ~terminal[outcomes.next_state]).any():
        outcomes = outcomes._replace(next_state=np.where(diverted, states, outcomes.next_state))
        law, terminal, ids = np.append(law, 0), np.append(terminal, True), [*ids, END]
    # Gymnasium never pays a terminal state's own rewards either, so nothing is lost.
    arrays = tabulate(outcomes.select(~terminal[outcomes.state]), len(ids), actions)
    return make_mdp(**arrays, start=law, terminal=terminal, state_names=ids if END in ids else None)


def _value(text: str) -> Any:
    """Return a Python literal, such as False or ["SF", "HG"], or else the text itself, such as 8x8."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (SyntaxError, TypeError, ValueError):
        return text


def _check_switches(env: Any, arguments: dict[str, Any]) -> None:
    """Refuse a word such as `no` for a switch, which the environment would take for true."""
    for name, parameter in inspect.signature(type(env.unwrapped).__init__).parameters.items():
        if isinstance(parameter.default, bool) and isinstance(arguments.get(name), str):
            raise InputError(f"{name} must be True or False, not {arguments[name]!r}.")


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


def _outcomes(table: Any) -> tuple[Outcomes, NDArray]:
    """Return the outcomes that can happen, and which of them end the episode."""
    try:
        rows = [
            (state, action, next_state, probability, reward, terminated)
            for state in range(len(table))
            for action in (table[state] if hasattr(table[state], "keys") else range(len(table[state])))
            for probability, next_state, reward, terminated in table[state][action]
            if not -SLIVER <= probability <= 0
        ]
        state, action, next_state, probability, reward, terminated = np.array(rows, float).T
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "P[state][action] must list (probability, next_state, reward, terminated), for states 0, 1, ..."
        ) from error
    wrong = ~np.isin(next_state, np.arange(len(table))) | (action < 0) | (action % 1 != 0) | ~(probability > 0)
    if wrong.any():
        row = rows[wrong.argmax()]
        raise InputError(
            f"P[{row[0]}][{row[1]}] leads to {row[2]} with probability {row[3]}. States must be 0 to "
            f"{len(table) - 1}, actions 0, 1, ..., and probabilities at least 0."
        )
    return Outcomes(state.astype(int), action.astype(int), next_state.astype(int), probability, reward), terminated != 0


def _start_and_ends(
    outcomes: Outcomes, terminated: NDArray, ids: list[str], start: str | int | None, own_law: Any
) -> tuple[NDArray, NDArray]:
    """Return the start law, and the mask of the states that the flag enters and that no episode goes on from."""
    states = np.arange(len(ids))
    flagged = np.isin(states, outcomes.next_state[terminated])
    acts = (outcomes.next_state != outcomes.state) | (outcomes.reward != 0)
    idle = flagged & ~np.isin(states, outcomes.state[acts])  # like a hole of FrozenLake: no episode can start here
    goes_on = np.zeros((len(ids), len(ids)), bool)
    goes_on[outcomes.state[~terminated], outcomes.next_state[~terminated]] = True
    # Without a law, any state that the flag never enters may be a start.
    live = reachable(goes_on, ~flagged if own_law is None else np.asarray(own_law) > 0)

    if start is None and own_law is not None:
        law = np.asarray(own_law)
    elif str(start).strip() == "uniform" and live.any():
        law = start_law("uniform", ids, flagged & ~live)
    else:
        law = start_law(int(idle.argmin()) if start is None else start, ids, idle & ~live)
    return law, flagged & ~live & ~reachable(goes_on, law > 0)
