"""What the rules with a deep critic share: their settings, their fast engine, and what is predicted for them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.linalg import hadamard, polar

from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import diagnostics as diagnostics
from ac_gq_jax.algorithms.neural.fast_critics import make_network_critic, network_nanoseconds
from ac_gq_jax.algorithms.neural.fast_path import ActorCritic
from ac_gq_jax.algorithms.neural.products import tiled_size
from ac_gq_jax.algorithms.neural.sampler import ActorSampler, make_law, make_sampler
from ac_gq_jax.core.engine import Every
from ac_gq_jax.core.general_settings import ONE_SAMPLE_CONSTANT_STEPS, RUN, powers
from ac_gq_jax.core.hooks import Hooks, Theory
from ac_gq_jax.core.parsers import choice, count, number, several, switch
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.settings import Option, Values
from ac_gq_jax.errors import NotPredictable

COMPILE_NANOSECONDS = 5e9
MEAN_STEP = 30  # sampled steps that one mean step costs, on a small MDP
MAX_WIDTH, MAX_DEPTH, MAX_INNER_STEPS = 2**16, 32, 10**6

_network = (lambda values: values["critic"] == "network", "--critic network")
_finite = (lambda v: v["critic"] == "network" and math.inf not in v["widths"], "--critic network and finite --widths")
_printable = (
    lambda values: _finite[0](values) and not (values["kernel_gap"] or values["width_gap"]),
    f"{_finite[1]}, and no --kernel-gap or --width-gap: the printed critic's limit is Q = 0",
)
SETTINGS = {
    "widths": Option((64,), several(count(1, MAX_WIDTH, infinite=True)), "m, or inf", "width", "lane", _network),
    "depth": Option((2,), several(count(1, MAX_DEPTH)), "hidden layers of the critic", "depth", needs=_network),
    "activation": Option("tanh", choice("tanh", "gelu", "elu"), "tanh, gelu or elu", needs=_network),
    "scaling": Option("ntk", choice("ntk", "printed"), "ntk, or printed for the paper's second 1/√m", needs=_printable),
    "critic": Option("network", choice("network", "linear"), "network, or linear in the features"),
    "actor": Option("table", choice("table", "network"), "table or network"),
    "actor_width": Option(
        32, count(1, MAX_WIDTH), "of a network actor", needs=(lambda v: v["actor"] == "network", "--actor network")
    ),
    "floor": Option(0.1, number(0, 1), "probability spread evenly over the actions", role="job"),
    "objective": Option("reward", choice("reward", "cost"), "reward, or cost to descend as printed"),
    "inner_steps": Option(
        (1,), several(count(1, MAX_INNER_STEPS)), "critic steps for each actor step", "inner_steps", "job"
    ),
    "radius_power": Option((0.0,), powers, "the ball's radius is radius·m^−power", "radius_power", "lane", _finite),
    "kernel_gap": Option(False, switch, "also measure the distance to an infinite-width critic", needs=_network),
    "width_gap": Option(
        False, switch, "also measure how far the errors are from those at infinite width", needs=_finite
    ),
    "epsilon": Option(False, switch, "also measure ε, the error of the best critic in the ball"),
}
CRITIC = {
    name: one
    for name, one in SETTINGS.items()
    if name not in ("actor", "actor_width", "floor", "objective", "inner_steps")
}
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
HELP = {
    "beta": "the critic moves by beta·T^−power",
    "radius": "of the projection around the critic's first weights",
    "records": "strata at which errors are solved (default: 256, or 64 past 128 states)",
}


def derive(cells: list[Values]) -> list[Values]:
    """Return each cell's signed step, its ball, and the size of its network's arrays, which is None for a kernel."""
    ticks: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for cell in cells:
        if cell["critic"] == "network" and cell["width"] < math.inf:
            each = cell["inner_steps"] * (MEAN_STEP if cell["sampling"] == "mean" else 1)
            ticks[cell["depth"]][cell["width"]] += cell["seeds"] * cell["horizon"] * each
    sizes = {depth: _sizes(depth, list(by_width), max(by_width.values())) for depth, by_width in ticks.items()}
    return [
        {
            "alpha": cell["alpha"] * (-1 if cell["objective"] == "cost" else 1),
            "radius": cell["radius"] * cell["width"] ** -cell["radius_power"],
            "size": None if "twin" in cell else sizes.get(cell["depth"], {}).get(cell["width"]),
            "drawn": max(sizes[cell["depth"]].values()) if "twin" in cell else None,
        }
        for cell in cells
    ]


def twins(settings: Values) -> dict[str, Values]:
    """The critic of infinite width starts from the network's table, and drives an actor of its own."""
    return {"limit_": {"twin": True, "kernel_gap": False, "epsilon": False}} if settings["width_gap"] else {}


