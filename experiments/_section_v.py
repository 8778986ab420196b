"""Section V of the Greedy-GQ paper, which runs one protocol on four problems."""

from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.mdp import Transition, stationary_law
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band, span

from ._common import GQ_CHOICES, Cases, settings, stored_mdp

SAMPLES = {"smoke": 960, "quick": 24_000, "full": 24_000}
EARLY = 240
RUNS, DRAWS, POINTS = 40, 100, 60
STEPS: dict[str, Any] = {"alpha": 0.1, "beta": 0.5, "alpha_power": 0, "beta_power": 0}
BATCH = 30  # the mini-batch's B, and the nested loop's M
# name: (settings, samples in one update of θ)
VARIANTS: dict[str, tuple[dict[str, Any], int]] = {
    "vanilla": ({}, 1),
    "mini-batch": ({"variant": "minibatch", "batch": BATCH}, BATCH),
    "nested": ({"variant": "nested", "batch": 5, "inner_steps": 10, "outer_batch": BATCH}, 5 * 10 + BATCH),
}
BATCHES = (5, 15, 60)
# The full profile also varies what the paper left open.
OTHER_CHOICES: dict[str, dict[str, Any]] = {"θ₀=0": {"theta0": 0}, "σ=5": {"sigma": 5}}
FIXED = (
    "variant",
    "batch",
    "inner_steps",
    "outer_batch",
    "nested_omega",
    "sampling",
    "horizons",
    "records",
    "iterates",
)
SIMILAR = 10  # errors within this factor count as no real difference


