"""Which linear rules can diverge, on-policy and off, and the smallest MDP on which each does."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.linalg import eigvalsh

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax.mdp import load_mdp, stationary_law
from ac_gq_jax.report import Description, draw_mdp, panels, span

from ._common import Cases

EVALUATION = ("td", "gtd2", "tdc", "tdrc")
RATIOS = (0.1, 1.0, 10.0)
# (rule, on-policy, β/α). The control rules choose their own target, and SARSA its behaviour too.
EVERY: list[tuple[str, bool, float | None]] = [
    *(
        (rule, on, ratio)
        for rule in EVALUATION
        for on in (True, False)
        for ratio in (RATIOS if rule != "td" else [None])
    ),
    *(("gq", False, ratio) for ratio in RATIOS),
    ("q-learning", False, None),
    ("sarsa", True, None),
]
PROFILES: dict[str, list] = {
    "smoke": [("td", False, None)],
    "quick": [("td", True, None), ("td", False, None), ("tdrc", False, 1.0)],
    "full": EVERY,
}
SIZES = ((1, 1), (2, 2), (3, 2))  # states and features, smallest first
DIMS = {"transition": ("state", "action", "next_state"), "features": ("state", "action", "feature"), "gamma": ()}


def _search(rule: str, on_policy: bool, ratio: float | None) -> xr.Dataset:
    """Try the smallest size and the largest. Only a failure of the largest alone needs the sizes between."""
    settings: dict[str, Any] = {"on_policy": on_policy, "records": 2}
    settings |= {} if ratio is None else {"alpha": min(1 / ratio, 1), "beta": min(ratio, 1)}

    def at(size: tuple[int, int]) -> Any:
        return ac_gq.worst(rule, states=size[0], features=size[1], **settings)

    if not (found := at(SIZES[0])).diverges and (found := at(SIZES[-1])).diverges:
        found = next((one for one in map(at, SIZES[1:-1]) if one.diverges), found)
    arrays = {
        name: (DIMS.get(name, ("state", "action")), found.witness[name]) for name in found.witness if name != "layout"
    }
    facts = {"rule": rule, "policy": "on" if on_policy else "off", "ratio": "" if ratio is None else f"{ratio:g}"}
    return xr.Dataset(
        arrays, attrs=facts | {"diverges": int(found.diverges), "growth": found.growth, "tried": found.instances}
    )


def run(profile: str) -> Cases:
    return {
        f"{rule}, {'on' if on else 'off'}-policy" + (f", β/α={ratio:g}" if ratio else ""): _search(rule, on, ratio)
        for rule, on, ratio in PROFILES[profile]
    }


def judge(cases: Cases) -> list[Rate]:
    """A search has no slope."""
    return []


def _failures(cases: Cases) -> Cases:
    return {label: case for label, case in cases.items() if case.attrs["diverges"]}


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    failures = _failures(cases)
    single = all(case.sizes["state"] == 1 for case in failures.values())
    columns = min(max(len(failures), 1), 2)
    figure, axes = panels(max(-(-len(failures) // columns), 1), columns, height=0.95 if single else 2.8)
    for ax in axes:
        ax.set_axis_off()
    for ax, (label, case) in zip(axes, failures.items(), strict=False):
        notes = {name: case[name].values for name in ("reward", "features", "behaviour", "target") if name in case}
        notes = {name: values for name, values in notes.items() if name != "reward" or (values != 1).any()}
        draw_mdp(ax, case["transition"].values, notes).set_title(f"{label}: growth {case.attrs['growth']:.2g}")
        ax.set_ylim((-0.5, 0.5) if single else ax.get_ylim())
    return figure


def tdrc_limits(a: NDArray, c: NDArray) -> tuple[float, float]:
    """Return the β/α above which, and the ridge below which, TDRC is stable (Jin, White and Wang, Lemma 4)."""
    h = (a + a.T) / 2
    ratio = max(0, -eigvalsh(h, c)[0])
    largest = eigvalsh(-h, a @ a.T)[-1]
    return ratio, 1 / largest if largest > 0 else np.inf


def _td_matrices(case: xr.Dataset) -> tuple[NDArray, NDArray]:
    """Return A = E[φ(φ − γφ′)ᵀ] and C = E[φφᵀ] on a witness."""
    mdp = load_mdp({name: array.values for name, array in case.items()}, layout="sas")
    phi, law = mdp.features, np.asarray(stationary_law(mdp, mdp.behaviour))
    if (phi == phi[:, :1]).all():  # state values are learnt, so ρ weighs the actions
        law = law.sum(-1, keepdims=True) * mdp.target
    later = np.einsum("sat,tb,tbi->sai", mdp.transition, mdp.target, phi)
    a, c = (np.einsum("sa,sai,saj->ij", law, phi, right) for right in (phi - mdp.gamma * later, phi))
    return a, c


def _tdrc_witnesses(failures: Cases) -> str:
    witnesses = [case for case in failures.values() if case.attrs["rule"] == "tdrc" and "target" in case]
    if not witnesses:
        return ""
    ratios, ridges = np.transpose([tdrc_limits(*_td_matrices(case)) for case in witnesses])
    inside = (ratios < [float(case.attrs["ratio"]) for case in witnesses]) & (ridges > 1)
    return (
        f" On TDRC's witnesses the condition asks for β/α above {span(ratios)} and a ridge below {span(ridges)}, so "
        f"{inside.sum() or 'none'} of those runs met it."
    )


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def row(case: xr.Dataset) -> dict[str, str]:
        facts, size = case.attrs, f"S={case.sizes['state']}, N={case.sizes['feature']}"
        found = f"diverges, at {size}" if facts["diverges"] else f"none in {facts['tried']:,} MDPs"
        found += ", but a growth that no run confirmed" * bool(not facts["diverges"] and facts["growth"] > 1e-6)
        return {
            "rule": facts["rule"],
            "policy": facts["policy"],
            "β/α": facts["ratio"],
            "divergence": found,
            "growth": f"{facts['growth']:.2g}",
        }

    failures = _failures(cases)
    return Description(
        claim="TD is stable on-policy. GTD2 is stable off-policy too, and so are TDC and Greedy-GQ if ω moves fast "
        "enough. With TD's matrix A nonsingular, H its symmetric part and C=E[φφᵀ], TDRC is stable if β/α exceeds "
        "max(0, −λ_min(C⁻¹H)), and either H is positive semidefinite or the ridge is below 1/λ_max(−(AAᵀ)⁻¹H) (Jin, "
        "White and Wang, “On Convergence of Gradient Temporal-Difference Learning with Regularized Corrections and "
        "Eligibility Traces”, Lemma 4, which corrects the bound on the ridge in the TDRC paper).",
        settings=f"`worst` with 2 actions and γ=0.95, up to {SIZES[-1][0]} states S and {SIZES[-1][1]} features N. The "
        "larger step is 1/√T, and TDRC's ridge is 1. Growth is that of ‖θ‖ for each unit of the sum of the steps; "
        "where nothing diverges it is the nearest miss. Each failure was confirmed by a run.",
        seen=f"{len(failures)} of {len(cases)} searches found a divergence: {'; '.join(failures) or 'none'}. That the "
        "others found none is evidence, not proof." + _tdrc_witnesses(failures),
        table=list(map(row, cases.values())),
    )
