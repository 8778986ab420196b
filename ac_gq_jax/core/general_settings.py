"""The settings that every rule takes, and those of the other commands. Importing this does not import JAX."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ac_gq_jax.core.parsers import Function, choice, count, interval, number, several, switch
from ac_gq_jax.core.settings import Setting, Values

MAX_HORIZON = 10**12  # a block's index is folded into its key as 32 bits
MAX_PREDICTED_HORIZON = 10**15
MAX_RUNS = 10**6
HELD_UP = 0.01  # a projection that acts on this share of updates shapes the errors
SAMPLINGS = ("markov", "iid", "synchronous", "mean")
FALLBACKS = {"gamma": 0.95, "features": "gaussian:5"}

sizes, powers = several(number(0)), several(number(0, 2))


def half_decades(first: float, last: float) -> tuple[int, ...]:
    """Return horizons from 10^first to 10^last, in steps of √10."""
    return tuple(round(10 ** (first + i / 2)) for i in range(round(2 * (last - first)) + 1))


def mdp_list(given: Any) -> tuple:
    """Accept an MDP in any form, or a list of them. A pair (transition, reward) is one MDP."""

    def depth(item: Any) -> int:
        nested = isinstance(item, list | tuple) or (getattr(item, "dtype", None) == "O" and item.ndim)
        return 1 + depth(item[0]) if nested and len(item) else getattr(item, "ndim", 0)

    def is_array(item: Any) -> bool:
        return not isinstance(item, str | os.PathLike | Mapping) and depth(item) > 0

    if not isinstance(given, list | tuple) or (len(given) == 2 and all(map(is_array, given)) and depth(given[0]) < 4):
        return (given,)
    if not given:
        raise ValueError("needs at least one MDP")
    return tuple(given)


@dataclass(frozen=True, eq=False)
class FeatureArray:
    """Features that are given as an array, which cannot itself be compared with a default."""

    array: Any


def features(given: Any) -> str | FeatureArray:
    """Accept the name of generated features, or an array."""
    return given if isinstance(given, str | FeatureArray) else FeatureArray(given)


def names(given: Any) -> tuple:
    """Accept rules, or their names with commas between them."""
    return several(lambda one: one.strip() if isinstance(one, str) else one)(given)


def step_sizes(given: Any) -> tuple:
    """Accept numbers, or one function of t."""
    if isinstance(given, Function) or callable(given):
        return (given if isinstance(given, Function) else Function(given),)
    return sizes(given)


def _power(step: str) -> Callable[[Values], float]:
    return lambda cell: 0.5 * (cell.get(f"{step}_decay", 0) == 0)  # the decay may be traced


def _steps(name: str, moves: str) -> dict[str, Setting]:
    text = f"{moves} by {name}·T^−power"
    return {name: Setting((1.0,), text, low=0, parse=step_sizes, dimension=name, role="run")}


MDP = {
    "mdp": Setting(
        ("garnet:10,5,10",),
        "a built-in MDP, gym:ID, a .npz or a .csv; it may be repeated",
        parse=mdp_list,
        dimension="mdp",
    ),
    "mdp_seed": Setting(
        (0,), "of a generated MDP and generated features", parse=several(count(0, 2**32 - 1)), dimension="mdp_seed"
    ),
    "gamma": Setting(
        None, "the discount (default: the MDP's own, else {gamma})", parse=several(number()), dimension="gamma"
    ),
    "reward_range": Setting((0.0, 1.0), "LOW,HIGH of a Garnet's rewards", parse=interval),
    "start": Setting(None, "the first state's id, uniform or stationary (default: the MDP's own)", parse=str),
    "layout": Setting(None, "the order of the arrays' axes: sas, ass or ssa", parse=choice("sas", "ass", "ssa")),
    "restart": Setting(
        0.0,
        "probability of a jump to the start at each step",
        parse=number(0, 1),
        needs=(lambda values: values.get("sampling") != "synchronous", "a chain: synchronous sampling has none"),
    ),
}
# How the MDP becomes the endless chain, with features, that the theorems speak of.
CHAIN = {
    "rescale_rewards": Setting(False, "divide rewards by the largest", parse=switch),
    "features": Setting(
        None, "gaussian:N, uniform:N or one-hot (default: the MDP's own, else {features})", parse=features
    ),
}
_EVERY_RULE = {
    **MDP,
    **CHAIN,
    "episodic": Setting(
        True, "learn the values of one episode; --no-episodic joins the episodes into one chain", parse=switch
    ),
    "sampling": Setting(
        "markov", "markov, iid, synchronous (every pair at once) or mean (no noise)", parse=choice(*SAMPLINGS)
    ),
    "horizons": Setting(
        half_decades(3, 5), "values of T, in updates", parse=several(count(1, MAX_HORIZON)), dimension="horizon"
    ),
    "seeds": Setting(40, "runs for each combination of settings", parse=count(1, MAX_RUNS)),
    "seed": Setting(0, "the random stream of the runs", parse=count(0, 2**32 - 1)),
    "records": Setting(256, "strata at which errors are solved", parse=count(1, 10**6)),
    **_steps("alpha", "θ moves"),
    **_steps("beta", "the fast weights move"),
    **{
        f"{step}_power": Setting(
            _power(step),
            "0 is a constant step (default: 0.5)",
            low=0,
            high=2,
            parse=powers,
            dimension=f"{step}_power",
            role="run",
        )
        for step in ("alpha", "beta")
    },
    "radius": Setting(
        (math.inf,), "of the projection", low=0, parse=several(number(0, infinite=True)), dimension="radius", role="run"
    ),
    **{
        f"{step}_decay": Setting(
            (0.0,),
            f"p in {step}/(t+1)^p; above 0, the default --{step}-power is 0",
            low=0,
            high=2,
            parse=powers,
            dimension=f"{step}_decay",
            role="run",
        )
        for step in ("alpha", "beta")
    },
    "dtype": Setting(
        "float64", "of the updates; errors are always solved in float64", parse=choice("float32", "float64")
    ),
    "device": Setting(
        "auto", "cpu, gpu, tpu, or auto for the one that should be quickest", parse=choice("auto", "cpu", "gpu", "tpu")
    ),
    "predict": Setting(False, "also predict the errors, without sampling", parse=switch),
    "judge": Setting("average", "average: the error's mean over t<T; last: at T", parse=choice("average", "last")),
    "beside": Setting(None, "other rules to run on the same samples, such as gq", parse=names),
    "along": Setting(None, "the coordinate to fit along (default: the horizon)", parse=str),
    "claimed": Setting(None, "the exponent to judge against (default: the rule's own)", parse=number()),
}
GENERAL_SETTINGS = {name: replace(one, general=True) for name, one in _EVERY_RULE.items()}
PREDICT = {"horizons": replace(GENERAL_SETTINGS["horizons"], parse=several(count(1, MAX_PREDICTED_HORIZON)))}
# For a rule whose paper has one sample a step, and steps that T alone decides.
ONE_SAMPLE_CONSTANT_STEPS = {
    "sampling": replace(GENERAL_SETTINGS["sampling"], choices=("markov", "iid", "mean"), help="markov, iid or mean"),
    "alpha_decay": None,
    "beta_decay": None,
}


def worded(options: Mapping[str, Setting], fallbacks: Mapping[str, Any]) -> dict[str, Setting]:
    """Return general settings whose help names these fallbacks."""
    return {name: replace(one, help=one.help.format(**fallbacks)) for name, one in options.items()}


def _single(options: dict[str, Setting]) -> dict[str, Setting]:
    return options | {
        "mdp": Setting(
            None, "check the assumptions on this MDP, and give the theorems' constants", parse=lambda given: given
        ),
        "mdp_seed": Setting(0, MDP["mdp_seed"].help, parse=count(0, 2**32 - 1)),
        "gamma": replace(MDP["gamma"], parse=number(), dimension=None),
    }


ONE_MDP = _single(MDP)
CLAIMS = _single(MDP | CHAIN) | {
    "radius": Setting(None, "R, the radius of the projection", parse=number(1e-300)),
    "sigma": Setting(1.0, "the target policy is softmax(σθᵀφ)", parse=number(1e-300)),
}
