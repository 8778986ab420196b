"""`worst`: the hunt for an MDP on which a rule diverges. `docs/falsify.md` is the guide."""

import logging
import math
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core.cells import Cell, settings_of
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import InputError, NotPredictable, Unsupported
from ac_gq_jax.jax_tools.jaxprs import reads, trace
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.prediction.dynamics import pose
from ac_gq_jax.runs.commands import run
from ac_gq_jax.runs.overrides import overrides
from ac_gq_jax.search import growth, rules
from ac_gq_jax.search.climber import Effort, Search
from ac_gq_jax.search.counterexamples import checked_sizes, whole
from ac_gq_jax.search.finding import Witnessed
from ac_gq_jax.search.inequality import Sizes
from ac_gq_jax.search.program import batched, quick_jit
from ac_gq_jax.search.ranges import Instance, Range, as_batch, decode, dimension, one_of
from ac_gq_jax.search.rounding import simplify
from ac_gq_jax.search.small_mdps import tiny_mdp
from ac_gq_jax.sweep.progress import shows_notes

EFFORTS = {"affine": Effort(64, 8, 8, 6, 80), "path": Effort(32, 8, 16, 6, 50), "sampled": Effort(16, 8, 16, 4, 30)}
RAREST, FLATTEST = 0.03, 1e-3  # of a pair's share of visits, beside an even share; of the features' covariance
FAINT, CLEAR = 1e-6, 0.03  # a growth that may be rounding, and one that a run of the default length shows
MAX_PARAMS, SEEDS, TRIES = 64, 8, 3
SHORTEST, LONGEST = 10**4, 10**7  # of a confirming run, whose larger step is 1/√T
CAREFUL_STEPS = 200_000  # of the run that measures a sampled growth again


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Divergence(Witnessed):
    """Whether a rule was made to diverge, and the MDP on which it did or came nearest.

    Attributes:
        diverges: whether a real run on the witness diverged.
        growth: the witness's rate of growth of ‖θ‖, for each unit of the sum of the steps. Below 0 it is stable.
        horizon: T of that run, whose larger step is 1/√T, or None if nothing was worth running.
        witness: the arrays of an MDP, as `mdp=` takes them.
        instances: how many MDPs were tried.
    """

    diverges: bool
    growth: float
    horizon: int | None

    def _verdict(self) -> str:
        return "diverges" if self.diverges else "no divergence found"

    def _numbers(self) -> str:
        return f"growth {self.growth:.3g}"

    def _summary(self) -> str:
        rate = f"‖θ‖ changes by a factor exp({self.growth:.3g} × the sum of the step sizes)"
        if self.diverges:
            return (
                f"With {self._sizes()}, {rate}. A run of T = {self.horizon:,} steps of size 1/√T on this MDP diverged."
            )
        tried = f"None of {self.instances:,} MDPs with {self._sizes()} made it diverge. This is evidence, not proof."
        ran = " That is a growth, but no run confirmed it." if self.horizon else ""
        return f"{tried} On the nearest, {rate}.{ran}"


def worst(
    rule: str | Rule,
    *,
    states: int = 3,
    actions: int = 2,
    features: int = 2,
    gamma: float | tuple[float, float] = 0.95,
    seed: int = 0,
    on_policy: bool = False,
    **settings: Any,
) -> Divergence:
    """Search small MDPs, their features and their policies for one on which a rule diverges however small its steps.

    `settings` are those of `run`. Of the steps, only their ratio matters. `on_policy` ties the target policy to the
    behaviour. What is found is confirmed by running the rule.

    >>> worst("td", states=1, features=1).diverges
    True
    """
    sizes, seed = checked_sizes(states, actions, features, gamma), whole("seed", seed, 0)
    with on_host():
        cell = rules.stand_in(rule, sizes[:3], float(np.mean(sizes.gamma)), settings, target=not on_policy)
        hunt = _Hunt(cell, sizes, on_policy)
        search = Search(hunt.heights, dimension(hunt.ranges), hunt.effort, seed)
        search.run(lambda search: np.array([] if _has_settled(search) else [0, 1], int))
        found = search.found.best(0, len(search.found.at))
        unstable = int((found.heights[:, 0] > FAINT).sum())
        places = np.unique(np.linspace(0, unstable, TRIES, endpoint=False).astype(int))
        if found.heights[0, 0] == -math.inf:
            raise InputError(
                "The rule's update was never finite, or never moved its params, on the MDPs that were tried."
            )
        attempts = []
        for place in places:
            witness, rate = hunt.simplest(found.at[place])
            horizon = _horizon(cell, rate) if rate > FAINT else None
            diverges = horizon is not None and _diverges(rule, witness, settings | _confirming(cell, horizon))
            attempts.append(
                Divergence(
                    name=find_rule(rule)[1],
                    diverges=diverges,
                    growth=rate,
                    horizon=horizon,
                    witness=witness,
                    searched=tuple(name for name in witness if name != "gamma"),
                    instances=hunt.tried,
                )
            )
            if diverges:
                return attempts[-1]
        return attempts[0]


