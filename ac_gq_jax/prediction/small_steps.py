"""An error curve without sampling: the mean path of an update, plus the Gaussian noise around it.

For x ← x + S·u(x, sample), the path follows dx/dt = Sū, and the covariance dΣ/dt = AΣ + ΣAᵀ + SΓS with A = S·∂ū/∂x.
An error ‖e(x)‖² is then averaged over that noise. As the steps shrink, this tends to ‖e‖² + tr(∂e Σ ∂eᵀ).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from scipy.integrate import Radau
from scipy.sparse import block_diag

from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.runtime import BATCHED_WORK, cpu_options
from ac_gq_jax.prediction.dynamics import Dynamics, Noise, Posed, Shares, count_outcomes
from ac_gq_jax.prediction.spread import Spread, gaussian_nodes, offsets, semidefinite

MAX_SIZE = 128  # entries of x
MAX_WORK = 1e8  # starts × outcomes × size², the cost of the Jacobians at one time
INTERVALS_PER_DECADE = 16
MAX_SOLVER_STEPS = 1000  # a smooth path takes a few hundred
BLOW_UP = 1e50
LARGEST_STEP = 0.5  # the share of the way to rest that a last step may go
NOISE_GAIN = 3.0  # how much larger the noise may be around the mean path than on it
COARSE = 0.15  # the most that the nodes' standard error may be of an error, were they random. A square's is 0.09
ESCAPES = "in so long a run the noise reaches places where the update is far from linear, and may settle elsewhere"
LARGE, PROJECTED = "the steps are too large for it", "the projection acts"


class Crossing(NamedTuple):
    """Σ at the end of an interval and, at its middle, the mean path, its spread and A's spectral radius."""

    covariance: NDArray
    x: NDArray
    spread: Spread
    stiffness: float


def predict(
    posed: Posed, horizons: Sequence[int], scales: Sequence[float], steady: Sequence[bool], *, last: bool
) -> list[dict[str, Shares] | str]:
    """Predict each error's average over t < T or, if `last`, its value at T, for several runs, or say why not.

    Run i has `scales[i]` times the step sizes. Scaling the steps only rescales time and the noise, so one solve serves
    all the runs. Scales other than 1 need an update that does not depend on t. A `steady` run is longer than
    any that is sampled, and its noise is no smaller, so it may reach places that those never did.
    """
    runs = [_Run(horizon * scale, scale, one) for horizon, scale, one in zip(horizons, scales, steady, strict=True)]
    try:
        check_size(posed.dynamics, posed.starts)
        _follow(jax.device_put(posed.dynamics), posed.starts, runs, last)
    except NotPredictable as reason:
        return [run.outcome() if run.ended else str(reason) for run in runs]
    return [run.outcome() for run in runs]


@dataclass
class _Run:
    """One run's sums so far, and the first reason to doubt them."""

    end: float
    scale: float
    steady: bool
    sums: dict[str, NDArray] = field(default_factory=dict)
    scatter: dict[str, float] = field(default_factory=dict)
    doubt: str = ""
    ended: bool = False

    def add(self, left: float, right: float, errors: dict[str, Array]) -> None:
        """Add an interval's errors, on the mean path and around it, to their means over the run and its second half."""
        whole, late = (right - left) / self.end, max(right - max(left, self.end / 2), 0) / (self.end / 2)
        for name, (path, total, _) in jax.device_get(errors).items():
            self.sums[name] = self.sums.get(name, 0) + np.array([whole * total, whole * (total - path), late * total])

    def check(self, fails: Any, reason: str) -> None:
        self.doubt = self.doubt or reason * bool(fails)

    def outcome(self) -> dict[str, Shares] | str:
        self.check(
            not np.isfinite(list(self.sums.values())).all(),
            "an error is not finite within the noise around the mean path",
        )
        return self.doubt or {
            name: Shares(total, noise, late, resolved=self.scatter[name] <= COARSE * abs(total))
            for name, (total, noise, late) in self.sums.items()
        }


