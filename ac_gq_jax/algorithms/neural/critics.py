"""The critic's part of a rule, written plainly: a network, or a table that moves through a kernel.

Its entries are `critic`, `shadow` (of infinite width, under --kernel-gap) and the memory `origin`, where they began.
A twin's kernel is that of infinite width or, if it is `linear`, the network's own at w₀. A table stands for weights
only under plain steps, and only the built-in network has a known kernel. Any other critic is held `in_weights`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike
from numpy.typing import NDArray

from ac_gq_jax.actor_critic.actor import Actor
from ac_gq_jax.actor_critic.critic import Critic, make_critic, make_flax_critic, make_linear_critic, q_table, q_value
from ac_gq_jax.actor_critic.kernel import first_kernel, infinite_width_kernels, matrix_root
from ac_gq_jax.actor_critic.splitting import curvature_terms, mean_critic_direction, mean_td_errors
from ac_gq_jax.actor_critic.updates import critic_direction
from ac_gq_jax.algorithms.neural.fast_critics import KernelCritic, ball_radius
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.core.rule import Params, Sample, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.core.surrogates import Surrogate
from ac_gq_jax.errors import InputError, explain
from ac_gq_jax.jax_tools.projection import is_unbounded, shrinkage, squared_norm
from ac_gq_jax.mdp.exact import Table, q_values
from ac_gq_jax.mdp.targets import live_pairs

MAX_KERNEL_PAIRS = 5000
MAX_WEIGHTS = 2**28


class Solved(NamedTuple):
    actor: Actor
    kernel: KernelCritic | None  # of a linear critic, or of infinite width
    basis: NDArray | None  # takes a ball of weights to its tables, for that critic's ε


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelWeights(Surrogate):
    """A critic that is linear in its weights, by pair. Its weights are w₀ + Σ pushes·∇Q."""

    q: Array
    pushes: Array
    REMEDY = (
        "A linear critic, one of infinite width and a twin of --width-gap are held as tables of values, on which a "
        "clip, a norm, noise, decay or a gradient would mean something else. To hold the weights themselves, give "
        "--fast-optimizer as a function, such as optax.sgd, and use finite --widths without --kernel-gap."
    )


def is_table(settings: Values) -> bool:
    """Say whether a critic is held as its table of values."""
    return settings["size"] is None and not settings["in_weights"]


def count_weights(task: Task, width: Any) -> Any:
    """Return the size of a network of this width. A user's is traced, and so checked."""
    if not isinstance(critic := task.settings["critic"], Function):
        return task.features.shape[-1] * width + (task.settings["depth"] - 1) * width**2

    def first_weights(key: Array) -> Any:
        drawn = make_flax_critic(key, task.features, critic.call(int(width)))
        return jax.grad(q_value, argnums=1)(drawn, drawn.initial, 0, 0)

    try:
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(first_weights, jax.random.key(0))))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"--critic failed at width {width:g}, on one pair's {task.features.shape[-1]} features: {explain(error)}. "
            "It must map a width to a flax linen module that draws nothing and changes no variable when it is applied."
        ) from error


def kernels(task: Task) -> tuple[NDArray, NDArray]:
    """Return the covariance of the first table, and ∇Q∇Qᵀ, at infinite width."""
    if task.settings["critic"] == "network":
        return infinite_width_kernels(
            task.features, depth=task.settings["depth"], activation=task.settings["activation"]
        )
    inputs = np.reshape(task.features, (task.mdp.available.size, -1))
    return np.zeros((len(inputs), 1)), inputs @ inputs.T


def prepare(task: Task) -> Solved:
    settings, available, kernel = task.settings, task.mdp.available, None
    if settings["in_weights"] and (settings["width"] == math.inf or settings["kernel_gap"]):
        raise InputError(
            "Infinite width is known only for the built-in network under plain steps. Use finite --widths, and "
            "--width-gap in place of --kernel-gap."
        )
    if is_table(settings) or settings["kernel_gap"]:
        if available.size > MAX_KERNEL_PAIRS:
            raise InputError(
                f"A linear or infinite-width critic takes at most {MAX_KERNEL_PAIRS:,} state-action pairs, and this "
                f"MDP has {available.size:,}. Use a network critic of finite width, without --kernel-gap."
            )
        covariance, tangent = kernels(task)
        kernel = KernelCritic(tangent, matrix_root(covariance) if settings["critic"] == "network" else covariance)  # type: ignore[arg-type]
    if (size := settings["size"] or settings["drawn"]) and (weights := count_weights(task, size)) > MAX_WEIGHTS:
        raise InputError(f"The critic would have {weights:,} weights; the limit is {MAX_WEIGHTS:,}. Lower --widths.")
    basis = matrix_root(tangent) if settings["epsilon"] and is_table(settings) else None
    return Solved(Actor(available, settings["floor"], np.zeros(available.shape)), kernel, basis)


def prepare_with_actor(task: Task) -> Solved:
    if task.gamma == 1:
        raise InputError("The actor's step is α/(1 − γ), so gamma must be below 1. Pass one such as --gamma 0.99.")
    return prepare(task)


def _draw(task: Task, key: Array) -> Critic | None:
    """Return the critic at w₀, unless its width is infinite."""
    settings = task.settings
    if settings["critic"] == "linear":
        return make_linear_critic(task.features)
    if isinstance(settings["critic"], Function):
        module = settings["critic"].call(settings["size"])
        return make_flax_critic(key, task.features, module, live=live_pairs(task.mdp))
    if not (size := settings["size"] or settings["drawn"]):
        return None
    shape = {name: settings[name] for name in ("width", "depth", "activation", "scaling")}
    return make_critic(key, task.features, max_width=size, **shape)


