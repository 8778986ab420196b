"""The stationary law of a chain, by the elimination of Grassmann, Taksar and Heyman (1985).

States are taken out one at a time, and the chain is watched only on those that remain. Nothing is ever subtracted,
so the smallest probability is as accurate as the largest, as long as the float type can hold it. A linear solve
loses them, and with them the balance between two parts of a chain that seldom meet.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import cpu_options, on_host
from ac_gq_jax.mdp.chain import closed_classes
from ac_gq_jax.mdp.precision import RAREST

BLOCK = 128  # fewest states taken out between two updates of the whole matrix
MOST_BLOCKS = 6  # each is compiled apart
dot = partial(jnp.matmul, precision="highest")


def host_law(chain: NDArray) -> NDArray:
    """Return `chain_law` of a concrete chain in float64, and refuse a chain that has several.

    It is positive just on the recurrent states: one whose probability would underflow gets `RAREST`.
    """
    if len(classes := closed_classes(chain != 0)) > 1:
        raise InputError(
            f"The chain has no unique stationary law: it has {len(classes)} closed classes of states, such as those "
            f"of states {classes[0].argmax()} and {classes[1].argmax()}. Pass a policy that links them, or keep one."
        )
    chain = np.asarray(chain, np.float64)
    with on_host():
        law = np.array(_on_host(chain))
        # What lies beyond an underflow is lost, and which side that is depends on the order of the states.
        underflows = (law[classes[0]] < RAREST).any()
        if underflows and not np.allclose(law, np.array(_on_host(chain[::-1, ::-1]))[::-1], rtol=1e-6, atol=RAREST):
            raise InputError(
                f"Parts of the chain are linked only by probabilities under {RAREST:g}, so float64 cannot find its "
                "stationary distribution. Link them more strongly, as with --restart 0.05."
            )
    return np.where(classes[0], np.maximum(law, RAREST), law)


@jax.custom_jvp
@jax.jit
def chain_law(chain: Float[Array, "states states"]) -> Float[Array, " states"]:
    """Return the stationary law of a transition matrix, or one of them if it has several. The diagonal is not read."""
    inflows, exits = _eliminate(chain, max(BLOCK, -(-len(chain) // MOST_BLOCKS)))
    states = jnp.arange(len(chain))
    # The first state with no exit is the last of its closed class, so those after it have no weight.
    last = jnp.argmax((exits == 0) | (states == states[-1]))

    def put_back(law: Array, taken: tuple[Array, Array, Array]) -> tuple[Array, None]:
        state, inflow, exit_ = taken
        # The flows in and out balance. Scaling the others by the exit, in place of dividing by it, cannot overflow.
        wider = jnp.where(states == state, jnp.sum(law * inflow), law * exit_)
        return jnp.where(state < last, wider / wider.sum(), law), None

    return jax.lax.scan(put_back, (states == last).astype(chain.dtype), (states, inflows, exits), reverse=True)[0]


@chain_law.defjvp
def _law_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Differentiate μᵀ(I − P) = 0. Adding 1μᵀ makes I − P invertible, and changes nothing as dμ sums to 0."""
    law = chain_law(*primals)
    matrix, change = (jnp.diag(square.sum(-1)) - square for square in (*primals, *tangents))
    return law, jnp.linalg.solve((matrix + law).T, -dot(law, change))


_on_host = jax.jit(chain_law, compiler_options=cpu_options(brief=True))


def _eliminate(chain: Array, count: int) -> tuple[Array, Array]:
    """Return each state's inflows from later states and its chance of leaving, taking out `count` states at a time."""
    square, rows, columns = chain[:count, :count], chain[:count, count:], chain[count:, :count]
    inflows, onward, exits = _take_out(square, rows.sum(-1))
    if len(chain) <= count:
        return inflows, exits
    out, into = _substitute(inflows.T, rows, _nonzero(exits)), _substitute(onward.T, columns.T, jnp.ones_like(exits))
    later_inflows, later_exits = _eliminate(chain[count:, count:] + dot(into.T, out), count)
    return jnp.block([[inflows, into], [jnp.zeros_like(columns), later_inflows]]), jnp.append(exits, later_exits)


def _substitute(lower: Array, right: Array, diagonal: Array) -> Array:
    """Solve (diagonal − lower)·x = right, which only adds. Two of LAPACK's solves at once can deadlock jaxlib."""

    def row(index: Array, x: Array) -> Array:
        return x.at[index].set((right[index] + dot(lower[index], x)) / diagonal[index])

    return jax.lax.fori_loop(0, len(right), row, jnp.zeros_like(right))


def _take_out(square: Array, leak: Array) -> tuple[Array, Array, Array]:
    """Take out states that move by `square` among themselves, and by `leak` to any others.

    Return, by state, the inflows from later states, the law of the next later state, and the chance of leaving.
    """
    states = jnp.arange(len(square))

    def one(moves: Array, state: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        inflow = jnp.where(states > state, moves[:, state], 0)
        onward = jnp.where(jnp.arange(len(square) + 1) > state, moves[state], 0)
        exit_ = onward.sum()
        onward /= _nonzero(exit_)
        return moves + jnp.outer(inflow, onward), (inflow, onward[:-1], exit_)

    return jax.lax.scan(one, jnp.column_stack([square, leak]), states)[1]


def _nonzero(exits: Array) -> Array:
    return jnp.where(exits == 0, 1, exits)