def _has_settled(search: Search) -> bool:
    """A round of climbing makes a lucky draw's growth plain."""
    return bool(search.peaks.heights[0, 0] > CLEAR and len(search.found.at) > len(search.peaks.at))


class _Hunt:
    """A rule's growth as a function of the unknowns on which it depends."""

    def __init__(self, cell: Cell, sizes: Sizes, on_policy: bool) -> None:
        self.cell, self.sizes, self.tried = cell, sizes, 0
        self.kind, self.growth = _method(cell)
        self.effort, (states, actions, features, gamma) = EFFORTS[self.kind], sizes
        policy = Range(0, 1, (states, actions), "law")
        self.ranges = {
            "transition": Range(0, 1, (states, actions, states), "law"),
            "features": Range(-1, 1, (states, actions, features), "ball"),
            "behaviour": policy,
        }
        self.ranges |= {} if on_policy else {"target": policy}
        self.ranges |= {"reward": Range(0, 1, (states, actions))} if self.kind == "path" else {}
        self.ranges |= {"gamma": Range(*gamma)} if isinstance(gamma, tuple) else {}
        blank = {name: np.zeros(each.shape) for name, each in self.ranges.items()}
        traced = trace(self.goals, blank)
        if not on_policy and not reads(traced, traced.results, traced.arguments[0]["target"]):
            del self.ranges["target"], blank["target"]
        goals = jax.jit(self.goals)
        self.careful = quick_jit(partial(self.goals, steps=CAREFUL_STEPS))
        self.batch = batched(goals, goals.trace(blank).jaxpr.jaxpr, self.effort.batch)
        self.decode = quick_jit(jax.vmap(partial(decode, self.ranges)))

    def arrays(self, values: Instance) -> Instance:
        return {"reward": np.ones(self.sizes[:2]), "gamma": self.sizes.gamma} | values

    def goals(self, values: Instance, **effort: int) -> jax.Array:
        """An MDP counts if every pair is visited and no feature is nearly idle: else a rule would barely move."""
        x = self.arrays(values)
        mdp = replace(tiny_mdp(x["transition"], x["reward"], x["behaviour"], x["features"]), target=x.get("target"))
        bound = rules.rebound(self.cell, mdp, x["gamma"], {})
        law, phi = bound.shared.law, x["features"]
        spectrum = jnp.linalg.eigvalsh(jnp.einsum("sa,sai,saj->ij", law, phi, phi))[-law.size :]
        found = self.growth(bound, **effort)
        counts = (law.min() * law.size >= RAREST) & (spectrum[0] >= FLATTEST) & jnp.isfinite(found)
        return jnp.where(counts, found, -jnp.inf)

    def heights(self, points: NDArray) -> NDArray:
        self.tried += len(points)
        return self.batch(self.decode(points))

    def rates(self, values: Instance) -> NDArray:
        count = len(values["transition"])
        return self.batch({name: each[np.arange(self.effort.batch) % count] for name, each in values.items()})[
            :count, 0
        ]

    def simplest(self, point: NDArray) -> tuple[dict[str, NDArray], float]:
        """Return the MDP at a point and its growth, with simpler numbers if it grows."""
        batch = jax.device_get(self.decode(np.tile(point, (self.effort.batch, 1))))
        values, rate = one_of(batch, 0), self.rates(batch)[0]
        if rate > FAINT:
            values = simplify(values, self.ranges, lambda some: self.rates(some) / (0.7 * rate))
            rate = self.rates(as_batch(values))[0]
        if self.kind == "sampled":  # the search has sought out what its own step and random numbers favour
            rate = self.careful(values)[0]
        arrays = self.arrays(values)
        order = ("transition", "reward", "features", "behaviour", "target", "gamma")
        return {name: np.array(arrays[name], float) for name in order if name in arrays}, float(rate)


