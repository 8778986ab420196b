"""Count how often `fit_rate` says `tight` of synthetic curves, right and wrong, against a claim of −½.

    python benchmarks/calibration.py

It prints the table in docs/verdicts.md, and takes a minute or two.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax import fit_rate
from ac_gq_jax.verdicts.decision import UNSEEN

CLAIMED, SEEDS, TRIALS = -0.5, 40, 400
Curve = tuple[NDArray, NDArray]  # x, and the true mean there
Noise = Callable[[np.random.Generator, tuple[int, int]], NDArray]

GRIDS = [np.logspace(3, 6, points) for points in (4, 5, 7, 10, 13)]
SHORT = [np.geomspace(1000, last, 7) for last in (1300, 2000, 5000)]


def on_grids(shape: Callable[..., NDArray], *values: Sequence[float]) -> list[Curve]:
    return [(x, shape(x, *chosen)) for x in GRIDS for chosen in itertools.product(*values)]


TRUE = on_grids(lambda x: x**CLAIMED)
# Each of these ends with a local slope more than 0.1 from the claim, or has too short a range to show one.
WRONG = {
    "30/T + 0.1·T^−⅓": on_grids(lambda x: 30 / x + 0.1 * x ** (-1 / 3)),
    "terms T^−p and T^−q that are equal at 10⁴ or 3·10⁴; p = 0.7, 1; q = 0.1, 0.25": on_grids(
        lambda x, p, q, at: (x / at) ** -p + (x / at) ** -q, (0.7, 1), (0.1, 0.25), (1e4, 3e4)
    ),
    "T^−½ + a floor, ⅓ of the last point": on_grids(lambda x: x**-0.5 + x[-1] ** -0.5 / 2),
    "T^−½ + a floor, ¼ of the last point": on_grids(lambda x: x**-0.5 + x[-1] ** -0.5 / 3),
    "a start: (1 + T/τ)^−p; τ = 10³ to 10⁵; p = 0.7, 1": on_grids(
        lambda x, scale, p: (1 + x / scale) ** -p, (1e3, 1e4, 1e5), (0.7, 1)
    ),
    "T^−p; p = 0.3, 0.38, 0.62, 0.7": on_grids(lambda x, p: x**-p, (0.3, 0.38, 0.62, 0.7)),
    "T^−½ from 1000 to 1300, 2000 or 5000": [(x, x**-0.5) for x in SHORT],
}


def lognormal(spread: float) -> Noise:
    """Return noise of one size for each point, and as much again for each seed."""
    return lambda rng, shape: np.exp(spread * (rng.normal(size=shape) + rng.normal(size=shape[1])))


def drifting(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray:
    """Return a random walk along x, so that a seed's own curve is smooth and has a wrong slope."""
    steps = rng.normal(size=shape) / np.sqrt(shape[0])
    variance = np.arange(1, shape[0] + 1)[:, None] / shape[0]
    return np.exp(0.5 * steps.cumsum(0) - 0.5**2 * variance / 2)


def heavy(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray:
    """Return Pareto noise of index 3, which has a variance and no third moment."""
    return 1 + rng.pareto(3, shape)


NOISES: dict[str, Noise] = {
    "5%": lognormal(0.05),
    "15%": lognormal(0.15),
    "30%": lognormal(0.3),
    "drifting": drifting,
    "heavy": heavy,
    "70%": lognormal(0.7),
}


def share_tight(curves: list[Curve], noise: Noise, trials: int, seeds: int = SEEDS) -> tuple[float, float]:
    """Return the share of `tight` over trials that take the curves in turn, and of `tight` with no warning of noise."""
    rng, tight, unwarned = np.random.default_rng(0), 0, 0
    for trial in range(trials):
        x, mean = curves[trial * len(curves) // trials]
        errors = xr.DataArray(mean[:, None] * noise(rng, (len(x), seeds)), {"horizon": x}, ("horizon", "seed"))
        rate = fit_rate(errors, claimed=CLAIMED)
        tight += rate.verdict == "tight"
        unwarned += rate.verdict == "tight" and UNSEEN not in rate.reason
    return tight / trials, unwarned / trials


def main() -> None:
    def shares(curves: list[Curve]) -> NDArray:
        return np.transpose([share_tight(curves, noise, TRIALS) for noise in NOISES.values()])

    true, wrong = shares(TRUE), np.array([shares(curves) for curves in WRONG.values()])
    rows = {
        "**T^−½**": true[0],
        "T^−½, with no warning of noise": true[1],
        **dict(zip(WRONG, wrong[:, 0], strict=True)),
        "**the mean of the wrong curves**": wrong[:, 0].mean(0),
        "the worst of them, with no warning of noise": wrong[:, 1].max(0),
    }
    print(f"| curve | {' | '.join(NOISES)} |\n|{'---|' * (len(NOISES) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{100 * share:.1f}' for share in row)} |")


if __name__ == "__main__":
    main()
