"""The finite MDP, and the checks on its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.errors import InputError

# Admits probabilities rounded to float32 or typed to six places, and nothing as coarse as 0.99.
ROUNDING = 1e-5
# How far below zero a probability such as 1 − 0.8 − 0.2 can fall, even in float32.
SLIVER = 3e-7
# Numbers that are right to this stay as they are, so a stored MDP loads unchanged.
LAST_BITS = 1e-13


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MDP:
    """A finite MDP with S states and A actions. It is a pytree; build one with `make_mdp` or `load_mdp`.

    Attributes:
        transition: (S, A, S) probabilities. The rows of unavailable actions are zero.
        reward: (S, A, S) rewards, or the means of random ones.
        available: (S, A) mask of the actions that each state has.
        start: (S,) law of the first state.
        terminal: (S,) mask of the states that end an episode. They pay nothing, and loop on themselves, except
            in a rule's task, where they lead to the start.
        behaviour: (S, A) policy that off-policy algorithms sample from.
        features: (S, A, N) features, if the source has its own.
        gamma: the discount, if the source has its own.
        state_names, action_names: the source's ids, if they are not 0, 1, ...
        target: (S, A) policy that off-policy evaluation learns the values of, if the source has one.
        theta0: (N,) weights at which the linear rules start, if the source has its own.
        random_rewards: for the transitions that have several rewards, rows of (state, action, next state, the
            reward's probability given those three, reward).
    """

    transition: Any
    reward: Any
    available: Any
    start: Any
    terminal: Any
    behaviour: Any
    features: Any = None
    gamma: float | None = field(default=None, metadata={"static": True})
    state_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    action_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    target: Any = None
    theta0: Any = None
    random_rewards: Any = None

    def __post_init__(self) -> None:
        """Read what `dataclasses.replace` puts in as `make_mdp` would. Broadcasting would give it another meaning."""
        shape, reward, features = (getattr(one, "shape", None) for one in (self.transition, self.reward, self.features))
        if shape is None or len(shape) != 3:  # a stack of MDPs, or a tree of something else
            return
        if reward is not None and len(reward) < 3:
            if reward != shape[: len(reward)]:
                raise InputError(f"reward must have shape {shape[:1]}, {shape[:2]} or {shape}, but has {reward}.")
            by_move = self.reward.reshape(reward + (1,) * (3 - len(reward))) + np.zeros(shape, self.reward.dtype)
            object.__setattr__(self, "reward", by_move)
        if features is not None and len(features) == 2 and features[0] == shape[0]:
            object.__setattr__(self, "features", self.features[:, None].repeat(shape[1], 1))

    @property
    def states(self) -> int:
        return int(self.available.shape[-2])

    @property
    def actions(self) -> int:
        return int(self.available.shape[-1])


def make_mdp(
    transition: ArrayLike,
    reward: ArrayLike,
    *,
    features: ArrayLike | None = None,
    start: ArrayLike | None = None,
    behaviour: ArrayLike | None = None,
    terminal: ArrayLike | None = None,
    gamma: float | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    target: ArrayLike | None = None,
    theta0: ArrayLike | None = None,
    random_rewards: ArrayLike | None = None,
) -> MDP:
    """Check shapes and probabilities, and return the MDP in float64.

    `transition` is (S, A, S), and `reward` is (S,), (S, A) or (S, A, S). With one action, both may be (S, S).
    `features` are (S, A, N), or (S, N) if they are of the state alone. An all-zero row or a reward of −inf marks an
    unavailable action. By default the first state is the start and the behaviour is uniform over the available actions.
    """
    moves, pays = _chances("transition", transition), _numbers("reward", reward, minus_infinity=True)
    if moves.ndim not in (2, 3) or moves.shape[0] != moves.shape[-1] or not moves.size:
        raise InputError(f"transition must have shape (S, A, S), or (S, S) for one action, but has {moves.shape}.")
    if moves.ndim == 2:
        moves, pays = moves[:, None], pays[:, None] if pays.shape == moves.shape else pays
    states, actions, _ = moves.shape
    ids = _names("state_names", state_names, states)
    pays = _numbers("reward", pays, (states,), (states, actions), moves.shape, minus_infinity=True)
    pays = np.array(np.broadcast_to(pays.reshape(pays.shape + (1,) * (3 - pays.ndim)), moves.shape))
    forbidden = np.isneginf(pays)
    moves[(forbidden & (moves != 0)).any(-1)], pays[forbidden] = 0, 0
    ends = _ends(terminal, states)
    drawn, pays = _random_rewards(random_rewards, moves, pays)
    _refuse_lost_rewards(moves, pays, drawn, ends, ids)
    moves[ends], pays[ends] = np.eye(states)[ends][:, None], 0

    available = np.asarray(moves.any(-1))
    if (stuck := ~available.any(-1)).any():
        raise InputError(
            f"State {(ids or range(states))[stuck.argmax()]} has no action: each has a transition row of zeros or a "
            "reward of -inf. Give it one, or mark it in the mask `terminal`."
        )
    first = np.eye(1, states)[0] if start is None else _chances("start", start, (states,))
    uniform = available / available.sum(-1, keepdims=True)
    table = None if features is None else checked_features(features, states, actions)
    return MDP(
        transition=_probabilities("transition", moves, available),
        reward=pays,
        available=available,
        start=_probabilities("start", first),
        terminal=ends,
        behaviour=uniform if behaviour is None else _policy("behaviour", behaviour, available),
        features=table,
        gamma=None if gamma is None else float(_numbers("gamma", np.squeeze(gamma), ())),
        state_names=ids,
        action_names=_names("action_names", action_names, actions),
        target=None if target is None else _policy("target", target, available),
        theta0=None if theta0 is None else checked_theta0(theta0, table),
        random_rewards=drawn,
    )


def checked_features(features: ArrayLike, states: int, actions: int) -> NDArray:
    """Return (S, A, N) features. Those of the state alone are repeated for each action."""
    table = _numbers("features", features)
    if table.shape[:-1] not in ((states,), (states, actions)) or not table.size:
        raise InputError(
            f"features must have shape ({states}, {actions}, N), or ({states}, N) if they are of the state alone, but "
            f"has {table.shape}."
        )
    return table if table.ndim == 3 else np.repeat(table[:, None], actions, 1)


def _random_rewards(given: ArrayLike | None, moves: NDArray, pays: NDArray) -> tuple[NDArray | None, NDArray]:
    """Return the random rewards of the transitions that can happen, and `pays` with exactly their means."""
    if given is None or not (rows := _numbers("random_rewards", given)).size:
        return None, pays
    if (
        rows.shape[1:] != (5,)
        or (rows[:, :4] < 0).any()
        or ((rows[:, :3] % 1 > 0) | (rows[:, :3] >= moves.shape)).any()
    ):
        raise InputError(
            "Each row of random_rewards must hold the indices of a state, an action and a next state, then a "
            "probability and a reward."
        )
    move = np.ravel_multi_index(tuple(rows[:, :3].T.astype(int)), moves.shape)
    if not (possible := moves.reshape(-1)[move] != 0).any():
        return None, pays
    rows, (listed, group) = rows[possible], np.unique(move[possible], return_inverse=True)

    def named(wrong: NDArray) -> str:
        return str(list(map(int, np.unravel_index(listed[wrong.argmax()], moves.shape))))

    total = np.bincount(group, rows[:, 3])
    if (wrong := np.abs(total - 1) > ROUNDING).any():
        raise InputError(f"The probabilities of the random_rewards of transition{named(wrong)} must sum to 1.")
    rows[:, 3] /= np.where(np.abs(total - 1) > LAST_BITS, total, 1)[group]
    mean, size = (np.bincount(group, rows[:, 3] * paid) for paid in (rows[:, 4], np.abs(rows[:, 4])))
    pays = np.array(pays, order="C")
    if (wrong := (gap := np.abs(pays.flat[listed] - mean)) > ROUNDING * size).any():
        raise InputError(
            f"reward{named(wrong)} must be the mean of that transition's random_rewards, {mean[wrong][0]:.7g}. Change "
            "both alike, or set random_rewards to None."
        )
    pays.flat[listed] = np.where(gap > LAST_BITS * size, mean, pays.flat[listed])
    return rows, pays


def check_gamma(gamma: float, episodic: MDP | None = None, policy: ArrayLike | None = None) -> float:
    """Return the discount, if values are finite under it.

    Pass the MDP as `episodic` if its values stop at terminal states. Then γ may be 1 if every episode ends: under
    `policy`, if only its values are wanted, and otherwise under every policy.
    """
    if 0 <= gamma < 1:
        return gamma
    why = " Without discounting, values need not be finite and neither paper applies." if gamma == 1 else ""
    if gamma == 1 and episodic is not None:
        why += " A rule for the average reward never reads γ, so it can keep the default."
    if gamma == 1 and episodic is not None and episodic.terminal.any():
        if not (endless := endless_states(episodic, policy)).any():
            return gamma
        state = (episodic.state_names or range(episodic.states))[endless.argmax()]
        whose = "some policy" if policy is None else "the policy"
        why = f" It may be 1 only if every episode ends, and from state {state} {whose} goes on for ever."
    raise InputError(f"gamma must lie in [0, 1), but is {gamma:g}.{why} Pass a discount such as --gamma 0.99.")


def endless_states(mdp: MDP, policy: ArrayLike | None = None) -> NDArray:
    """Return the mask of the states from which `policy`, or else some policy, never reaches a terminal state.

    Every episode ends, with probability 1, just when there are none.
    """
    transition, used = np.asarray(mdp.transition), np.asarray(mdp.available if policy is None else policy) > 0
    ending = newly = np.asarray(mdp.terminal)
    leads_out = np.zeros_like(used)
    while newly.any():
        leads_out |= used & transition[..., newly].any(-1)
        newly = ~ending & ((leads_out == used).all(-1) if policy is None else leads_out.any(-1))
        ending = ending | newly
    return ~ending


def _ends(terminal: ArrayLike | None, states: int) -> NDArray:
    flags = np.zeros(states) if terminal is None else _numbers("terminal", terminal, (states,))
    if not np.isin(flags, (0, 1)).all():
        raise InputError("terminal must be a mask, true or false for each state, not a list of states.")
    return flags != 0


def _refuse_lost_rewards(
    moves: NDArray, pays: NDArray, drawn: NDArray | None, ends: NDArray, ids: Sequence[str] | None
) -> None:
    for state in np.flatnonzero(ends).tolist():
        own = pays[state][moves[state] != 0] if moves[state].any() else pays[state, :, state]
        if (own := np.append(own, [] if drawn is None else drawn[drawn[:, 0] == state, 4])).any():
            raise InputError(
                f"State {ids[state] if ids else state} is terminal and has a reward of its own, {own[own != 0][0]:g}, "
                "which would never be paid: an episode ends on entering a terminal state. Set it to 0 and, if it is "
                "meant to be paid, add it to the transitions into that state, in an (S, A, S) reward."
            )


def checked_theta0(theta0: ArrayLike, features: NDArray | None) -> NDArray:
    weights = _numbers("theta0", theta0, *(() if features is None else (features.shape[-1:],)))
    if weights.ndim != 1:
        raise InputError(f"theta0 must have one entry for each feature, but has shape {weights.shape}.")
    return weights


def _policy(name: str, values: ArrayLike, available: NDArray) -> NDArray:
    policy = _chances(name, values, available.shape)
    if policy[~available].any():
        raise InputError(f"{name}{_first((policy != 0) & ~available)} picks an unavailable action: set it to 0.")
    return _probabilities(name, policy)


def _first(mask: NDArray) -> str:
    return str(np.argwhere(mask)[0].tolist()) if mask.ndim else ""


def _names(name: str, values: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    if values is None:
        return None
    names = np.asarray(values).astype(str)
    if names.shape != (count,) or len(set(names)) != count:
        raise InputError(f"{name} must list {count} different names.")
    return tuple(names.tolist())


def _numbers(name: str, values: ArrayLike, *shapes: tuple[int, ...], minus_infinity: bool = False) -> NDArray:
    try:
        array = np.asarray(values).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers.") from error
    if shapes and array.shape not in shapes:
        raise InputError(f"{name} must have shape {' or '.join(map(str, shapes))}, but has {array.shape}.")
    if (wrong := ~np.isfinite(array) & ~(minus_infinity & np.isneginf(array))).any():
        allowed = "finite, or -inf for an unavailable action" if minus_infinity else "finite"
        raise InputError(f"{name}{_first(wrong)} is NaN or infinite. Every entry must be {allowed}.")
    return array


def _chances(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> NDArray:
    """Return the numbers, with 0 for those that only rounding made negative."""
    array = _numbers(name, values, *shapes)
    array[(array < 0) & (array >= -SLIVER)] = 0
    return array


def _probabilities(name: str, rows: NDArray, used: NDArray | bool = True) -> NDArray:
    """Return the rows, with rounding divided out of their sums."""
    if (rows < 0).any():
        raise InputError(f"{name}{_first(rows < 0)} is negative, and must be a probability.")
    sums = np.asarray(rows.sum(-1))
    wrong = np.asarray(used & (np.abs(sums - 1) > ROUNDING))
    if wrong.any():
        raise InputError(f"The probabilities in {name}{_first(wrong)} sum to {sums[wrong][0]:.7g}, and must sum to 1.")
    return rows / np.where(used & (np.abs(sums - 1) > LAST_BITS), sums, 1)[..., None]
