"""Actor-critic's sweeps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.actor_critic.actor import Actor
from ac_gq_jax.actor_critic.approximation import worst_approximation_error
from ac_gq_jax.actor_critic.critic import q_table
from ac_gq_jax.actor_critic.fast_critics import KernelCritic, make_network_critic
from ac_gq_jax.actor_critic.kernel import infinite_width_kernels, matrix_root
from ac_gq_jax.actor_critic.loop import ActorCritic
from ac_gq_jax.actor_critic.products import tiled_size
from ac_gq_jax.actor_critic.referee import ACDynamics, ACReferee
from ac_gq_jax.algorithm import Knobs, cast
from ac_gq_jax.analysis.prediction import NotPredictable, check_size
from ac_gq_jax.api.plan import Cell, Plan, scalar
from ac_gq_jax.api.settings import ACSettings
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.moves import list_moves
from ac_gq_jax.mdp.sampling import all_transitions
from ac_gq_jax.sweep import programs
from ac_gq_jax.sweep.driver import Job

COMPILE_NANOSECONDS = 5e9
MAX_KERNEL_PAIRS = 5000
MAX_WEIGHTS = 2**28


class ACPlan(Plan[ACSettings]):
    name = "ac"

    def __init__(self, settings: ACSettings) -> None:
        super().__init__(settings, off_policy=False)
        self.linear = settings.critic == "linear"
        self.averages = ("delta_v", "delta_q", *["kernel_gap"] * settings.kernel_gap)
        self.other_curves = ("q_star_max", *["q_star"] * settings.epsilon)
        theta = ("state", "action") if settings.actor == "table" else ("parameter",)
        self.dims = {"final_theta": theta, "final_q_star": ("state", "action")}
        self.actor = Actor(self.mdp.available, scalar(settings.floor), np.zeros(self.mdp.available.shape))
        self.kernel_critic = cache(self._kernel_critic)
        options = {"activation": settings.activation, "scaling": settings.scaling}
        self._network = make_network_critic(self.mdp.features, depth=1, size=1, **options)

        pairs, finite = self.mdp.available.size, [int(m) for m in settings.widths if m < math.inf]
        if pairs > MAX_KERNEL_PAIRS and (self.linear or settings.kernel_gap or math.inf in settings.widths):
            raise InputError(
                f"A linear or infinite-width critic takes at most {MAX_KERNEL_PAIRS:,} state-action pairs, and this "
                f"MDP has {pairs:,}. Use a network critic of finite width, without --kernel-gap."
            )
        if finite and (weights := self.weights(max(settings.depth), max(finite))) > MAX_WEIGHTS:
            raise InputError(
                f"The critic would have {weights:,} weights; the limit is {MAX_WEIGHTS:,}. Lower --widths."
            )
        others = settings.alpha, settings.beta, settings.alpha_power, settings.beta_power, settings.radius
        ticks = settings.seeds * sum(settings.horizons) * sum(settings.inner_steps) * math.prod(map(len, others))
        self.sizes = {
            depth: padded_sizes(finite, lambda m, k=depth: ticks * self.network(k, m).nanoseconds())  # type: ignore[misc]
            for depth in settings.depth
        }

    def default_records(self) -> int:
        """Each record costs two solves of size S, which on a large MDP take longer than the run."""
        return 64 if self.mdp.states > 128 else super().default_records()

    def listed(self) -> dict[str, tuple]:
        """A linear critic's width is its number of features."""
        return super().listed() | ({"width": self.mdp.features.shape[-1:]} if self.linear else {})

    def weights(self, depth: Any, width: Any) -> Any:
        return self.mdp.features.shape[-1] * width + (depth - 1) * width**2

    def network(self, depth: int, size: int) -> Any:
        return replace(self._network, depth=depth, size=tiled_size(size) if depth > 1 else size)

    def tangent_kernel(self, depth: int) -> tuple[NDArray, NDArray]:
        if not self.linear:
            return infinite_width_kernels(self.mdp.features, depth=depth, activation=self.settings.activation)
        inputs = self.mdp.features.reshape(self.mdp.available.size, -1)
        return np.zeros((1, 1)), inputs @ inputs.T

    def _kernel_critic(self, depth: int) -> KernelCritic:
        covariance, tangent = self.tangent_kernel(depth)
        root: Any = np.zeros((len(tangent), 1)) if self.linear else matrix_root(covariance)
        return KernelCritic(tangent, root)  # type: ignore[arg-type]

    def knobs(self, cell: Cell) -> Knobs:
        knobs, sign = super().knobs(cell), 1 if self.settings.objective == "reward" else -1
        radius = knobs.radius * cell["width"] ** -cell["radius_power"]
        return knobs._replace(alpha=sign * knobs.alpha, radius=radius, width=float(cell["width"]))

    def shape(self, cell: Cell) -> tuple[int, int | None, int]:
        size = None if self.linear else self.sizes[cell["depth"]].get(cell["width"])
        return cell["depth"], size, cell["inner_steps"]

    def algorithm(self, shape: tuple[int, int | None, int]) -> ActorCritic:
        (depth, size, inner_steps), settings = shape, self.settings
        critic = self.kernel_critic(depth) if size is None else self.network(depth, size)
        shadow = self.kernel_critic(depth) if settings.kernel_gap else None
        critic, shadow, actor, moves, gamma = cast(
            (critic, shadow, self.actor, list_moves(self.mdp), scalar(self.gamma)), settings.dtype
        )
        # In float32 the stationary law of a large chain drifts badly. A TPU has no other choice.
        precise = self.mdp.states > 32 and jax.default_backend() != "tpu"
        transition, first = cast((self.mdp.transition, self.mdp.start), "float64" if precise else settings.dtype)
        actor_width = settings.actor_width if settings.actor == "network" else None
        inner = scalar(inner_steps, np.int64)
        return ActorCritic(
            critic, shadow, actor, moves, transition, first, gamma, inner, settings.sampling == "iid", actor_width
        )

    def referee(self) -> ACReferee:
        return ACReferee(replace(self.arrays, features=None), self.actor, scalar(self.gamma))

    def dynamics(self, cell: Cell) -> ACDynamics:
        settings = self.settings
        if settings.actor != "table" or settings.scaling != "ntk" or cell["inner_steps"] != 1:
            raise NotPredictable("it covers a single loop with a tabular actor and the ntk scaling only")
        check_size(2 * self.mdp.available.size)
        pairs: Any = np.nonzero(self.mdp.available)
        return ACDynamics(
            mdp=self.arrays,
            actor=self.actor,
            gamma=scalar(self.gamma),
            critic=self.kernel_critic(cell["depth"]),
            transitions=all_transitions(self.arrays, next_actions=True),
            pairs=pairs,
            markov=settings.sampling == "markov",
            states=self.mdp.states,
        )

    def claims(self, cell: Cell) -> dict[str, tuple[float | None, float]]:
        """Theorem 3.1, which is about a single loop with both steps proportional to 1/√T."""
        covered = cell["alpha_power"] == cell["beta_power"] == 0.5 and cell["inner_steps"] == 1
        return dict.fromkeys(
            ("delta_v", "delta_q"), (-0.5 if covered else None, 2.0 * (self.settings.sampling == "markov"))
        )

    def add_outcomes(self, job: Job, values: dict[str, NDArray]) -> None:
        values["q_star_max"] = values.pop("q_star_max_curve").max(1)
        if self.settings.epsilon:
            critic, targets = job.algorithm.critic, values.pop("q_star_curve")  # type: ignore[attr-defined]
            basis = matrix_root(np.asarray(critic.kernel, float)) if isinstance(critic, KernelCritic) else None
            runs = zip(job.knobs.width, job.knobs.radius, job.names, targets.astype(self.settings.dtype), strict=True)
            shared = cast((critic, basis, self.mdp.available.reshape(-1)), self.settings.dtype)
            values["epsilon"] = np.array([float(_epsilon(*shared, *run)) for run in runs])

    def finish(self, result: xr.Dataset) -> xr.Dataset:
        """Also mark, in `expressive`, the cells whose critic could hold Q* in a large enough ball."""
        settings, inputs = self.settings, self.mdp.features[self.mdp.available]
        width, depth = result["width"], result.get("depth", settings.depth[0])
        if self.linear:
            expressive = xr.DataArray(np.linalg.matrix_rank(inputs) == len(inputs))
        else:
            enough = (width == np.inf) | (self.weights(depth, width.clip(max=1e9)) >= len(inputs))
            expressive = enough & (len(np.unique(inputs, axis=0)) == len(inputs))
        beyond = xr.DataArray(False)
        if not self.linear and settings.activation == "tanh":
            reach = width**0.5 if settings.scaling == "ntk" else xr.ones_like(width)
            beyond = result["q_star_max"].max("seed") > reach
        if beyond.any():
            remedy = "a wider critic" if settings.scaling == "ntk" else "--scaling ntk"
            self.notes.append(
                f"|Q*| reaches {float(result['q_star_max'].where(beyond).max()):.3g}, and at any radius a tanh critic "
                f"of width {float(width.where(beyond).min()):g} outputs at most "
                f"{float(reach.where(beyond).min()):.3g}. Use {remedy}, --activation gelu, "
                "--rescale-rewards or a smaller --gamma."
            )
        else:
            result = super().finish(result)
        result["expressive"] = (expressive & ~beyond).broadcast_like(result["q_star_max"].max("seed"))
        return result.drop_vars("final_q_star")

    def radius_advice(self, result: xr.Dataset) -> str:
        """Suggest twice the distance at which a critic of infinite width would hold the final policies' Q*."""
        needed, keep = max(self.settings.radius) * 2, self.mdp.available.reshape(-1)
        if len(keep) <= 1000:
            covariance, tangent = self.tangent_kernel(max(self.settings.depth))
            inverse = np.linalg.pinv(tangent[keep][:, keep], rcond=1e-6, hermitian=True)
            targets = np.nan_to_num(result["final_q_star"].values.reshape(-1, len(keep))[:, keep])
            start = 0 if self.linear else np.sum(inverse * covariance[keep][:, keep])
            needed = np.sqrt(np.sum(targets @ inverse * targets, -1).max() + start)
        finite = [m for m in self.settings.widths if m < math.inf] or [1]
        needed *= max(finite) ** (max(self.settings.radius_power) + 0.5 * (self.settings.scaling == "printed"))
        held = result["projected_share"].mean("seed") > 0
        radius = float(result["radius"].where(held).max()) if "radius" in result.dims else self.settings.radius[0]
        return f"Try --radius {float(f'{2 * max(needed, radius):.2g}'):g}."


def padded_sizes(widths: Sequence[int], nanoseconds: Callable[[int], float]) -> dict[int, int]:
    """Return the width that each width is padded to, for the least total time: each size costs one compilation."""
    widths = sorted(widths)
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for end, size in enumerate(widths, 1):
        cost, first = min((best[i][0] + COMPILE_NANOSECONDS + (end - i) * nanoseconds(size), i) for i in range(end))
        best.append((cost, best[first][1] | dict.fromkeys(widths[first:end], size)))
    return best[-1][1]


@jax.jit
def _epsilon(critic: Any, basis: Any, mask: Any, width: Any, radius: Any, name: Any, targets: Any) -> Any:
    state = critic.start(ActorCritic.keys(programs.run_key(name, programs.START_STREAM))[0], width)
    if basis is not None:
        return worst_approximation_error(lambda v: state.q + basis @ v, jnp.zeros_like(state.q), radius, targets, mask)
    table = partial(q_table, replace(state.critic, inputs=critic.inputs))
    return worst_approximation_error(lambda w: table(w).reshape(-1), state.weights, radius, targets, mask)
