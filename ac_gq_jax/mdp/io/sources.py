"""From a user's description of an MDP to the MDP."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.builtin import baird, frozen_lake, garnet, leaky, random_walk
from ac_gq_jax.mdp.episodes import with_ends, with_features
from ac_gq_jax.mdp.exact import behaviour_law
from ac_gq_jax.mdp.ids import start_law, state_ids
from ac_gq_jax.mdp.io.layouts import check_layout
from ac_gq_jax.mdp.io.read_arrays import read_arrays
from ac_gq_jax.mdp.io.read_csv import read_csv
from ac_gq_jax.mdp.io.read_gym import is_table, read_env, read_gym_id, read_table
from ac_gq_jax.mdp.io.read_npz import read_npz
from ac_gq_jax.mdp.io.read_quantecon import is_discrete_dp, read_discrete_dp
from ac_gq_jax.mdp.limits import require_size
from ac_gq_jax.mdp.model import MDP, checked_theta0, make_mdp

FIXED = {"frozen-lake": frozen_lake, "baird": baird}
WALK = re.compile(r"random-walk(?::\s*([1-9]\d*))?")
FILES = (".npz", ".csv", ".tsv")
LEAKY_GAMMA = 0.9


def load_mdp(
    source: Any,
    *,
    mdp_seed: int = 0,
    reward_range: tuple[float, float] = (0.0, 1.0),
    start: str | int | None = None,
    layout: str | None = None,
    gamma: float | None = None,
    features: ArrayLike | None = None,
) -> MDP:
    """Return the MDP that `source` describes, as it is written.

    A state whose every action stays there and pays 0 is terminal, unless it is the only one or has nonzero features.

    Args:
        source: `garnet:S,A,B`, `frozen-lake`, `baird`, `leaky`, `random-walk[:N]`, `gym:ID[,NAME=VALUE...]`, the path
            of a .csv or .npz file, a Gymnasium environment or its table `P`, a QuantEcon `DiscreteDP`, an MDP, a pair
            `(transition, reward)`, or a mapping with the keys of an .npz file. In memory, transitions and rewards
            may be lists of sparse matrices or object arrays of matrices, one per action.
        mdp_seed, reward_range: which Garnet is drawn.
        start: the id of the first state, `uniform`, or the behaviour's `stationary` distribution, in place of the
            source's own start.
        layout: the order of the axes of dense 3-D transitions and rewards: `sas`, `ass` or `ssa`. By default it is
            `sas`, or `ass` beside matrices per action, and is refused if another order would give another MDP.
        gamma: the discount that `leaky` is built for, 0.9 by default. No other source depends on it.
        features: an array, in place of the source's own. It may leave out the terminal states.
    """
    check_layout(layout)
    stationary = str(start).strip() == "stationary"
    mdp = _read(source, mdp_seed, reward_range, None if stationary else start, layout, gamma)
    mdp = with_ends(mdp) if features is None else with_features(mdp, features)
    if stationary and "stationary" not in state_ids(mdp):
        if mdp.terminal.any():
            raise InputError(
                "--start stationary is for an MDP without terminal states. Its start is part of its chain."
            )
        return replace(mdp, start=behaviour_law(mdp).sum(-1))
    if start is None or _is_gymnasiums(source):  # there the start decides which states end an episode
        return mdp
    return replace(mdp, start=start_law(start, state_ids(mdp), mdp.terminal))


def _is_gymnasiums(source: Any) -> bool:
    named = isinstance(source, str | os.PathLike) and os.fspath(source).startswith("gym:")
    return named or is_table(source) or hasattr(source, "unwrapped") or hasattr(source, "P")


def _read(
    source: Any,
    seed: int,
    reward_range: tuple[float, float],
    start: str | int | None,
    layout: str | None,
    gamma: float | None,
) -> MDP:
    if isinstance(source, str | os.PathLike):
        spec = os.fspath(source)
        try:
            if spec.startswith("gym:"):
                return read_gym_id(spec.removeprefix("gym:").strip(), start)
            return _read_spec(spec, seed, reward_range, layout, gamma)
        except InputError as error:
            raise InputError(f"{spec}: {str(error).removeprefix(spec + ' ')}") from error
    if isinstance(source, MDP):
        return _rechecked(source)
    if is_table(source):
        return read_table(source, start)
    if isinstance(source, Mapping):
        return read_arrays(source, layout)
    if isinstance(source, tuple | list) and len(source) == 2:
        return read_arrays({"transition": source[0], "reward": source[1]}, layout)
    if is_discrete_dp(source):
        return read_discrete_dp(source)
    if _is_gymnasiums(source):
        return read_env(source, start)
    if hasattr(source, "witness"):
        raise InputError("This is what a search found. Its MDP is its attribute `witness`: pass that.")
    raise InputError(
        f"Cannot read an MDP from this {type(source).__name__}. Pass a name or path, a Gymnasium environment, "
        "a DiscreteDP, a pair (transition, reward), or a dict of arrays."
    )


def _rechecked(mdp: MDP) -> MDP:
    """Check it as if it were new, since `dataclasses.replace` checks nothing. Its theta0 may be unused."""
    require_size(mdp.states, mdp.actions)
    arrays = {
        field.name: getattr(mdp, field.name) for field in fields(mdp) if field.name not in ("available", "theta0")
    }
    if np.shape(mdp.transition)[:2] == mdp.available.shape and not mdp.available.all():
        arrays["transition"] = mdp.transition * np.asarray(mdp.available)[..., None]
    return replace(make_mdp(**arrays), theta0=None if mdp.theta0 is None else checked_theta0(mdp.theta0, None))


def is_generated(source: Any) -> bool:
    """Say whether this MDP is drawn at random, and so depends on `mdp_seed`."""
    return isinstance(source, str) and source.startswith("garnet:") and Path(source).suffix.lower() not in FILES


def is_built_in(source: Any) -> bool:
    """Say whether the settings alone make this MDP, with no file, object or other library."""
    named = isinstance(source, str) and (source in (*FIXED, "leaky") or WALK.fullmatch(source) is not None)
    return named or is_generated(source)


def _read_spec(spec: str, seed: int, reward_range: tuple[float, float], layout: str | None, gamma: float | None) -> MDP:
    suffix = Path(spec).suffix.lower()
    if suffix == ".npz":
        return read_npz(Path(spec).expanduser(), layout)
    if suffix in FILES:
        return read_csv(Path(spec).expanduser())
    if spec in FIXED:
        return FIXED[spec]()
    if spec == "leaky":
        return leaky(LEAKY_GAMMA if gamma is None else gamma)
    if walk := WALK.fullmatch(spec):
        require_size((length := int(walk[1] or 5)) + 2, 1)
        return random_walk(length)
    if spec.partition(":")[0] == "garnet":
        return _read_garnet(spec.partition(":")[2], seed, reward_range)
    raise InputError(
        f"Unknown MDP. --mdp takes garnet:S,A,B, {', '.join(FIXED)}, leaky, random-walk:N, gym:ID, or a .csv or .npz "
        "file."
    )


def _read_garnet(sizes: str, seed: int, reward_range: tuple[float, float]) -> MDP:
    if not (match := re.fullmatch(r"(\d+),(\d+),(\d+)(?:,(\d+))?", sizes.replace(" ", ""))):
        raise InputError("A Garnet is three whole numbers, for states, actions and branching, as in garnet:10,5,10.")
    states, actions, branching = map(int, match.groups()[:3])
    if match[4]:
        raise InputError(
            "The paper's fourth number counts features, which have their own flag. "
            f"Pass --mdp garnet:{states},{actions},{branching} and --features gaussian:{match[4]}."
        )
    if seed < 0:
        raise InputError(f"--mdp-seed must be 0 or more, but is {seed}.")
    if len(reward_range) != 2 or not 0 <= reward_range[1] - reward_range[0] < math.inf:
        raise InputError(f"--reward-range must be two finite numbers, the lower first, but is {reward_range}.")
    require_size(states, actions)
    return garnet(states, actions, branching, seed=seed, reward_range=reward_range)