def _method(cell: Cell) -> tuple[str, Callable]:
    """Return how growth is measured. The steps keep their ratio at the horizon, and the larger is 1."""
    if "radius" in cell.numbers:
        raise InputError("A projection keeps this rule's params bounded, so it cannot diverge.")
    if cell.bound.program.steppers:
        raise Unsupported("`worst` shrinks plain steps, so it takes no optimiser and no step that is a function of t.")
    if cell.model.on_policy or cell.bound.rule.sampler:
        raise InputError(
            "`worst` searches linear features, and this rule has a critic's own inputs or its own sampler."
        )
    numbers = {name: value for name, value in cell.numbers.items() if not name.endswith("_decay")} | _step_shares(cell)
    sampling = cell.settings["sampling"]
    sampled = "sampled", partial(growth.sampled_growth, numbers=numbers, sampling=sampling)
    try:
        posed = pose(cell, Theory({}))
    except NotPredictable:
        return sampled
    if posed.starts.shape[1] > MAX_PARAMS:
        raise InputError(f"`worst` takes a rule of at most {MAX_PARAMS} params, and this has {posed.starts.shape[1]}.")
    if posed.memory:
        return sampled
    affine = not cell.bound.rule.policy and posed.form.affine
    measure = growth.affine_growth if affine else growth.path_growth
    return "affine" if affine else "path", lambda bound: measure(*rules.on_mdp(posed.dynamics, bound, numbers))


def _step_shares(cell: Cell) -> dict[str, float]:
    """Return the steps at the horizon, over the larger of them."""
    settings, names = cell.settings, ("alpha", "beta") if cell.bound.rule.fast else ("alpha",)
    powers = {name: settings[f"{name}_power"] + settings[f"{name}_decay"] for name in names}
    steps = {name: settings[name] * settings["horizon"] ** -powers[name] for name in names}
    return {name: step / (max(steps.values()) or 1) for name, step in steps.items()}


def _horizon(cell: Cell, rate: float) -> int:
    """Return the rule's own horizon, or a longer one if that is too short for small steps to grow ‖θ‖ by e²⁰."""
    horizon = min(max(cell.settings["horizon"], SHORTEST), LONGEST)
    while horizon < LONGEST and rate * math.sqrt(horizon) < 20:
        horizon = 10 ** (int(math.log10(horizon)) + 1)
    return horizon


def _confirming(cell: Cell, horizon: int) -> dict[str, Any]:
    """Return the settings of a run whose steps are in the user's ratio, and not of the user's size."""
    settings: dict[str, Any] = {"horizons": horizon}
    for name, share in _step_shares(cell).items():
        settings |= {name: share, f"{name}_power": 0.5, f"{name}_decay": 0}
    taken = settings_of(cell.bound.rule)
    return {name: value for name, value in settings.items() if name in taken}


def _diverges(rule: str | Rule, witness: dict[str, NDArray], settings: dict[str, Any]) -> bool:
    log, quietly = logging.getLogger("ac_gq_jax"), copy_context()
    quietly.run(shows_notes.set, False)
    quietly.run(overrides.set, None)  # the run must have the settings that were searched
    given: dict[str, Any] = {"mdp": witness, "layout": "sas", "gamma": float(witness["gamma"]), "seeds": SEEDS}
    try:
        result = quietly.run(run, rule, **given | settings)
    except InputError as refusal:
        if shows_notes.get():
            log.warning("The rule would not run on an MDP that the search found: %s", refusal)
        return False
    return bool(result["diverged"].mean() >= 0.5)
