"""The projected TD step of `updates.update_critic`, arranged for speed. Pairs are flat indices s·A + a."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.actor_critic.critic import ACTIVATIONS, Critic, Layers, make_critic
from ac_gq_jax.algorithms.neural.fast_tanh import tanh
from ac_gq_jax.algorithms.neural.products import after, inner, products, put_row, sum_of_squares
from ac_gq_jax.jax_tools.projection import reaches_sphere, shrinkage
from ac_gq_jax.jax_tools.pytrees import STATIC, when

# From this width on, writing a hidden layer at every step costs more than keeping its updates as thin factors.
DELAY_FROM_WIDTH, DELAYED_STEPS = 128, 8


class KernelState(NamedTuple):
    q: Array
    initial: Array
    distance_sq: Array  # ‖w − w₀‖²
    on_sphere: Array  # whether the last step ended there
    kernel: Array | None  # this run's own, if it has one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelCritic:
    """A critic that is linear in its weights, held as its table of values: a linear one, or a network's twin.

    Attributes:
        kernel: ∇Q∇Qᵀ over pairs.
        root: the square root of the first table's covariance.
    """

    kernel: Array
    root: Array

    def start(self, key: Array, width: Any) -> KernelState:
        return self.start_from(self.root @ jax.random.normal(key, self.root.shape[1:], jnp.float32))

    def start_from(self, table: Array, kernel: Array | None = None) -> KernelState:
        return KernelState(table, table, jnp.zeros((), table.dtype), jnp.bool_(False), kernel)

    def evaluate(self, state: KernelState, pairs: tuple[Array, ...]) -> tuple[list[Array], None]:
        return [state.q[pair] for pair in pairs], None

    def learn(
        self, state: KernelState, pair: Array, cache: None, push: Array, radius: Array, tick: Array
    ) -> KernelState:
        """Return the state after w ← Proj(w + push·∇Q(pair))."""
        kernel = self.kernel if state.kernel is None else state.kernel
        moved = state.q[pair] - state.initial[pair]
        distance_sq = state.distance_sq + push * (2 * moved + push * kernel[pair, pair])
        q, scale = state.q + push * kernel[pair], shrinkage(distance_sq, radius)
        q = jnp.where(scale < 1, state.initial + scale * (q - state.initial), q)
        return KernelState(q, state.initial, distance_sq * scale**2, reaches_sphere(distance_sq, radius), state.kernel)

    def is_due(self, state: KernelState) -> None:
        return None

    def table(self, state: KernelState) -> Array:
        return state.q

    def distance(self, state: KernelState) -> Array:
        return jnp.sqrt(jnp.maximum(state.distance_sq, 0))

    def nanoseconds(self) -> float:
        return float(len(self.kernel))


class NetworkState(NamedTuple):
    critic: Any  # the `Critic`, without its inputs
    weights: Layers
    pending: tuple[tuple[Array, Array], ...]  # for each hidden layer, factors U and V of an update UᵀV not yet added
    bound: Array  # at least ‖w − w₀‖
    due: Array  # whether the factors are full, or the bound has reached the radius
    on_sphere: Array  # whether the last step ended there, once it is settled


class LayerPass(NamedTuple):
    """One layer of a forward pass, as the backward pass needs it. `slope` is √m·σ′."""

    input: Array
    slope: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetworkCritic:
    """The deep critic, with its backward pass written out.

    The distance from w₀ is bounded by the triangle inequality, and computed only when the bound passes the radius.

    Attributes:
        inputs: (S, A, d).
        rows, values: the non-zero entries of each pair's input, if there are few. The first layer is then a look-up.
        size: the width that the arrays are padded to.
    """

    inputs: Array
    rows: Array | None
    values: Array
    depth: int = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    activation: str = field(metadata=STATIC)
    scaling: str = field(metadata=STATIC)

    def start(self, key: Array, width: Array) -> NetworkState:
        shape: dict[str, Any] = {"depth": self.depth, "activation": self.activation, "scaling": self.scaling}
        critic = make_critic(key, self.inputs, width=width, max_width=self.size, **shape)
        factor = jnp.zeros((DELAYED_STEPS, self.size), self.inputs.dtype)
        pending = ((factor, factor),) * (self.depth - 1) if self.size >= DELAY_FROM_WIDTH else ()
        fixed = replace(critic, inputs=None)
        return NetworkState(fixed, critic.initial, pending, factor[0, 0], jnp.bool_(False), jnp.bool_(False))

    def evaluate(self, state: NetworkState, pairs: tuple[Array, ...]) -> tuple[list[Array], list[LayerPass]]:
        """Return each pair's Q, and the first pair's traces."""
        xs, passes, scale = [self.values[pair] for pair in pairs], [], jax.lax.rsqrt(state.critic.width)
        activation = tanh if self.activation == "tanh" else ACTIVATIONS[self.activation]
        for layer, matrix in enumerate(state.weights):
            if layer:
                zs = products(xs, matrix)
            else:
                zs = [self.values[pair] @ (matrix if self.rows is None else matrix[self.rows[pair]]) for pair in pairs]
            if layer and state.pending:
                inputs, outputs = state.pending[layer - 1]
                zs = [z + (inputs @ x) @ outputs for x, z in zip(xs, zs, strict=True)]
            _, slope = jax.jvp(activation, (zs[0],), (jnp.ones_like(zs[0]),))
            passes.append(LayerPass(xs[0], slope * jnp.sqrt(state.critic.width)))
            xs = [activation(z) * scale for z in zs]
        return [inner(x, state.critic.head) for x in xs], passes

    def learn(
        self, state: NetworkState, pair: Array, cache: list[LayerPass], push: Array, radius: Array, tick: Array
    ) -> NetworkState:
        """Return the state after w ← w + push·∇Q(pair). `settle` projects it."""
        weights, pending = list(state.weights), list(state.pending)
        back, length_sq, slot = push * state.critic.head, jnp.zeros_like(push), tick % DELAYED_STEPS
        for layer in reversed(range(self.depth)):
            # XLA computes a quotient once, where it would compute a product again for each row that reads it.
            x, change = cache[layer].input, back * cache[layer].slope / state.critic.width
            length_sq += inner(x, x) * inner(change, change)
            if layer:
                back = weights[layer] @ change
                x = x if pending else after(x, back[0])
            if layer and pending:
                inputs, outputs = pending[layer - 1]
                back += (outputs @ change) @ inputs
                pending[layer - 1] = (
                    put_row(inputs, slot, after(x, back[0])),
                    put_row(outputs, slot, after(change, back[0])),
                )
            elif layer or self.rows is None:
                weights[layer] += jnp.outer(x, change)
            else:
                for row, entry in zip(self.rows[pair], x, strict=True):
                    weights[0] = put_row(weights[0], row, weights[0][row] + entry * change)
        bound = state.bound + jnp.sqrt(length_sq)
        due = reaches_sphere(bound**2, radius) | (bool(pending) & (slot == DELAYED_STEPS - 1))
        return NetworkState(state.critic, tuple(weights), tuple(pending), bound, due, on_sphere=jnp.bool_(False))

    def is_due(self, state: NetworkState) -> Array:
        return state.due

    def settle(self, state: NetworkState, radius: Array) -> NetworkState:
        return projected(_add_pending(state) if state.pending else state, radius)

    def table(self, state: NetworkState) -> Array:
        settled = state._replace(weights=_settled(state), pending=())
        return jax.vmap(lambda pair: self.evaluate(settled, (pair,))[0][0])(jnp.arange(len(self.values)))

    def whole(self, state: NetworkState) -> tuple[Critic, Layers]:
        return replace(state.critic, inputs=self.inputs), _settled(state)

    def distance(self, state: NetworkState) -> Array:
        return optax.tree.norm(optax.tree.sub(_settled(state), state.critic.initial))

    def nanoseconds(self) -> float:
        return network_nanoseconds(self.values.shape[1], self.depth, self.size)


def ball_radius(numbers: Mapping[str, Any], radius: Any) -> Any:
    """Return σ_w = radius·m^−power."""
    return radius * numbers["width"] ** -numbers["radius_power"]


def network_nanoseconds(inputs: int, depth: int, size: int) -> float:
    """Return a rough cost of one step."""
    return size * (3 + 0.2 * inputs) + 0.2 * (depth - 1) * size**2


def make_network_critic(
    inputs: NDArray | Array, *, depth: int, size: int, activation: str, scaling: str
) -> NetworkCritic:
    """Return the fast form of a critic with (S, A, d) inputs."""
    flat: Any = inputs.reshape(-1, inputs.shape[-1])
    used = max(int((flat != 0).sum(-1).max()), 1)
    rows: Any = None
    if used <= 4 and flat.shape[1] > 32:
        rows = np.argsort(flat == 0, axis=-1, kind="stable")[:, :used].astype(np.uint32)
        flat = np.take_along_axis(flat, rows, -1)
    return NetworkCritic(inputs, rows, flat, depth, size, activation, scaling)  # type: ignore[arg-type]


def _settled(state: NetworkState) -> Layers:
    hidden = [w + u.T @ v for w, (u, v) in zip(state.weights[1:], state.pending, strict=False)]
    return (state.weights[0], *hidden) if hidden else state.weights


def _add_pending(state: NetworkState) -> NetworkState:
    """Like `_settled`, as one pass over each matrix: inside a fused loop, XLA's matrix product is ten times slower."""
    hidden = (sum(map(jnp.outer, u, v), w) for w, (u, v) in zip(state.weights[1:], state.pending, strict=True))
    return state._replace(weights=(state.weights[0], *hidden), pending=optax.tree.zeros_like(state.pending))


def projected(state: NetworkState, radius: Array) -> NetworkState:
    """Return the state in its ball. It has no pending update."""
    state = when(reaches_sphere(state.bound**2, radius), lambda now: _project(now, radius), state)
    return state._replace(due=jnp.bool_(False))


def _project(state: NetworkState, radius: Array) -> NetworkState:
    offset = optax.tree.sub(state.weights, state.critic.initial)
    distance_sq = sum_of_squares(offset)
    scale = shrinkage(distance_sq, radius)
    weights = jax.tree.map(
        lambda w, w0: jnp.where(scale < 1, w0 + scale * (w - w0), w), state.weights, state.critic.initial
    )
    on_sphere = reaches_sphere(distance_sq, radius)
    return state._replace(weights=weights, bound=scale * jnp.sqrt(distance_sq), on_sphere=on_sphere)