def _follow(dynamics: Dynamics, starts: NDArray, runs: list[_Run], last: bool) -> None:
    """Each run leaves the grid of times at the last edge before its end, so that none depends on the others."""
    edges = _time_grid(max(run.end for run in runs), dynamics.largest_step(0))
    leaves = np.searchsorted(edges, [run.end for run in runs]) - 1
    tails = [[edges[k], *[run.end * (1 - 1e-9)] * last, run.end] for k, run in zip(leaves, runs, strict=True)]
    path = _mean_path(dynamics, starts, np.concatenate([_middles(one) for one in [list(edges), *tails]]))
    nodes, covariance = gaussian_nodes(*starts.shape), np.zeros((*starts.shape, starts.shape[1]))

    def around(run: _Run, crossing: Crossing) -> NDArray:
        return crossing.x[:, None] + offsets(crossing.spread, run.scale, nodes)

    for k, (left, right) in enumerate(pairwise([*edges, np.inf])):
        for run, tail in (pair for pair, leaf in zip(zip(runs, tails, strict=True), leaves, strict=True) if leaf == k):
            crossing = _cross(dynamics, path, covariance, *tail[:2])
            crossing = _cross(dynamics, path, crossing.covariance, *tail[1:]) if last else crossing
            points = around(run, crossing)
            run.add(0 if last else left, run.end, _errors(dynamics, crossing.x, points))
            run.scatter = _scatter(dynamics, crossing.x, points)
            run.check(run.steady and _may_escape(dynamics, crossing, run), ESCAPES)
            run.check("radius" in dynamics.numbers and _outside(dynamics, points).mean() > 0.01, PROJECTED)
            run.check(run.scale * crossing.stiffness > LARGEST_STEP, LARGE)
            run.check(run.scale * dynamics.largest_step(run.end) >= 1, LARGE)  # a trace in disguise
            run.check(_noise_gain(dynamics, crossing.x, points, np.float64(run.end)) > NOISE_GAIN, LARGE)
            run.ended = True
        if k == leaves.max():
            return
        covariance = (crossing := _cross(dynamics, path, covariance, left, right)).covariance
        projected = "radius" in dynamics.numbers and _outside(dynamics, crossing.x).any()
        for run in (run for run in runs if not run.ended):
            run.check(projected, PROJECTED)
            run.check(left >= run.scale / 2 and run.scale * crossing.stiffness > 2, LARGE)  # the steps overshoot
            if not last:
                run.add(left, right, _errors(dynamics, crossing.x, around(run, crossing)))


def check_size(dynamics: Dynamics, starts: NDArray) -> None:
    """Refuse a problem that would take minutes."""
    size = starts.shape[1]
    if size > MAX_SIZE:
        raise NotPredictable(f"the problem is too large: {size} parameters")
    outcomes, places = count_outcomes(dynamics, starts[0])
    if len(starts) * (outcomes * size**2 + places**3 / 100) > MAX_WORK:
        raise NotPredictable(f"the problem is too large: {size} parameters, {outcomes} possible samples")


def noise_covariances(source: Noise) -> Array:
    """Return one source's Γ and, before the step sizes, its K.

    Γ is the long-run covariance: along a Markov chain it includes every lag. K is the covariance of Ph, the sum of all
    later noise that the state foretells.
    """
    centred = source.direction - source.probability @ source.direction
    weighted = source.probability[:, None] * centred
    covariance = centred.T @ weighted
    pending = jnp.zeros_like(covariance)
    if source.link is not None:
        state, next_state, states = source.link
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


def _drift(dynamics: Dynamics, x: Array, time: Array) -> Array:
    return dynamics.step_sizes(time) * dynamics.mean(x, time)


