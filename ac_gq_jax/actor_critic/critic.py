"""The deep critic of Section 2.3 of Tian, Paschalidis and Olshevsky."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.exact import Table
from ac_gq_jax.mdp.precision import has_tracer

# Each maps 0 to 0, so units whose weights are all zero stay silent and get no gradient. Padding relies on that.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "elu": jax.nn.elu,
}

Layers = tuple[Float[Array, "fan_in width"], ...]  # the paper's w⁽ᵏ⁾, transposed


class Network(nn.Module):
    """x⁽ᵏ⁾ = σ(w⁽ᵏ⁾x⁽ᵏ⁻¹⁾)/√m, read out as bᵀx⁽ᴷ⁾."""

    depth: int
    size: int
    activation: str

    @nn.compact
    def __call__(self, x: Array, head: Array, width: Array) -> Array:
        for layer in range(self.depth):
            x = ACTIVATIONS[self.activation](x @ self.param(f"w{layer}", _nested_normal, (x.shape[-1], self.size)))
            x = x * jax.lax.rsqrt(width)
        return x @ head


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Critic:
    """All of a critic that does not learn. Build it with `make_critic` or `make_linear_critic`.

    Attributes:
        inputs: (S, A, d) input of each pair.
        initial: w₀, the first weights and the centre of the projection.
        head: the fixed output weights b, or None for a linear critic.
        width: m, as an array, so that it can be mapped over.
    """

    inputs: Array
    initial: Layers
    head: Array | None
    width: Array
    activation: str = field(default="tanh", metadata={"static": True})


@jax.threefry_partitionable(True)  # or a short draw would not be the start of a long one
def make_critic(
    key: Array,
    inputs: ArrayLike,
    *,
    width: ArrayLike,
    depth: int,
    max_width: int | None = None,
    activation: str = "tanh",
    scaling: str = "ntk",
) -> Critic:
    """Draw a critic with N(0, 1) weights and b = ±1, in the dtype of `inputs` (Assumption 2.2).

    To `vmap` over widths, give `max_width`: the arrays are padded to it with zeros, which changes no result. For one
    key, a narrow critic is a corner of a wide one. The `printed` scaling divides the output by √m once more, as the
    paper's text does; `ntk` leaves that out.
    """
    if activation not in ACTIVATIONS or scaling not in ("ntk", "printed"):
        raise InputError(f"activation is one of {', '.join(ACTIVATIONS)}, and scaling is ntk or printed.")
    inputs = jnp.asarray(inputs)
    chex.assert_rank(inputs, 3)
    size = int(width) if max_width is None else max_width  # type: ignore[arg-type]
    if not has_tracer(width) and np.asarray(width) > size:
        raise InputError(f"A width of {width:g} does not fit a critic that was made for at most {size}.")
    width = jnp.asarray(width, inputs.dtype)
    # A traced width cannot raise, so one that does not fit gives NaN instead of a wrong network.
    active = (jnp.arange(size) < width) * jnp.where(width <= size, 1, jnp.nan).astype(inputs.dtype)
    # JAX's other generators do not nest their draws.
    key = jax.random.wrap_key_data(jnp.resize(jax.random.key_data(key), (2,)), impl="threefry2x32")
    weight_key, head_key = jax.random.split(key)
    head = active * jnp.where(jax.random.bits(head_key, (size,), jnp.uint32) & 1, 1, -1).astype(inputs.dtype)
    drawn = Network(depth, size, activation).init(weight_key, inputs[0, 0], head, width)["params"]
    layers = tuple(drawn[f"w{layer}"] * active * (active[:, None] if layer else 1) for layer in range(depth))
    return Critic(inputs, layers, head / jnp.sqrt(width) if scaling == "printed" else head, width, activation)


def make_linear_critic(inputs: ArrayLike) -> Critic:
    """Return the critic Q = wᵀx, which starts from zero. Its weights are a 1-tuple holding a vector."""
    inputs = jnp.asarray(inputs)
    chex.assert_rank(inputs, 3)
    return Critic(inputs, (jnp.zeros_like(inputs[0, 0]),), None, jnp.ones((), inputs.dtype))


def q_value(critic: Critic, weights: Layers, state: ArrayLike, action: ArrayLike) -> Array:
    """Return Q(s, a, w)."""
    return _output(critic, weights, critic.inputs[state, action])


def q_table(critic: Critic, weights: Layers) -> Table:
    """Return Q(w) for every pair."""
    rows = critic.inputs.reshape(-1, critic.inputs.shape[-1])  # with three axes, the backward pass would transpose
    values = _output(critic, weights, rows)
    return values.reshape(critic.inputs.shape[:-1] + values.shape[1:])  # a matrix as the head gives many outputs


def _output(critic: Critic, weights: Layers, x: Array) -> Array:
    chex.assert_trees_all_equal_shapes(weights, critic.initial)
    if critic.head is None:
        return x @ weights[0]
    network = Network(len(weights), len(critic.head), critic.activation)
    params = {f"w{layer}": matrix for layer, matrix in enumerate(weights)}
    return jnp.asarray(network.apply({"params": params}, x, critic.head, critic.width))


def _nested_normal(key: Array, shape: tuple[int, int]) -> Array:
    """Draw row by row, in float32, so that an entry depends on neither the shape nor the precision."""
    return jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row), shape[1:], jnp.float32))(
        jnp.arange(shape[0])
    )
