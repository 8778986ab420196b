"""The deep critic of Section 2.3 of Tian, Paschalidis and Olshevsky."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.mdp.exact import Table
from ac_gq_jax.mdp.precision import has_tracer

# Each maps 0 to 0, so units whose weights are all zero stay silent and get no gradient. Padding relies on that.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "elu": jax.nn.elu,
    "relu": jax.nn.relu,
}

Layers = Any  # a tuple of the paper's w⁽ᵏ⁾, transposed, or a flax module's params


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
    """All of a critic that does not learn. Build it with `make_critic`, `make_linear_critic` or `make_flax_critic`.

    Attributes:
        inputs: (S, A, d) input of each pair.
        initial: w₀, the first weights and the centre of the projection.
        head: the fixed output weights b, or None for a linear critic or a flax module.
        width: m, as an array, so that it can be mapped over.
        apply: a flax module's, if the critic is one.
        constants: that module's variables that are no params.
        live: the (S, A) pairs that the module is asked about, if not all.
        linearised: whether Q is replaced by its linearisation at w₀.
    """

    inputs: Array
    initial: Layers
    head: Array | None
    width: Array
    activation: str = field(default="tanh", metadata=STATIC)
    apply: Callable | None = field(default=None, metadata=STATIC)
    constants: Any = None
    live: Array | None = None
    linearised: bool = field(default=False, metadata=STATIC)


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


def make_flax_critic(key: Array, inputs: ArrayLike, module: nn.Module, *, live: ArrayLike | None = None) -> Critic:
    """Draw a critic from a flax linen module that maps one pair's input to one number. Its params are the weights.

    `live` masks the (S, A) pairs that can be taken. At any other, as in a terminal state, Q is 0.
    """
    inputs = jnp.asarray(inputs)
    chex.assert_rank(inputs, 3)
    if not isinstance(module, nn.Module):
        raise InputError(f"A critic must be a flax linen module, and is a {type(module).__name__}.")
    mask = None if live is None else jnp.asarray(live)
    output, variables = module.init_with_output(key, _first_input(inputs, mask))
    if getattr(output, "size", None) != 1:
        raise InputError(f"A critic must return one number for one pair, and not {jax.tree.map(jnp.shape, output)}.")
    constants = jax.tree.map(partial(_floats_in, inputs.dtype), dict(variables))
    if not jax.tree.leaves(weights := constants.pop("params", None)):
        raise InputError("The critic's module has no params, so it cannot learn.")
    # A module with a list among its fields has no hash, and a partial function has one.
    apply, width = partial(module.apply), jnp.ones((), inputs.dtype)
    return Critic(inputs, weights, None, width, apply=apply, constants=constants, live=mask)


def q_value(critic: Critic, weights: Layers, state: ArrayLike, action: ArrayLike) -> Array:
    """Return Q(s, a, w)."""
    live = None if critic.live is None else critic.live[state, action]
    return _where_live(critic, weights, critic.inputs[state, action], live)


def q_table(critic: Critic, weights: Layers) -> Table:
    """Return Q(w) for every pair."""
    rows = critic.inputs.reshape(-1, critic.inputs.shape[-1])  # with three axes, the backward pass would transpose
    values = _where_live(critic, weights, rows, None if critic.live is None else critic.live.reshape(-1))
    return values.reshape(critic.inputs.shape[:-1] + values.shape[1:])  # a matrix as the head gives many outputs


def _where_live(critic: Critic, weights: Layers, x: Array, live: Array | None) -> Array:
    """A module sees only live pairs' inputs. Another's may be 0, where its gradient may be NaN."""
    if live is None:
        return _output(critic, weights, x)
    x = jnp.where(live[..., None], x, _first_input(critic.inputs, critic.live))
    return jnp.where(live, _output(critic, weights, x), 0)


def _first_input(inputs: Array, live: Array | None) -> Array:
    return inputs.reshape(-1, inputs.shape[-1])[0 if live is None else live.argmax()]


def _output(critic: Critic, weights: Layers, x: Array) -> Array:
    chex.assert_trees_all_equal_shapes(weights, critic.initial)
    if not critic.linearised:
        return _forward(critic, x, weights)
    first, change = jax.jvp(partial(_forward, critic, x), (critic.initial,), (optax.tree.sub(weights, critic.initial),))
    return first + change


def _forward(critic: Critic, x: Array, weights: Layers) -> Array:
    if critic.apply is not None:
        if x.ndim > 1:  # the module is written for one pair
            return jax.vmap(partial(_forward, critic), (0, None))(x, weights)
        return critic.apply({"params": weights} | critic.constants, x).reshape(()).astype(x.dtype)
    if critic.head is None:
        return x @ weights[0]
    network = Network(len(weights), len(critic.head), critic.activation)
    params = {f"w{layer}": matrix for layer, matrix in enumerate(weights)}
    return jnp.asarray(network.apply({"params": params}, x, critic.head, critic.width))


def _floats_in(dtype: Any, leaf: Array) -> Array:
    return jnp.asarray(leaf, dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None)


def _nested_normal(key: Array, shape: tuple[int, int]) -> Array:
    """Draw row by row, in float32, so that an entry depends on neither the shape nor the precision."""
    return jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row), shape[1:], jnp.float32))(
        jnp.arange(shape[0])
    )
