"""An error floor that noise still hides. E‖r‖² ≥ ‖E r‖², so a bound on an error bounds its squared bias too."""

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from ac_gq_jax.verdicts.decision import MIN_RANGE, TOLERANCE
from ac_gq_jax.verdicts.slopes import RESAMPLES, Curve, Estimate, means, slope_of

REAL = 0.999  # the level at which a bias must differ from zero
LASTING = 0.9  # the level at which it must then fall more slowly than claimed. A right rule's falls much faster


def lasting_bias(
    x: NDArray, residuals: Float[NDArray, "x seed component"], claimed: float, rounding: float
) -> Curve | None:
    """Return the squared bias over the shortest end of ascending x where it outlasts the claim, if there is one."""
    biases = np.stack([means(component) for component in np.moveaxis(residuals, -1, 0)], -1)
    squared = Curve(x, np.sum(residuals**2, -1), np.sum(biases**2, -1))
    if squared.levels[0, -1] <= rounding:
        return None
    scaled = residuals / x[:, None, None] ** (claimed / 2)  # noise that falls as claimed is then the same at every x
    for first in np.flatnonzero(x < x[-1])[::-1]:
        tail = squared[first:]
        low, high = _gain(tail, claimed).interval(LASTING)
        if high < 0:  # it ends by falling faster, whatever it did before, as when a start passes through zero
            return None
        outlasts = MIN_RANGE * x[first] <= x[-1] and low > 0 and tail.slope.value > claimed + TOLERANCE
        if outlasts and _is_real(scaled[first:].sum(0)):
            return tail
    return None


def _gain(squared: Curve, claimed: float) -> Estimate:
    """Return the trend of the values over x^claimed. Their logs would be wild where a bias is lost in the noise."""
    return Estimate(slope_of(squared.x, squared.levels / squared.x**claimed), squared.seeds)


def _is_real(residuals: Float[NDArray, "seed component"]) -> bool:
    """Say whether the seeds' residuals add up to more than they do with random signs."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (RESAMPLES, len(residuals)))
    return bool(np.sum(residuals.sum(0) ** 2) > np.quantile(np.sum((signs @ residuals) ** 2, -1), REAL))