def _sizes(depth: int, widths: list[int], ticks: float) -> dict[int, int]:
    padded = padded_sizes(widths, lambda width: ticks * network_nanoseconds(16, depth, width))
    return {width: tiled_size(size) if depth > 1 else size for width, size in padded.items()}


def padded_sizes(widths: Sequence[int], nanoseconds: Callable[[int], float]) -> dict[int, int]:
    """Return the width that each width is padded to, for the least total time: each size costs one compilation."""
    widths = sorted(widths)
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for end, size in enumerate(widths, 1):
        cost, first = min((best[i][0] + COMPILE_NANOSECONDS + (end - i) * nanoseconds(size), i) for i in range(end))
        best.append((cost, best[first][1] | dict.fromkeys(widths[first:end], size)))
    return best[-1][1]


def engine(bound: Any, sampler: ActorSampler) -> ActorCritic:
    settings, kernel = bound.settings, bound.shared.solved.kernel
    shape = {name: settings[name] for name in ("depth", "size", "activation", "scaling")}
    critic = kernel if settings["size"] is None else make_network_critic(bound.shared.features, **shape)
    origin = settings["drawn"] and make_network_critic(bound.shared.features, **shape | {"size": settings["drawn"]})
    actor_width = settings["actor_width"] if settings["actor"] == "network" else None
    inner_steps: Any = np.asarray(settings["inner_steps"], np.int64)
    return ActorCritic(critic, kernel if settings["kernel_gap"] else None, origin, sampler, inner_steps, actor_width)


def theory(settings: Values) -> Theory:
    """A network is predicted at infinite width."""
    if settings["actor"] != "table" or settings["scaling"] != "ntk" or settings["inner_steps"] != 1:
        raise NotPredictable("it covers a single loop with a tabular actor and the ntk scaling only")
    return Theory(
        {"width": math.inf, "radius_power": 0.0, "kernel_gap": False, "width_gap": False},
        starts=_first_tables,
        outside=_outside,
        spent=("depth", "activation"),
    )


def _outside(task: Task, params: Params, radius: Array) -> Array:
    """Bound ‖w − w₀‖ by two lengths. The first tables are followed together, and one stands for them all."""
    inverse = jnp.linalg.pinv(task.solved.kernel.kernel, hermitian=True)
    return sum(jnp.sqrt(q @ inverse @ q) for q in (params["critic"].q, params["origin"]["q"])) > radius


def _first_tables(task: Task) -> Params:
    """Return tables whose first three moments are those of the Gaussian process, so that nothing is sampled."""
    root = task.solved.kernel.root
    signs = hadamard(1 << (root.shape[1] - 1).bit_length())[:, : root.shape[1]]
    # Unturned, the draws would be two-valued at each pair. Principal axes would depend on the machine's rounding.
    turn, _ = polar(np.random.default_rng(0).standard_normal((root.shape[1],) * 2))
    q: Any = np.unique(np.vstack([signs, -signs]) @ (root @ turn).T + 0.0, axis=0)
    theta = jax.tree.map(lambda zeros: np.repeat(zeros[None], len(q), 0), task.solved.actor.initial)
    return {
        "theta": theta,
        "critic": critics.KernelWeights(q, 0 * q),
        "shadow": None,
        "origin": {"network": None, "q": q},
    }


HOOKS = Hooks(
    general=ONE_SAMPLE_CONSTANT_STEPS
    | {"episodic": None}
    | {name: replace(RUN[name], help=text) for name, text in HELP.items()},
    on_policy=True,
    derive=derive,
    twins=twins,
    clock=Every("inner_steps"),
    sampler=make_sampler,
    law=make_law,
    engine=engine,
    project=critics.project,
    measured_with=("epsilon",),
    measures=diagnostics.measures,
    outcome=diagnostics.outcome,
    summarise=diagnostics.summarise,
    dims=diagnostics.dims,
    finish=diagnostics.finish,
    radius_advice=diagnostics.radius_advice,
    theory=theory,
    axes=diagnostics.AXES,
    caveats=diagnostics.CAVEATS,
)
