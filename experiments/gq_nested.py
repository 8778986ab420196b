"""Greedy-GQ, Theorem 2 and Corollary 2: each term of the nested loop's bound."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import math
from typing import Any

import jax
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rate, fit_rates, plot_rates
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.report import Description, panels, verdicts

from ._common import GQ_CHOICES, Cases, late_mean, settings, stack, stored_mdp

# seeds, and the largest k of T=B=M=k
PROFILES = {"smoke": (16, 64), "quick": (16, 256), "full": (32, 512)}
NESTED: dict[str, Any] = {"variant": "nested", "alpha": 0.5, "beta": 0.5, "alpha_power": 0, "beta_power": 0}
EXACT: dict[str, Any] = {"batch": np.inf, "outer_batch": np.inf, "inner_steps": 40}
INNER_BATCHES, OUTER_BATCHES = (2, 4, 8, 16, 32), (16, 32, 64, 128, 256)
DECAYS = (2, 4, 6, 8, 10)  # values of κT_c
FIXED = (
    "variant",
    "horizons",
    "batch",
    "outer_batch",
    "inner_steps",
    "dtype",
    "alpha",
    "beta",
    "alpha_power",
    "beta_power",
)


def run(profile: str) -> Cases:
    seeds, largest = PROFILES[profile]

    def sweep(**options: Any) -> xr.Dataset:
        return ac_gq.run("gq", seeds=seeds, dtype="float64", **(NESTED | EXACT | options))

    sizes = [largest >> shift for shift in range(4, -1, -1)]
    cases = {"T": sweep(horizons=[4 * size for size in sizes])}
    cases |= {f"B={size}": sweep(horizons=4 * largest, batch=size, inner_steps=10) for size in INNER_BATCHES}
    cases |= {f"M={size}": sweep(horizons=4 * largest, outer_batch=size) for size in OUTER_BATCHES}
    with jax.enable_x64(True):
        least = np.linalg.eigvalsh(jax.jit(gq.make_problem)(stored_mdp(cases["T"]), 0.0).covariance)[0]
    beta = least / 8  # half of the theorem's limit, where its κ is largest
    kappa = beta * (least - 4 * beta)
    cases |= {
        f"κT_c={decay}": sweep(horizons=2, alpha=0, beta=beta, inner_steps=round(decay / kappa)) for decay in DECAYS
    }
    cases["T"].attrs["kappa"] = kappa
    return cases | {
        f"k={k}": sweep(horizons=k, batch=k, outer_batch=k, inner_steps=math.ceil(math.log(k))) for k in sizes
    }


def _group(cases: Cases, name: str) -> list[xr.Dataset]:
    return [case for label, case in cases.items() if label.startswith(f"{name}=")]


def judge(cases: Cases) -> list[Rate]:
    def floor(name: str, setting: str) -> Rate:
        some = _group(cases, name)
        floors = [late_mean(case, "grad_norm_sq").rename("floor") for case in some]
        errors = stack(floors, setting, [settings(case)[setting][0] for case in some])
        return fit_rate(errors, along=setting, claimed=-1, label=f"1/{name}")

    loops, together = _group(cases, "κT_c"), _group(cases, "k")
    inner = stack(
        [case["tracking_error_curve"].isel(record=1).rename("tracking_error") for case in loops],
        "exp(κ T_c)",
        [math.exp(cases["T"].attrs["kappa"] * settings(case)["inner_steps"][0]) for case in loops],
    )
    joint = stack([case["grad_norm_sq"] for case in together], "k", [case["horizon"].item() for case in together])
    late = stack([late_mean(case, "grad_norm_sq") for case in together], "k", joint["k"].values.tolist())
    return [
        *fit_rates(cases["T"], "grad_norm_sq", claimed=-1, label="1/T"),
        floor("B", "batch"),
        floor("M", "outer_batch"),
        fit_rate(inner, along="exp(κ T_c)", claimed=-1, label="inner loop"),
        fit_rate(joint, along="k", claimed=-1, label="T=B=M=k", second_half=late),
    ]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(2, 3, width=2.25, height=2.2)
    floor = r"$\|\nabla\, J\,\|^2$ over the second half"
    labels: list[dict[str, str]] = [
        {"title": "The term $1/T$"},
        {"title": "The term $1/B$", "xlabel": "inner batch $B$", "ylabel": floor},
        {"title": "The term $1/M$", "xlabel": "outer batch $M$", "ylabel": floor},
        {
            "title": r"The term $e^{-\kappa T_c}$",
            "xlabel": r"$e^{\kappa T_c}$ (linear in $T_c$)",
            "ylabel": r"$\|\omega-\omega^*\|^2$ after one inner loop",
        },
        {"title": "Corollary 2: all together", "xlabel": "$k=T=B=M$"},
    ]
    for ax, rate, words in zip(axes, rates, labels, strict=False):
        plot_rates(rate, ax=ax).set(**words)
    axes[-1].remove()
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    floor_b, floor_m = (rate.mean[-1] * rate.x[-1] for rate in rates[1:3])
    return Description(
        question="Does each term of the nested loop's bound show at its claimed rate?",
        claim="The nested loop's mean ‖∇J‖² is O(e^−T_c + 1/T + 1/B + 1/M). With T, B and M proportional to k and T_c "
        "to log k, it is O(1/k).",
        settings="The steps are α=β=0.5, which is above the "
        "theorem's limits. To isolate a term, the other batches are infinite (exact means) and T_c=40 (10 for the "
        "term in B). The terms in B and M are floors, read over the second half of a run of "
        f"T={_group(cases, 'B')[0]['horizon'].item():,.0f}. The term in T_c enters through the tracking error, "
        f"at the rate κ=β(λ−4β) of Eq 61, here {cases['T'].attrs['kappa']:.2g}; we measure it at a fixed θ, "
        f"with β=λ/8. {GQ_CHOICES}",
        seen=" ".join(f"{rate.label}: {verdicts([rate])}." for rate in rates)
        + f" At equal sizes the floor in M is {floor_m / floor_b:,.0f} times the floor in B.",
    )
