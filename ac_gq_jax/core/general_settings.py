"""The settings that every rule takes, and those of the other commands. Importing this does not import JAX."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ac_gq_jax.core.parsers import choice, count, interval, number, several, switch
from ac_gq_jax.core.settings import Option, Values

MAX_HORIZON = 10**12  # a block's index is folded into its key as 32 bits
MAX_PREDICTED_HORIZON = 10**15
MAX_RUNS = 10**6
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


def names(given: Any) -> tuple:
    """Accept rules, or their names with commas between them."""
    return several(lambda one: one.strip() if isinstance(one, str) else one)(given)


def _power(step: str) -> Callable[[Values], float]:
    return lambda cell: 0.0 if cell.get(f"{step}_decay") else 0.5


def _steps(name: str, moves: str) -> dict[str, Option]:
    return {name: Option((1.0,), sizes, f"{moves} by {name}·T^−power", name, "lane")}


MDP = {
    "mdp": Option(("garnet:10,5,10",), mdp_list, "a built-in MDP, gym:ID, a .npz or a .csv; it may be repeated", "mdp"),
    "mdp_seed": Option((0,), several(count(0, 2**32 - 1)), "of a generated MDP and generated features", "mdp_seed"),
    "gamma": Option(None, several(number()), "the discount (default: the MDP's own, else {gamma})", "gamma"),
    "reward_range": Option((0.0, 1.0), interval, "LOW,HIGH of a Garnet's rewards"),
    "start": Option(None, str, "the first state's id, or uniform (default: the MDP's own)"),
    "layout": Option(None, choice("sas", "ass", "ssa"), "the order of the arrays' axes: sas, ass or ssa"),
    "restart": Option(
        0.0,
        number(0, 1),
        "probability of a jump to the start at each step",
        needs=(lambda values: values.get("sampling") != "synchronous", "a chain: synchronous sampling has none"),
    ),
}
# How the MDP becomes the endless chain, with features, that the theorems speak of.
CHAIN = {
    "rescale_rewards": Option(False, switch, "divide rewards by the largest"),
    "features": Option(None, str, "gaussian:N, uniform:N or one-hot (default: the MDP's own, else {features})"),
}
RUN = {
    **MDP,
    **CHAIN,
    "episodic": Option(False, switch, "learn the values of one episode; gamma may then be 1"),
    "sampling": Option(
        "markov", choice(*SAMPLINGS), "markov, iid, synchronous (every pair at once) or mean (no noise)"
    ),
    "horizons": Option(half_decades(3, 5), several(count(1, MAX_HORIZON)), "values of T, in updates", "horizon"),
    "seeds": Option(40, count(1, MAX_RUNS), "runs for each combination of settings"),
    "seed": Option(0, count(0, 2**32 - 1), "the random stream of the runs"),
    "records": Option(256, count(1, 10**6), "strata at which errors are solved"),
    **_steps("alpha", "θ moves"),
    **_steps("beta", "the fast weights move"),
    **{
        f"{step}_power": Option(_power(step), powers, "0 is a constant step (default: 0.5)", f"{step}_power", "lane")
        for step in ("alpha", "beta")
    },
    "radius": Option((math.inf,), several(number(0, infinite=True)), "of the projection", "radius", "lane"),
    **{
        f"{step}_decay": Option(
            (0.0,), powers, f"p in {step}/(t+1)^p; above 0, the default --{step}-power is 0", f"{step}_decay", "lane"
        )
        for step in ("alpha", "beta")
    },
    "dtype": Option("float64", choice("float32", "float64"), "of the updates; errors are always solved in float64"),
    "predict": Option(False, switch, "also predict the errors, without sampling"),
    "judge": Option("average", choice("average", "last"), "average: the error's mean over t<T; last: at T"),
    "beside": Option(None, names, "other rules to run on the same samples, such as gq"),
    "along": Option(None, str, "the coordinate to fit along (default: the horizon)"),
    "claimed": Option(None, number(), "the exponent to judge against (default: the rule's own)"),
}
PREDICT = {"horizons": replace(RUN["horizons"], parse=several(count(1, MAX_PREDICTED_HORIZON)))}
# For a rule whose paper has one sample a step, and steps that T alone decides.
ONE_SAMPLE = {"sampling": replace(RUN["sampling"], parse=choice("markov", "iid", "mean"), help="markov, iid or mean")}
ONE_SAMPLE_CONSTANT_STEPS = {**ONE_SAMPLE, "alpha_decay": None, "beta_decay": None}
# A rule that has a setting of one of these names keeps it, and goes without ours.
YIELDING = ("along", "claimed", "episodic")


def worded(options: Mapping[str, Option], fallbacks: Mapping[str, Any]) -> dict[str, Option]:
    """Return general settings whose help names these fallbacks."""
    return {name: replace(one, help=one.help.format(**fallbacks)) for name, one in options.items()}


def _single(options: dict[str, Option]) -> dict[str, Option]:
    return options | {
        "mdp": Option(None, lambda given: given, "check the assumptions on this MDP, and give the theorems' constants"),
        "mdp_seed": Option(0, count(0, 2**32 - 1), MDP["mdp_seed"].help),
        "gamma": replace(MDP["gamma"], parse=number(), dimension=None),
    }


ONE_MDP = _single(MDP)
CLAIMS = _single(MDP | CHAIN) | {
    "radius": Option(None, number(1e-300), "R, the radius of the projection"),
    "sigma": Option(1.0, number(1e-300), "the target policy is softmax(σθᵀφ)"),
}
