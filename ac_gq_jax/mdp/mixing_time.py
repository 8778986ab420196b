"""How fast a policy's chain forgets its start."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.chain import closed_classes, period
from ac_gq_jax.mdp.episodes import first_states
from ac_gq_jax.mdp.exact import state_chain
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.precision import has_tracer, widen
from ac_gq_jax.mdp.stationary import chain_law, host_law

MOST_SQUARINGS = 64  # of a chain, in search of its mixing time


class Mixing(NamedTuple):
    """How fast a chain forgets its start.

    Attributes:
        rate: the second largest modulus of an eigenvalue. It is 1 if the chain never mixes.
        time: the first t at which every start is near the stationary distribution in total variation, or infinity
            if there is none up to 2⁶⁴.
    """

    rate: Any
    time: Any


def mixing(mdp: MDP, policy: Any, *, within: ArrayLike = 0.25) -> Mixing:
    """Return the mixing of the states under a policy (Greedy-GQ Assumption 4, actor-critic Assumption 2.8).

    The time is that to come `within` this distance. Episodes follow one another, as in `stationary_law`. All three
    arguments may be traced.
    """
    if not has_tracer(within) and not 0 < np.asarray(within) < 0.5:
        raise InputError(f"within must lie between 0 and 1/2, but is {within}.")
    if has_tracer(mdp.transition, mdp.terminal, mdp.start, policy, within):
        return _traced(_past_the_ends(mdp, state_chain(mdp, policy)), within)
    chain = np.einsum("sa,sat->st", *widen((policy, mdp.transition)))
    return _concrete(_past_the_ends(widen(mdp), chain), float(np.asarray(within)))


def _past_the_ends(mdp: MDP, chain: Any) -> Any:
    """Return the chain in which a move to a terminal state goes straight to the next episode's first state."""
    if not has_tracer(mdp.terminal) and not mdp.terminal.any():
        return chain
    going_on = chain * ~mdp.terminal * ~mdp.terminal[:, None]
    ending = (chain * mdp.terminal).sum(-1) * ~mdp.terminal + mdp.terminal
    return going_on + ending[:, None] * first_states(mdp)


def _distance(power: Any, law: Any) -> Any:
    return abs(power - law).sum(-1).max() / 2


def _squared(power: Any) -> Any:
    square = power @ power
    return square / square.sum(-1, keepdims=True)  # or the sums' rounding would double each time


def _concrete(chain: NDArray, within: float) -> Mixing:
    classes = closed_classes(chain > 0)
    if len(classes) > 1 or period(chain > 0, classes[0]) > 1:
        return Mixing(1.0, np.inf)
    law = host_law(chain)
    # A chain that drifts has eigenvalues that rounding moves far. This scaling makes a reversible one symmetric.
    root = np.sqrt(np.maximum(law, law[classes[0]].min()))
    moduli = np.sort(np.abs(np.linalg.eigvals(root[:, None] * chain / root)))
    rate = min(float(moduli[-2]), 1.0) if len(chain) > 1 else 0.0

    # The distance never grows, so square until mixed and then bisect.
    squares = [chain]
    while _distance(squares[-1], law) > within:
        if len(squares) > MOST_SQUARINGS:
            return Mixing(rate, np.inf)
        squares.append(_squared(squares[-1]))
    time, power = 0, np.eye(len(chain))
    for exponent in reversed(range(len(squares))):
        if _distance(longer := power @ squares[exponent], law) > within:
            time, power = time + 2**exponent, longer
    return Mixing(rate, float(time + 1) if len(chain) > 1 else 0.0)


@jax.default_matmul_precision("highest")
def _traced(chain: Array, within: ArrayLike) -> Mixing:
    """The same, with loops of a fixed length."""
    law = chain_law(chain)

    def bisect(reached: tuple[Array, Array], square: Array) -> tuple[tuple[Array, Array], None]:
        time, power = reached
        apart = _distance(power @ square, law) > within
        return (2 * time + apart, jnp.where(apart, power @ square, power)), None

    last, squares = jax.lax.scan(lambda power, _: (_squared(power), power), chain, length=MOST_SQUARINGS)
    first = jnp.zeros((), chain.dtype), jnp.eye(len(chain), dtype=chain.dtype)
    (time, _), _ = jax.lax.scan(bisect, first, squares, reverse=True)
    time = jnp.where(_distance(last, law) > within, jnp.inf, time + (_distance(first[1], law) > within))
    return Mixing(jnp.minimum(jnp.abs(jnp.linalg.eigvals(chain - law)).max(), 1), time)
