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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MDP:
    """A finite MDP with S states and A actions. It is a pytree; build one with `make_mdp` or `load_mdp`.

    Attributes:
        transition: (S, A, S) probabilities. The rows of unavailable actions are zero.
        reward: (S, A, S) rewards.
        available: (S, A) mask of the actions that each state has.
        start: (S,) law of the first state.
        terminal: (S,) mask of the states that end an episode. They loop on themselves and pay nothing.
        behaviour: (S, A) policy that off-policy algorithms sample from.
        features: (S, A, N) features, if the source has its own.
        gamma: the discount, if the source has its own.
        state_names, action_names: the source's ids, if they are not 0, 1, ...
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
) -> MDP:
    """Check shapes and probabilities, and return the MDP in float64.

    `transition` is (S, A, S), where an all-zero row is an unavailable action. `reward` is (S, A) or (S, A, S).
    By default the first state is the start and the behaviour is uniform over the available actions.
    """
    moves = _numbers("transition", transition)
    if moves.ndim != 3 or moves.shape[0] != moves.shape[2] or not moves.size:
        raise InputError(f"transition must have shape (S, A, S), but has {moves.shape}.")
    states, actions, _ = moves.shape
    pays = _numbers("reward", reward, (states, actions), moves.shape)
    pays = np.array(np.broadcast_to(pays if pays.ndim == 3 else pays[..., None], moves.shape))
    flags = np.zeros(states) if terminal is None else _numbers("terminal", terminal, (states,))
    if not np.isin(flags, (0, 1)).all():
        raise InputError("terminal must be a mask, true or false for each state, not a list of states.")
    ends = flags != 0
    moves[ends], pays[ends] = np.eye(states)[ends][:, None], 0

    available = np.asarray(moves.any(-1))
    if not available.any(-1).all():
        raise InputError(
            f"State {np.argmin(available.any(-1))} has no action: all its transition rows are zero. "
            "Give it one, or mark it in the mask `terminal`."
        )
    first = np.eye(1, states)[0] if start is None else _numbers("start", start, (states,))
    uniform = available / available.sum(-1, keepdims=True)
    policy = uniform if behaviour is None else _numbers("behaviour", behaviour, (states, actions))
    if policy[~available].any():
        raise InputError(f"behaviour{_first((policy != 0) & ~available)} picks an unavailable action: set it to 0.")
    if features is not None:
        features = _numbers("features", features)
        if features.ndim != 3 or features.shape[:2] != (states, actions) or not features.size:
            raise InputError(f"features must have shape ({states}, {actions}, N), but has {features.shape}.")
    return MDP(
        transition=_probabilities("transition", moves, available),
        reward=pays,
        available=available,
        start=_probabilities("start", first),
        terminal=ends,
        behaviour=_probabilities("behaviour", policy),
        features=features,
        gamma=None if gamma is None else float(_numbers("gamma", np.squeeze(gamma), ())),
        state_names=_names("state_names", state_names, states),
        action_names=_names("action_names", action_names, actions),
    )


def check_gamma(gamma: float) -> float:
    """Return the discount, if values are finite under it."""
    if not 0 <= gamma < 1:
        why = " Without discounting, values need not be finite and neither paper applies." if gamma == 1 else ""
        raise InputError(f"gamma must lie in [0, 1), but is {gamma:g}.{why} Pass a discount such as --gamma 0.99.")
    return gamma


def _first(mask: NDArray) -> str:
    return str(np.argwhere(mask)[0].tolist()) if mask.ndim else ""


def _names(name: str, values: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    if values is None:
        return None
    names = np.asarray(values).astype(str)
    if names.shape != (count,) or len(set(names)) != count:
        raise InputError(f"{name} must list {count} different names.")
    return tuple(names.tolist())


def _numbers(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> NDArray:
    try:
        array = np.asarray(values).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers.") from error
    if shapes and array.shape not in shapes:
        raise InputError(f"{name} must have shape {' or '.join(map(str, shapes))}, but has {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name}{_first(~np.isfinite(array))} is NaN or infinite. Every entry must be finite.")
    return array


def _probabilities(name: str, rows: NDArray, used: NDArray | bool = True) -> NDArray:
    """Return the rows, with rounding divided out of their sums."""
    if (rows < 0).any():
        raise InputError(f"{name}{_first(rows < 0)} is negative, and must be a probability.")
    sums = np.asarray(rows.sum(-1))
    wrong = np.asarray(used & (np.abs(sums - 1) > ROUNDING))
    if wrong.any():
        raise InputError(f"The probabilities in {name}{_first(wrong)} sum to {sums[wrong][0]:.7g}, and must sum to 1.")
    # Rows that are right to the last few bits stay as they are, so a stored MDP loads unchanged.
    return rows / np.where(used & (np.abs(sums - 1) > 1e-13), sums, 1)[..., None]
