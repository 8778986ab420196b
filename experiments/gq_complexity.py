"""Greedy-GQ, Section VI: every variant needs about 1/ε² samples to reach an error of ε."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import math
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rate, plot_rates
from ac_gq_jax.report import Description, panels, span, verdicts

from ._common import GQ_CHOICES, Cases, late_mean, settings, stack

# seeds, and the values of k
PROFILES = {
    "smoke": (16, (4, 8, 16, 32)),
    "quick": (16, (32, 64, 128, 256, 512)),
    "full": (16, (64, 128, 256, 512, 1024)),
}
# variant: the power of log(samples) in its bound
LOG_POWERS = {"vanilla": 1.0, "mini-batch": 0.0, "nested": 0.5, "variance-reduced": 0.0}
FIXED = ("variant", "horizons", "batch", "outer_batch", "inner_steps", "alpha", "beta", "alpha_power", "beta_power")


def schedules(k: int) -> dict[str, dict[str, Any]]:
    """Return, for each variant, settings meant to give an error proportional to 1/k."""
    nested = {"batch": k, "outer_batch": k, "inner_steps": math.ceil(math.log(k))}
    return {
        "vanilla": {"horizons": k**2, "alpha": 1 / k, "beta": 1 / k},
        "mini-batch": {"variant": "minibatch", "horizons": k, "batch": k, "alpha": 0.5, "beta": 0.5},
        "nested": {"variant": "nested", "horizons": k, **nested, "alpha": 0.5, "beta": 0.5},
        "variance-reduced": {"variant": "vr", "horizons": k**2, "batch": k, "alpha": 0.1, "beta": 0.1},
    }


def run(profile: str) -> Cases:
    seeds, sizes = PROFILES[profile]
    return {
        f"{name}, k={k}": ac_gq.run("gq", seeds=seeds, alpha_power=0, beta_power=0, **options)
        for k in sizes
        for name, options in schedules(k).items()
    }


def _samples(case: xr.Dataset) -> float:
    config, updates = settings(case), case["horizon"].item()
    if config["variant"] == "nested":
        return updates * (config["batch"][0] * config["inner_steps"][0] + config["outer_batch"][0])
    return updates * (config["batch"][0] if config["variant"] == "minibatch" else 1)


def judge(cases: Cases) -> list[Rate]:
    rates = []
    for name, logs in LOG_POWERS.items():
        some = [case for label, case in cases.items() if label.startswith(name)]
        samples = list(map(_samples, some))
        errors = stack([case["grad_norm_sq"].where(~case["diverged"]) for case in some], "samples", samples)
        late = stack([late_mean(case, "grad_norm_sq") for case in some], "samples", samples)
        rates.append(fit_rate(errors, along="samples", claimed=-0.5, log_power=logs, label=name, second_half=late))
    return rates


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, [ax] = panels(1, 1)
    plot_rates(rates, ax=ax).set_title("Error against samples")
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    needs = ", ".join(f"ε^{span([1 / rate.slope], '.1f')} ({rate.label})" for rate in rates)
    return Description(
        question="Does every variant of Greedy-GQ need about 1/ε² samples?",
        claim="Up to logarithms, all four variants reach a mean ‖∇J‖² of ε with ε^−2 samples: a slope of −½ in "
        "samples.",
        settings="Vanilla: T=k², "
        "steps 1/k. Mini-batch: T=B=k, steps 0.5. Nested: T=B=M=k, T_c=⌈ln k⌉, steps 0.5. Variance-reduced: T=k², "
        f"M=k, steps 0.1. The schedules are ours, and they set the slope. {GQ_CHOICES}",
        seen=f"The four have {verdicts(rates)}, so the samples needed grow as {needs}.",
    )