def run(profile: str, **problem: Any) -> Cases:
    """Run the protocol on the problem that these settings of `run` describe."""

    def every_update(options: dict[str, Any], cost: int, spread: bool = False, **choices: Any) -> xr.Dataset:
        updates = SAMPLES[profile] // cost + 1
        # Every sweep stores its iterates, so that those of one variant share their programs.
        each: dict[str, Any] = {"horizons": updates, "records": updates, "seeds": RUNS, "iterates": True}
        case = ac_gq.run("gq", **(each | STEPS | problem | options | choices))
        case = case.isel(horizon=0, drop=True)
        case["least_so_far"] = case["grad_norm_sq_curve"].copy(
            data=np.minimum.accumulate(case["grad_norm_sq_curve"].values, -1)
        )
        kept = np.unique(np.append(np.geomspace(1, updates - 1, POINTS).round(), max(EARLY // cost, 1)).astype(int))
        thinned = case.drop_vars(["weight", "tracking_error_curve", "objective_curve"]).isel(record=kept)
        if spread:
            # The nested loop moves θ with the ω that it goes on to fit, which is the next record's.
            omega = case["omega_curve"].isel(
                record=np.minimum(kept + (options.get("variant") == "nested"), updates - 1)
            )
            return thinned.assign(_spread(thinned, omega, min(cost, BATCH)))
        return thinned.drop_vars(["theta_curve", "omega_curve"])

    # Each variant on each problem is a compilation, so the smoke profile tries all three on the first problem only.
    variants = list(VARIANTS.items())[: 1 if profile == "smoke" and problem["mdp"] != "garnet:10,5,10" else None]
    cases = {name: every_update(*variant, spread=True) for name, variant in variants}
    if "mini-batch" in cases:
        cases |= {f"B={batch}": every_update({"variant": "minibatch", "batch": batch}, batch) for batch in BATCHES}
    if profile == "full":
        cases["nested as printed"] = every_update(*VARIANTS["nested"], nested_omega="printed")
        uniform = {"uniform features": {"features": problem["features"].replace("gaussian", "uniform")}}
        for label, choices in (OTHER_CHOICES | uniform).items():
            cases |= {f"{name}, {label}": every_update(*variant, **choices) for name, variant in VARIANTS.items()}
    return cases


def _spread(case: xr.Dataset, omega: xr.DataArray, batch: int) -> dict[str, Any]:
    """Return the paper's ‖G − ∇J‖² and the variance of G, where G is the mean over a fresh stretch of trajectory."""
    mdp, config, points = stored_mdp(case), settings(case), case.sizes["record"]
    state, action, next_state = moves = np.nonzero(mdp.transition)
    listed = Transition._make((state, action, mdp.reward[moves], next_state, action))
    rng, errors, variances = np.random.default_rng(0), [], []
    padded = np.minimum(np.arange(POINTS + 1), points - 1)  # one shape, so one program
    given_state = (mdp.behaviour[..., None] * mdp.transition)[listed.state, listed.action, listed.next_state]
    chances, first = given_state * (listed.state == np.arange(mdp.states)[:, None]), mdp.start * ~mdp.terminal
    cumulative = np.cumsum(np.where(mdp.terminal[:, None], first @ chances / first.sum(), chances), -1)
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        problem = gq.make_problem(mdp, config["gamma"], sigma=config["sigma"][0])
        law = np.asarray(stationary_law(mdp, mdp.behaviour)).sum(-1)
        every = zip(case["theta_curve"].values[:, padded], omega.values[:, padded], strict=True)
        tables = jax.device_get([_tables(problem, listed, gq.Weights(*weights)) for weights in every])
    for directions, gradients in tables:
        states, shares = rng.choice(mdp.states, DRAWS, p=law), np.zeros((DRAWS, len(given_state)))
        for _ in range(batch):
            drawn = np.argmax(cumulative[states] > rng.random((DRAWS, 1)), -1)
            shares[np.arange(DRAWS), drawn] += 1 / batch
            states = np.asarray(listed.next_state)[drawn]
        draws = shares @ directions[:points]
        errors.append(np.sum((draws - gradients[:points, None]) ** 2, -1).mean(-1))
        variances.append(draws.var(1, ddof=1).sum(-1))
    return {"squared_error": (("seed", "record"), errors), "variance": (("seed", "record"), variances)}


@jax.jit
def _tables(problem: Any, listed: Transition, weights: gq.Weights) -> Any:
    """Return, at each of the weights, every possible G and the true ∇J."""
    directions = jax.vmap(lambda point: jax.vmap(partial(gq.theta_direction, problem, point))(listed))(weights)
    gradients = jax.vmap(partial(gq.objective_gradient, problem))(weights.theta)
    return directions, gradients


def judge(cases: Cases) -> list[Rate]:
    """The paper claims no rate for these figures."""
    return []


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (least, spread, batches) = panels(1, 3, width=2.25, height=2.3)
    for colour, name in zip(COLOURS, [name for name in VARIANTS if name in cases], strict=False):
        case = cases[name]
        plot_band(case["samples"], case["least_so_far"], ax=least, median=True, color=colour, label=name)
        plot_band(case["samples"], case["squared_error"], ax=spread, color=colour)
        spread.plot(case["samples"], case["variance"].mean("seed"), color=colour, ls=":")
    spread.plot([], [], color="black", ls=":", label="variance of $G$")
    by_batch = {1: "vanilla", BATCH: "mini-batch"} | {batch: f"B={batch}" for batch in BATCHES}
    for shade, (batch, name) in zip((0, 3, 4, 1, 5), sorted(by_batch.items()), strict=True):
        if name in cases:
            errors = cases[name]["grad_norm_sq_curve"]
            plot_band(cases[name]["samples"], errors, ax=batches, color=COLOURS[shade], label=f"$B={batch}$")
    figure.suptitle("{mdp}, features {features}".format(**settings(cases["vanilla"])))
    least.set(ylabel=r"$\min_{i\leq t}\|\nabla\, J(\theta_i)\|^2$", title="Least gradient so far")
    spread.set(ylabel=r"mean of $\|G-\nabla\, J\,\|^2$", title="Spread of the update")
    batches.set(ylabel=r"$\|\nabla\, J(\theta_t)\|^2$", title="Mini-batch sizes")
    for ax in (least, spread, batches):
        ax.set(xscale="log", yscale="log", xlabel="samples")
        label_curves(ax)
    return figure


def describe(cases: Cases, problem: str) -> Description:
    """Return the caption, given what the settings do not say of the problem."""

    def level(name: str, variable: str, samples: float = np.inf) -> float:
        runs = cases[name][variable].isel(record=np.flatnonzero(cases[name]["samples"].values <= samples)[-1])
        return float(runs.median() if variable == "least_so_far" else runs.mean())

    names, end = [name for name in VARIANTS if name in cases], int(cases["vanilla"]["samples"][-1])

    def listing(variable: str, samples: float = np.inf) -> str:
        return ", ".join(f"{level(name, variable, samples):.2g} ({name})" for name in names)

    def ratio(suffix: str, samples: float) -> float:
        values = [level(name + suffix, "least_so_far", samples) for name in names]
        return max(values) / min(values)

    others = [name.removeprefix("vanilla") for name in cases if name.startswith("vanilla, ")]
    factors = ", ".join(f"{ratio(suffix, end):.1f} with {suffix[2:]}" for suffix in others)
    varied = f" That last factor is {factors}."
    similar = [ratio(suffix, end) <= SIMILAR for suffix in ("", *others)]
    finding = (
        "reproduced"
        if all(similar)
        else "reproduced under some of our choices"
        if any(similar)
        else "not reproduced under our choices"
    )
    ratios = [ratio(suffix, end) for suffix in ("", *others)]
    if len(names) == 1:
        finding = "not tested: this profile runs one variant"
    elif not others and not similar[0]:
        finding = "not seen with this one set of choices; the full profile varies them"
    brief = f"The worst variant's error is {span(ratios, ',.1f')} times the best one's. "
    if others:
        brief += f"We agree with the paper for {sum(similar)} of our {len(similar)} choices (within {SIMILAR} times)."
    elif similar[0]:
        brief += f"That is within {SIMILAR} times, so with our default choice we agree with the paper."
    else:
        brief += f"That is over {SIMILAR} times, so with our default choice we do not agree with the paper."
    printed = "nested as printed"
    return Description(
        claim="The three variants converge at much the same rate, and batches lower the variance of the update.",
        finding=brief if len(names) > 1 else "",
        settings=f"{problem} The nested loop's θ moves with the ω just fitted. The lines are the median of "
        f"{cases['vanilla'].sizes['seed']} runs in the first panel and their mean in the others, with 5–95% bands. "
        f"The spread is from {DRAWS} fresh draws. "
        "The paper's ‖G−∇J‖² is not centred, since G's mean is −∇J/2, so the true variance is drawn too. "
        f"The horizon and the other batch sizes are ours. {GQ_CHOICES}",
        seen=f"The least ‖∇J‖² so far is {listing('least_so_far', EARLY)} after {EARLY} samples, and "
        f"{listing('least_so_far')} after {end:,}: the variants differ by a factor of {ratio('', EARLY):.1f}, then "
        f"{ratio('', end):.1f}.{varied * bool(others)} Taking a final factor under {SIMILAR} as the same rate, that "
        f"claim is {finding}. The variance of G ends at {listing('variance')}."
        + (
            f" With ω as printed, the nested loop ends at {level(printed, 'least_so_far'):.2g}."
            if printed in cases
            else ""
        ),
    )
