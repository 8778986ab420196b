"""An error curve without sampling: the mean path of an update, plus the Gaussian noise around it.

For x ← x + S·u(x, sample), the path follows dx/dt = Sū, and the covariance dΣ/dt = AΣ + ΣAᵀ + SΓS with A = S·∂ū/∂x.
An error ‖e(x)‖² is then averaged over that noise. As the steps shrink, this tends to ‖e‖² + tr(∂e Σ ∂eᵀ).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

from ac_gq_jax.algorithm import Dynamics, Knobs, Source
from ac_gq_jax.analysis.spread import Spread, gaussian_nodes, offsets, semidefinite
from ac_gq_jax.runtime import BATCHED_WORK, cpu_options

MAX_SIZE = 128  # entries of x
MAX_WORK = 1e8  # starts × outcomes × size², the cost of the Jacobians at one time
INTERVALS_PER_DECADE = 16
BLOW_UP = 1e50


class NotPredictable(Exception):
    """The predictor does not apply. The message says why."""


class Shares(NamedTuple):
    """The two parts of a predicted error, ‖E e‖² and tr Cov e, with one entry for each run."""

    path: NDArray
    noise: NDArray


def check_size(size: int, outcomes: int = 1, starts: int = 1) -> None:
    """Refuse a problem that would take minutes."""
    if size > MAX_SIZE or starts * outcomes * size**2 > MAX_WORK:
        raise NotPredictable(f"the problem is too large: {size} parameters, {outcomes} possible samples")


def predict(
    dynamics: Dynamics, knobs: Knobs, horizons: NDArray, scales: NDArray, *, last: bool = False
) -> dict[str, Shares]:
    """Predict each error's average over t < T or, if `last`, its value at T, for several runs.

    Run i has `scales[i]` times the step sizes of `knobs`. Scaling the steps only rescales time and the noise, so
    one solve serves all the runs. Scales other than 1 need an update that does not depend on t.
    """
    with jax.enable_x64(True):
        starts = dynamics.starts(knobs)
        shapes = jax.eval_shape(lambda d, k, x: d.sources(k, x, jnp.zeros(())), dynamics, knobs, starts[0])
        check_size(starts.shape[1], sum(len(source.probability) for source in shapes), len(starts))
        dynamics, knobs = jax.device_put((dynamics, knobs))
        ends = np.asarray(horizons * scales, float)
        edges = _time_grid(ends, float(np.abs(_step_sizes(dynamics, knobs)).max()))
        nodes, sums = gaussian_nodes(*starts.shape), [np.zeros(())] * len(ends)
        for (x, spread), left, right in zip(_moments(dynamics, knobs, starts, edges), edges, edges[1:], strict=False):
            for run in np.flatnonzero(right == ends if last else right <= ends):
                errors = _shares(dynamics, knobs, x[:, None] + offsets(spread, scales[run], nodes))
                weight = 1 if last else (right - left) / ends[run]
                sums[run] = sums[run] + weight * np.array(list(errors.values()))

    if not np.isfinite(sums).all():
        raise NotPredictable("an error is not finite within the noise around the mean path")
    return {name: Shares(*shares) for name, shares in zip(errors, np.stack(sums, -1), strict=True)}


def mean_update(sources: list[Source]) -> Array:
    """Return ū."""
    return jnp.asarray(sum(source.probability @ source.direction for source in sources))


def noise_covariances(source: Source, states: int) -> Array:
    """Return one source's Γ and, before the step sizes, its K.

    Γ is the long-run covariance: along a Markov chain it includes every lag. K is the covariance of Ph, the sum of all
    later noise that the state foretells.
    """
    centred = source.direction - source.probability @ source.direction
    weighted = source.probability[:, None] * centred
    covariance = centred.T @ weighted
    pending = jnp.zeros_like(covariance)
    if source.link is not None:
        state, next_state = source.link
        flow = jnp.zeros((states, states)).at[state, next_state].add(source.probability)
        law = flow.sum(-1)
        weights = jnp.where(law > 1e-14, law, 1)
        # Poisson's equation (I − P)h = E[u − ū | s], with each row weighted by the stationary law.
        matrix = jnp.diag(weights) - flow + jnp.outer(law, law)
        future = jnp.linalg.solve(matrix, jax.ops.segment_sum(weighted, state, states))
        lags, later = weighted.T @ future[next_state], flow @ future / jnp.sqrt(weights)[:, None]
        covariance, pending = covariance + lags + lags.T, later.T @ later
    return jnp.stack([covariance / source.batch, pending / source.batch**2])


def lyapunov_flow(drift: Array, diffusion: Array, time: Array) -> tuple[Array, Array]:
    """Return F and Q with Σ(time) = FΣ(0)Fᵀ + Q, for constant coefficients.

    A short Taylor step is doubled up to `time`, so the cost grows only with the logarithm of the stiffness.
    """
    doublings = jnp.clip(jnp.ceil(jnp.log2(jnp.abs(drift).sum(-1).max() * time)) + 6, 0, 80)
    b, g = drift * time / 2**doublings, diffusion * time / 2**doublings
    first = b @ g + g @ b.T
    short = (jnp.eye(len(b)) + b + b @ b / 2 + b @ b @ b / 6, g + first / 2 + (b @ first + first @ b.T) / 6)
    return jax.lax.fori_loop(0, doublings.astype(int), lambda _, c: (c[0] @ c[0], _push(c[0], c[1], c[1])), short)


def _push(flow: Array, added: Array, covariance: Array) -> Array:
    return flow @ covariance @ flow.T + added


def _drift(dynamics: Dynamics, knobs: Knobs, x: Array, time: Array) -> Array:
    return dynamics.step_sizes(knobs, time) * mean_update(dynamics.sources(knobs, x, time))


def _map_solves(function: Callable, work: int, *arrays: Array) -> Any:
    """Map a function whose solves total `work` over rows: side by side if that is safe, or else in turn."""
    if len(arrays[0]) * work <= BATCHED_WORK:
        return jax.vmap(function)(*arrays)
    return jax.lax.map(lambda one: function(*one), arrays)


@partial(jax.jit, compiler_options=cpu_options())
def _drifts(dynamics: Dynamics, knobs: Knobs, points: Array, time: Array) -> Array:
    return _map_solves(lambda x: _drift(dynamics, knobs, x, time), dynamics.states**3, points)


_step_sizes = jax.jit(lambda dynamics, knobs: dynamics.step_sizes(knobs, jnp.zeros(())))


def _time_grid(ends: NDArray, step_size: float) -> NDArray:
    """Return geometric edges from well before anything moves. A sliver before each end gives the value at T."""
    first = min(1e-2 / max(step_size, 1e-300), ends.min() / 100)
    count = int(INTERVALS_PER_DECADE * np.log10(ends.max() / first)) + 2
    return np.unique([0, *np.geomspace(first, ends.max(), count)[:-1], *ends, *ends * (1 - 1e-6)])


def _mean_path(dynamics: Dynamics, knobs: Knobs, starts: NDArray, times: NDArray) -> NDArray:
    def velocity(time: float, flat: NDArray) -> NDArray:
        return np.asarray(_drifts(dynamics, knobs, flat.reshape(starts.shape), np.float64(time))).reshape(-1)

    def bounded(time: float, flat: NDArray) -> float:
        return BLOW_UP - np.nan_to_num(np.abs(flat).max(), nan=np.inf)

    bounded.terminal = True  # type: ignore[attr-defined]
    band = starts.shape[1] - 1  # the starts do not interact, so the Jacobian is block-diagonal
    options = {"rtol": 1e-6, "atol": 1e-9, "lband": band, "uband": band, "events": bounded}
    solution = solve_ivp(velocity, (0, times[-1]), starts.reshape(-1), "LSODA", times, **options)
    if solution.status != 0:
        raise NotPredictable("the mean path diverges")
    return solution.y.T.reshape(len(times), *starts.shape)


def _moments(dynamics: Dynamics, knobs: Knobs, starts: NDArray, edges: NDArray) -> Iterator[tuple[NDArray, Spread]]:
    """Yield the mean path and the spread around it, at the middle of each interval."""
    middles, covariance = (edges[1:] + edges[:-1]) / 2, np.zeros((*starts.shape, starts.shape[1]))
    for x, time, length in zip(_mean_path(dynamics, knobs, starts, middles), middles, np.diff(edges), strict=True):
        covariance, white, pending = jax.device_get(_cross_interval(dynamics, knobs, x, covariance, time, length))
        if not np.abs(white + pending).max() < BLOW_UP**2:
            raise NotPredictable("the noise around the mean path grows without bound")
        yield x, Spread(semidefinite(white), pending)


@partial(jax.jit, compiler_options=cpu_options())
def _cross_interval(
    dynamics: Dynamics, knobs: Knobs, points: Array, covariances: Array, time: Array, length: Array
) -> tuple[Array, Array, Array]:
    """Carry Σ over an interval with A and Γ frozen at its middle. Return Σ at its end, and Σ and K at its middle."""

    def cross(x: Array, covariance: Array) -> tuple[Array, Array, Array]:
        steps, sources = dynamics.step_sizes(knobs, time), dynamics.sources(knobs, x, time)
        noise, pending = jnp.outer(steps, steps) * sum(noise_covariances(one, dynamics.states) for one in sources)
        half = lyapunov_flow(jax.jacfwd(_drift, argnums=2)(dynamics, knobs, x, time), noise, length / 2)
        middle = _push(*half, covariance)
        return _push(*half, middle), middle, pending

    return _map_solves(cross, dynamics.states**2 * (dynamics.states + 2 * points.shape[1]), points, covariances)


@partial(jax.jit, compiler_options=cpu_options())
def _shares(dynamics: Dynamics, knobs: Knobs, points: Array) -> dict[str, Array]:
    """Return each residual's squared mean and its variance, over (starts, nodes, size) points."""
    flat = _map_solves(partial(dynamics.residuals, knobs), dynamics.states**3, points.reshape(-1, points.shape[-1]))
    residuals = {name: e.reshape(*points.shape[:2], -1) for name, e in flat.items()}
    return {name: jnp.array([jnp.sum(e.mean(1) ** 2), e.var(1).sum()]) / len(e) for name, e in residuals.items()}