def _map_solves(function: Callable, work: int, *arrays: Array) -> Any:
    """Map a function whose solves total `work` over rows: as many side by side as is safe."""
    rows = len(arrays[0])
    turns = -(-rows // max(BATCHED_WORK // work, 1))
    if turns == 1:
        return jax.vmap(function)(*arrays)
    together = -(-rows // turns)
    filled = np.arange(turns * together) % rows  # a remainder would be compiled apart
    results = jax.lax.map(lambda one: function(*one), [array[filled] for array in arrays], batch_size=together)
    return jax.tree.map(lambda leaf: leaf[:rows], results)


@partial(jax.jit, compiler_options=cpu_options())
def _drifts(dynamics: Dynamics, points: Array, time: Array) -> Array:
    return _map_solves(lambda x: _drift(dynamics, x, time), dynamics.states**3, points)


def _time_grid(end: float, step_size: float) -> NDArray:
    """Return geometric edges below `end`, from well before anything moves."""
    first = 1e-2 / max(step_size, 1)
    edges = first * 10 ** (np.arange(INTERVALS_PER_DECADE * np.log10(max(end / first, 1))) / INTERVALS_PER_DECADE)
    return np.append(0, edges[edges < end * (1 - 1e-6)])


def _middles(edges: Sequence[float] | NDArray) -> NDArray:
    return (np.asarray(edges)[1:] + np.asarray(edges)[:-1]) / 2


def _mean_path(dynamics: Dynamics, starts: NDArray, wanted: NDArray) -> dict[float, NDArray]:
    times = np.unique(wanted)

    def velocity(time: float, flat: NDArray) -> NDArray:
        return np.asarray(_drifts(dynamics, flat.reshape(starts.shape), np.float64(time))).reshape(-1)

    # Radau is stable for any decaying oscillation. Multistep methods stall on those of the gradient-TD rules.
    apart = block_diag([np.ones((starts.shape[1],) * 2)] * len(starts))  # the starts do not interact
    solver = Radau(velocity, 0, starts.reshape(-1), times[-1], rtol=1e-6, atol=1e-9, jac_sparsity=apart)
    path: dict[float, NDArray] = {}
    for _ in range(MAX_SOLVER_STEPS):
        with np.errstate(all="ignore"):
            try:
                solver.step()
            except RuntimeError:  # SuperLU's, once the slopes are not finite
                return path
        if solver.status == "failed" or not np.abs(solver.y).max() < BLOW_UP:
            return path  # as far as it went
        passed = times[len(path) : np.searchsorted(times, solver.t, side="right")]
        path |= {time: solver.dense_output()(time).reshape(starts.shape) for time in passed}
        if solver.status == "finished":
            return path
    raise NotPredictable("the mean path cannot be followed, as where the update jumps")


def _cross(dynamics: Dynamics, path: dict[float, NDArray], covariance: NDArray, left: float, right: float) -> Crossing:
    time, length = np.float64(right + left) / 2, np.float64(right - left)
    if time not in path:
        raise NotPredictable("the mean path diverges, or jumps")
    covariance, white, pending, drift = jax.device_get(_cross_interval(dynamics, path[time], covariance, time, length))
    if not np.abs(white + pending).max() < BLOW_UP**2:
        raise NotPredictable("the noise around the mean path grows without bound")
    if left == 0:
        _check_slopes(dynamics, path[time], time, drift[0])
    return Crossing(
        covariance, path[time], Spread(semidefinite(white), pending), np.abs(np.linalg.eigvals(drift[0])).max()
    )


def _noise_gain(dynamics: Dynamics, centres: NDArray, points: NDArray, time: float) -> float:
    """Return the most that the spread multiplies the noise of an entry by. The theory takes it to be 1."""
    zeros, names = np.zeros((*centres.shape, centres.shape[1])), dynamics.entry_names()

    def noise(x: NDArray) -> NDArray:  # over an instant, Σ is in proportion to it
        gained = np.asarray(_cross_interval(dynamics, x, zeros, time, np.float64(1e-9))[0])
        return (names == np.unique(names)[:, None]) @ np.einsum("sii->i", gained)

    some = np.linspace(0, points.shape[1] - 1, max(32 // len(centres), 2)).astype(int)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.mean([noise(points[:, node]) for node in some], 0) / noise(centres)).max()


def _scatter(dynamics: Dynamics, centres: NDArray, points: NDArray) -> dict[str, float]:
    """Return each error's standard error over the nodes. It is infinite if the error changes only beyond them all."""
    wide = centres[:, None] + 3 * (points - centres[:, None])
    near, far = (jax.device_get(_errors(dynamics, centres, one)) for one in (points, wide))
    return {name: np.inf if near[name][2] == 0 < far[name][2] else float(near[name][2]) for name in near}


def _may_escape(dynamics: Dynamics, crossing: Crossing, run: _Run) -> bool:
    """Say whether the mean update is far from linear within twice the noise's largest excursion, along any axis."""
    starts, size = crossing.x.shape
    deviations = 2 * np.sqrt(2 * np.log(max(run.end * crossing.stiffness, np.e)))
    axes = np.broadcast_to(deviations * np.hstack([np.eye(size), -np.eye(size)]), (starts, size, 2 * size))

    def drift(offset: NDArray) -> NDArray:
        return np.asarray(_drifts(dynamics, crossing.x + offset, np.float64(run.end)))

    here = drift(0 * crossing.x)
    for offset in offsets(crossing.spread, run.scale, axes).swapaxes(0, 1):
        change, linear = drift(offset) - here, (drift(offset / 100) - here) * 100
        if not np.linalg.norm(change - linear) <= np.linalg.norm(linear) / 2 + 1e-9 * np.linalg.norm(crossing.x):
            return True
    return False


def _check_slopes(dynamics: Dynamics, points: NDArray, time: float, drift: NDArray) -> None:
    """Autodiff is misled by `stop_gradient`, so compare it with a difference."""
    along = np.random.default_rng(0).normal(size=points.shape[1])
    ahead, behind = (np.asarray(_drifts(dynamics, points + h * along, time))[0] for h in (1e-8, -1e-8))
    if np.linalg.norm((ahead - behind) / 2e-8 - drift @ along) > 1e-3 * np.linalg.norm(drift) + 1e-6 * np.linalg.norm(
        ahead
    ):
        raise NotPredictable("autodiff does not give the mean update's slopes, as after a stop_gradient or at a kink")


@partial(jax.jit, compiler_options=cpu_options())
def _cross_interval(
    dynamics: Dynamics, points: Array, covariances: Array, time: Array, length: Array
) -> tuple[Array, ...]:
    """Carry Σ over an interval with A and Γ frozen at its middle. Return Σ at its end, and Σ, K and A midway."""

    def cross(x: Array, covariance: Array) -> tuple[Array, ...]:
        steps, sources = dynamics.step_sizes(time), dynamics.noises(x, time)
        noise, pending = jnp.outer(steps, steps) * sum(noise_covariances(one) for one in sources)
        half = lyapunov_flow(drift := jax.jacfwd(_drift, argnums=1)(dynamics, x, time), noise, length / 2)
        middle = _push(*half, covariance)
        return _push(*half, middle), middle, pending, drift

    places = max(count_outcomes(dynamics, points[0])[1], dynamics.states)
    return _map_solves(cross, places**2 * (places + 2 * points.shape[1]), points, covariances)


@partial(jax.jit, compiler_options=cpu_options())
def _errors(dynamics: Dynamics, centres: Array, points: Array) -> dict[str, Array]:
    """Return each error's mean at the centres, and its mean and standard error at (starts, nodes, size) points."""
    every = jnp.concatenate([centres[:, None], points], 1)
    flat = _map_solves(dynamics.errors, dynamics.states**3, every.reshape(-1, every.shape[-1]))

    def summed_up(values: Array) -> Array:
        centre, around = jnp.split(values.reshape(every.shape[:2]), [1], 1)
        return jnp.array([centre.mean(), around.mean(), (around - centre).std() / np.sqrt(around.size)])

    return jax.tree.map(summed_up, flat)


@partial(jax.jit, compiler_options=cpu_options(brief=True))
def _outside(dynamics: Dynamics, points: Array) -> Array:
    return jax.vmap(dynamics.is_outside)(points.reshape(-1, points.shape[-1]))