def start(task: Task, key: Array) -> Params:
    settings, critic = task.settings, _draw(task, key)
    q = q_table(critic, critic.initial).reshape(-1) if critic else task.solved.kernel.start(key, None).q
    origin, weights, kernel = None, KernelWeights(q, jnp.zeros_like(q)), None
    if critic and not is_table(settings):
        origin, weights = replace(critic, inputs=None, apply=None), critic.initial  # type: ignore[arg-type]
    elif critic and settings["twin"] == "linear":
        kernel = first_kernel(critic)
    shadow = KernelWeights(q, jnp.zeros_like(q)) if settings["kernel_gap"] else None
    return {"critic": weights, "shadow": shadow, "origin": {"network": origin, "q": q, "kernel": kernel}}


def _kernel(task: Task, params: Params) -> Array:
    own = params["origin"]["kernel"]
    return task.solved.kernel.kernel if own is None else own


def network(task: Task, params: Params) -> Critic:
    """Return the critic whose weights are `params["critic"]`. Params hold only those of its arrays that were drawn."""
    settings = task.settings
    apply = settings["critic"].call(settings["size"]).apply if isinstance(settings["critic"], Function) else None
    drawn = params["origin"]["network"]
    return replace(drawn, inputs=task.features, apply=apply, linearised=settings["twin"] == "linear")


def critic_value(task: Task, params: Params, state: ArrayLike, action: ArrayLike) -> Array:
    """Return Q(s, a), in a function of `ac`, `nac` or `neural-td` or of a changed copy, whatever its critic is.

    `state` and `action` may be arrays. To use other weights, pass `params | {"critic": weights}`.
    """
    if isinstance(params["critic"], KernelWeights):
        return table(task, params)[state, action]
    return q_value(network(task, params), params["critic"], state, action)


def table(task: Task, params: Params, entry: str = "critic") -> Table:
    """Return Q for every pair."""
    if isinstance(params[entry], KernelWeights):
        return params[entry].read(params[entry].q).reshape(task.law.shape)
    return q_table(network(task, params), params[entry])


def _each(params: Params, of_network: Any, of_values: Any) -> Params:
    present = (entry for entry in ("critic", "shadow") if params[entry] is not None)
    return params | {
        entry: (of_values if isinstance(params[entry], KernelWeights) else of_network)(entry) for entry in present
    }


def _without_actor(params: Params) -> Params:
    return {entry: params[entry] for entry in ("critic", "shadow", "origin")}


def update(task: Task, params: Params, sample: Sample) -> Params:
    """Return f = δ∇Q (Eq 15)."""

    def through_kernel(entry: str) -> KernelWeights:
        q, pair = table(task, params, entry), sample.state * task.mdp.actions + sample.action
        delta = sample.reward + task.gamma * q[sample.next_state, sample.next_action] - q[sample.state, sample.action]
        return params[entry].direction(
            q=delta * _kernel(task, params)[pair], pushes=delta * (jnp.arange(q.size) == pair)
        )

    def by_gradient(entry: str) -> Any:
        return critic_direction(network(task, params), params[entry], sample, task.gamma)

    return _each(_without_actor(params), by_gradient, through_kernel)


def mean(task: Task, params: Params, policy: Table) -> Params:
    """Return f̄ (Eq 16)."""
    truth = {"q_star": q_values(task.mdp, policy, task.gamma), "gamma": task.gamma}

    def through_kernel(entry: str) -> KernelWeights:
        pushes = mean_td_errors(task.mdp, policy, table(task, params, entry), **truth).reshape(-1)
        return params[entry].direction(q=_kernel(task, params) @ pushes, pushes=pushes)

    def by_gradient(entry: str) -> Any:
        return mean_critic_direction(task.mdp, policy, network(task, params), params[entry], **truth)

    return _each(_without_actor(params), by_gradient, through_kernel)


def _centre(params: Params, entry: str) -> Any:
    q = params["origin"]["q"]
    return (
        replace(params[entry], q=q, pushes=jnp.zeros_like(q))
        if isinstance(params[entry], KernelWeights)
        else params["origin"]["network"].initial
    )


def distance_sq(params: Params, entry: str = "critic") -> Array:
    """Return ‖w − w₀‖²."""
    offset = optax.tree.sub(params[entry], _centre(params, entry))
    return offset.q @ offset.pushes if isinstance(offset, KernelWeights) else squared_norm(offset)


def project(task: Task, params: Params, radius: Array) -> Params:
    """Project onto the ball around w₀."""

    def shrink(entry: str) -> Any:
        scale = shrinkage(distance_sq(params, entry), ball_radius(task.settings, radius))
        return jax.tree.map(
            lambda w, w0: jnp.where(scale < 1, w0 + scale * (w - w0), w), params[entry], _centre(params, entry)
        )

    return params if is_unbounded(radius) else _each(params, shrink, shrink)


def view(task: Task, params: Params) -> Params:
    q, shadow = table(task, params).reshape(-1), params["shadow"] and params["shadow"].q
    distance = jnp.sqrt(jnp.maximum(distance_sq(params), 0))
    terms = curvature_terms(network(task, params), params["critic"]) if task.settings["splitting"] else None
    return {"theta": params["theta"], "q": q, "shadow": shadow, "distance": distance, "curvature": terms}
