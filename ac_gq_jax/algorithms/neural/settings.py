"""What the rules with a deep critic share: their settings and defaults."""

import math
from dataclasses import replace
from typing import Any

from ac_gq_jax.actor_critic.critic import ACTIVATIONS
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import diagnostics as diagnostics
from ac_gq_jax.algorithms.neural import padding
from ac_gq_jax.core.clock import Every
from ac_gq_jax.core.general_settings import GENERAL_SETTINGS, ONE_SAMPLE_CONSTANT_STEPS, powers
from ac_gq_jax.core.parsers import choice, count, number, several, switch, word_or_function
from ac_gq_jax.core.settings import Setting, Values

MAX_WIDTH, MAX_DEPTH, MAX_INNER_STEPS = 2**16, 32, 10**6

_network = (lambda values: values["critic"] == "network", "--critic network")
_deep = (lambda values: values["critic"] != "linear", "--critic network, or a flax module")
_finite = (lambda v: v["critic"] != "linear" and math.inf not in v["widths"], "a network and finite --widths")
_printable = (
    lambda v: _network[0](v) and _finite[0](v) and not (v.get("kernel_gap") or v["width_gap"]),
    "--critic network and finite --widths, and no --kernel-gap or --width-gap: the printed critic's limit is Q = 0",
)
SETTINGS: dict[str, Any] = {
    **ONE_SAMPLE_CONSTANT_STEPS,
    "beta": replace(GENERAL_SETTINGS["beta"], help="the critic moves by beta·T^−power"),
    "radius": replace(GENERAL_SETTINGS["radius"], help="of the projection around the critic's first weights"),
    "records": replace(
        GENERAL_SETTINGS["records"], help="strata at which errors are solved (default: 256, or 64 past 128 states)"
    ),
    "on_policy": Setting(True, fixed=True),
    "twin": Setting(None, fixed=True),
    "in_weights": Setting(padding.in_weights, fixed=True),
    "size": Setting(padding.size, fixed=True),
    "drawn": Setting(padding.drawn, fixed=True),
    "widths": Setting(
        (64,),
        "m, or inf",
        low=1,
        parse=several(count(1, MAX_WIDTH, infinite=True)),
        dimension="width",
        role="run",
        needs=_deep,
    ),
    "depth": Setting(
        (2,), "hidden layers of the critic", parse=several(count(1, MAX_DEPTH)), dimension="depth", needs=_network
    ),
    "activation": Setting("tanh", "tanh, gelu, elu or relu", parse=choice(*ACTIVATIONS), needs=_network),
    "scaling": Setting(
        "ntk", "ntk, or printed for the paper's second 1/√m", parse=choice("ntk", "printed"), needs=_printable
    ),
    "critic": Setting(
        "network",
        "network, linear in the features, or FILE.py:NAME of a function from a width to a flax module",
        parse=word_or_function("network", "linear", of="a width to a flax linen module"),
        takes_functions=True,
    ),
    "actor": Setting("table", "table or network", parse=choice("table", "network")),
    "actor_width": Setting(
        32,
        "of a network actor",
        parse=count(1, MAX_WIDTH),
        needs=(lambda v: v["actor"] == "network", "--actor network"),
    ),
    "floor": Setting(0.1, "probability spread evenly over the actions", low=0, high=1, parse=number(0, 1), role="run"),
    "objective": Setting("reward", "reward, or cost to descend as printed", parse=choice("reward", "cost")),
    "inner_steps": Setting(
        (1,),
        "critic steps for each actor step",
        parse=several(count(1, MAX_INNER_STEPS)),
        dimension="inner_steps",
        role="job",
    ),
    "radius_power": Setting(
        (0.0,),
        "the ball's radius is radius·m^−power",
        low=0,
        high=2,
        parse=powers,
        dimension="radius_power",
        role="run",
        needs=_finite,
    ),
    "kernel_gap": Setting(False, "also measure the distance to an infinite-width critic", parse=switch, needs=_network),
    "width_gap": Setting(
        False,
        "also measure how far the errors are from those at infinite width, and from those of the linearised critic",
        parse=switch,
        needs=_finite,
    ),
    "splitting": Setting(
        False, "also measure the residual of gradient splitting between w and w₀", parse=switch, needs=_finite
    ),
    "epsilon": Setting(False, "also measure ε, the error of the best critic in the ball", parse=switch),
}
SOFTMAX_TABLE = {
    "actor": Setting("table", fixed=True),
    "actor_width": Setting(None, fixed=True),
    "floor": Setting(0.0, fixed=True),
    "objective": Setting("reward", fixed=True),
}
CLOCK = Every("inner_steps")
FALLBACKS = {"gamma": 0.8, "features": "one-hot"}
DEFAULTS = {
    "mdp": "garnet:5,3,3",
    "reward_range": (-1, 1),
    "seeds": 16,
    "records": lambda cell: 64 if cell["states"] > 128 else 256,  # on a large MDP, the solves outlast the run
    "beta": 10,
    "radius": 30,
    "dtype": "float32",
}


def twins(settings: Values) -> dict[str, Values]:
    """A critic of infinite width, and the network's linearisation. Each starts from its table, and drives an actor."""
    kinds = ("linear",) if settings["in_weights"] else ("limit", "linear")
    unmeasured = dict.fromkeys(("kernel_gap", "splitting", "epsilon"), False)
    return {f"{kind}_": {"twin": kind} | unmeasured for kind in kinds if settings["width_gap"]}
