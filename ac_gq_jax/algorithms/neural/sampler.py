"""How actor-critic samples (Section 2.4): a transition for the critic, and a pair from the occupancy for the actor."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import policy
from ac_gq_jax.algorithms.neural.products import put_row
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.sampling import BLOCK, Law, PolicyTable, Sampler, Source
from ac_gq_jax.jax_tools.pytrees import STATIC, cast, when
from ac_gq_jax.jax_tools.streams import fold_in, random_uniforms
from ac_gq_jax.mdp.episodes import stay_at_ends
from ac_gq_jax.mdp.exact import occupancy, stationary_law
from ac_gq_jax.mdp.sampling.listing import Listing, list_samples
from ac_gq_jax.mdp.sampling.moves import Moves, list_moves
from ac_gq_jax.mdp.sampling.resolvent import (
    change_row,
    discounted_inverse,
    draw_state,
    is_fragile,
    running_sum,
    stationary_inverse,
    stationary_rows,
)
from ac_gq_jax.mdp.sampling.restarts import Restarts, list_restarts
from ac_gq_jax.mdp.sampling.transitions import Transition, choose, sample_index

# Keeping the occupancy costs S² a step. Past this many states the paper's own rollout is cheaper.
ROLLOUT_FROM_STATES = 33
RESIDUAL_ULPS = 16  # a solve leaves a few


class Keys(NamedTuple):
    critic: Array
    actor: Array
    position: Array
    rollout: Array


class Observation(NamedTuple):
    """The critic's transition, and the actor's pair (ŝ, â)."""

    transition: Transition
    pair: tuple[Array, Array]


class Position(NamedTuple):
    state: Array
    rollout_key: Array
    faulty: Array | None = None  # whether a policy of the rule's own has ever given no probabilities


class Laws(NamedTuple):
    """What sampling needs to know of the current policy. The inverses are those of `mdp.resolvent`."""

    policy: Array
    occupancy: Array | None
    stationary: Array | None


class Followed(NamedTuple):
    """A position, with the laws of the last draw and the state whose policy the actor was then to change."""

    position: Position
    laws: Laws | None
    visited: Array


def actor_discount(gamma: Array) -> Array:
    """Return the γ of the actor's occupancy. Only a rule whose actor stands still runs at γ = 1, and any serves it."""
    return gamma * (gamma < 1)


def split_key(key: Array) -> Keys:
    return Keys(*jax.random.split(key, 4))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorSampler(Sampler):
    """`transition` and `first_law` are the MDP's transitions and start, in the dtype in which the laws are kept.

    It follows the actor's policy, unless the rule has been given a `policy` of its own. In episodes the critic's
    transitions skip the terminal states. The occupancy stays in them, where the critic is 0 and moves no actor.
    """

    moves: Moves
    transition: Array
    first_law: Array
    gamma: Array
    restarts: Restarts | None
    iid: bool = field(metadata=STATIC)
    rolls_out: bool = field(metadata=STATIC)
    own_policy: PolicyTable | None = field(metadata=STATIC)
    fragile: bool = field(default=False, metadata=STATIC)  # whether the stationary law must be solved at every step

    def cast(self, dtype: Any) -> "ActorSampler":
        # In float32 the stationary law of a large chain drifts badly. A TPU has no other choice.
        precise = len(self.first_law) > 32 and jax.default_backend() != "tpu" and jnp.result_type(float) == np.float64
        kept = {"transition": self.transition, "first_law": self.first_law} if precise else {}
        fragile = self.iid and is_fragile(self.transition, self.first_law, np.float64 if precise else dtype)
        return replace(cast(self, dtype), **kept, fragile=fragile)  # type: ignore[arg-type]

    def start_key(self, key: Array) -> Array:
        return key

    def noise(self, key: Array, block: Array) -> Array:
        return random_uniforms(fold_in(key, block), (BLOCK, 6 if self.iid or self.restarts else 5))

    def first(self, task: Task, params: Params, key: Array, noise: Any) -> Followed:
        # A small residual does not show that a stationary law is near, and a rollout needs no law.
        shapes = None if self.iid or self.rolls_out else jax.eval_shape(self.solve_laws, task.law)
        unsolved = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return Followed(self.first_position(key), unsolved, jnp.int32(0))

    def first_position(self, key: Array) -> Position:
        keys = split_key(key)
        faulty = None if self.own_policy is None else jnp.bool_(False)
        return Position(sample_index(keys.position, self.first_law), jax.random.key_data(keys.rollout), faulty)

    def draw(self, task: Task, params: Params, position: Followed, noise: Array) -> tuple[Observation, Followed]:
        table = (self.own_policy or _actors_policy)(task, params)
        table, (here, earlier, visited) = jax.lax.stop_gradient((table, position))  # a draw has no derivative
        if here.faulty is not None:
            here = here._replace(faulty=here.faulty | jnp.isnan(table).any())
        laws = self.solve_laws(table) if earlier is None else self.follow_laws(earlier, visited, table)
        sample, there = self.observe(laws, here, noise, task.tick.number)
        return sample, Followed(there, earlier and laws, sample.pair[0])

    def law(self, task: Task) -> "Observations":
        pairs: Any = np.nonzero(task.mdp.available)
        listed = list_samples(task.mdp, next_actions=True, markov=not self.iid, redraws=True)
        return Observations(listed, pairs, not self.iid, self.own_policy or _actors_policy)

    def faulty(self, position: Followed) -> Array | None:
        return position.position.faulty

    def may_be_padded(self) -> bool:
        return True

    def solves(self) -> bool:
        return True

    def solve_laws(self, table: Array) -> Laws:
        chain = jnp.einsum("sa,sat->st", table, self.transition)
        staying = jnp.where(self.restarts.terminal[:, None], jnp.eye(len(chain)), chain) if self.restarts else chain
        visits = None if self.rolls_out else discounted_inverse(staying.astype(chain.dtype), self.first_law, self.gamma)
        if self.fragile:
            return Laws(table, visits, stationary_rows(chain))
        return Laws(table, visits, stationary_inverse(chain, self.first_law) if self.iid else None)

    def follow_laws(self, laws: Laws, state: Array, table: Array) -> Laws:
        """Return the laws of a policy. Guess that it differs in one state alone, and solve anew unless that checks."""
        guess = self.change_laws(laws, state, table[state])._replace(policy=table)
        assert guess.occupancy is not None
        visits = guess.occupancy[-1]
        moving = visits * ~self.restarts.terminal if self.restarts else visits  # the rest stays where it is
        flows = (moving[:, None] * table).reshape(-1) @ self.transition.reshape(table.size, -1) + (visits - moving)
        residual = jnp.abs(self.first_law + self.gamma * flows - visits).sum()
        solved = residual <= RESIDUAL_ULPS * jnp.finfo(visits.dtype).eps * visits.sum()
        # A loop that left its table alone would be solved before it starts, whether or not it then runs.
        return when(~solved, lambda now: (self.solve_laws(now[1]), 0 * now[1]), (guess, table))[0]

    def change_laws(self, laws: Laws, state: Array, row: Array) -> Laws:
        """Return the laws once one state's policy is `row`."""
        table = put_row(laws.policy, state, row)
        if self.fragile:
            return self.solve_laws(table)
        change = (row.astype(self.first_law.dtype) - laws.policy[state]) @ self.transition[state]
        return Laws(
            table,
            None if laws.occupancy is None else change_row(laws.occupancy, state, self.gamma * change),
            None if laws.stationary is None else change_row(laws.stationary, state, change),
        )

    def observe(self, laws: Laws, position: Position, noise: Array, tick: Array) -> tuple[Observation, Position]:
        """Return a sample and the next position. As the paper has it, the next step draws its action anew."""
        here = self.critics_state(laws, position, noise)
        action = _act(laws, here, noise[0])
        there, reward = self.moves.draw(here, action, noise[1])
        if laws.occupancy is None:
            visited = self.roll_out(
                laws, jax.random.wrap_key_data(position.rollout_key, impl="threefry2x32"), tick, noise[3]
            )
        else:
            visited = draw_state(laws.occupancy, noise[3])
        transition = Transition(here, action, reward, there, _act(laws, there, noise[2]))
        return Observation(transition, (visited, _act(laws, visited, noise[4]))), position._replace(state=there)

    def critics_state(self, laws: Laws, position: Position, noise: Array) -> Array:
        if laws.stationary is not None:
            return draw_state(laws.stationary * ~self.restarts.terminal if self.restarts else laws.stationary, noise[5])
        return self.restarts.after(position.state, noise[5]) if self.restarts else position.state

    def roll_out(self, laws: Laws, key: Array, tick: Array, uniform: Array) -> Array:
        """Return the state in which a walk from the start stops, if it goes on with probability γ."""
        key = fold_in(fold_in(key, tick // BLOCK), tick % BLOCK)

        def numbers(step: Array) -> Array:
            return random_uniforms(fold_in(key, step), (3,))

        def walk(current: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            step, here, drawn = current
            return step + 1, self.moves.draw(here, _act(laws, here, drawn[1]), drawn[2])[0], numbers(step + 1)

        first = (jnp.int32(0), choose(running_sum(self.first_law), uniform), numbers(jnp.int32(0)))
        return jax.lax.while_loop(lambda current: current[2][0] < self.gamma, walk, first)[1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observations(Law):
    """The transition and the pair are independent."""

    transitions: Listing
    pairs: tuple[Array, Array]
    markov: bool = field(metadata=STATIC)
    policy: PolicyTable = field(metadata=STATIC)

    def sources(self, task: Task, params: Params) -> list[Source]:
        mdp, listed, table = task.mdp, self.transitions.samples, self.policy(task, params)
        gamma = actor_discount(task.gamma)
        visits = (1 - gamma) * occupancy(mdp, table, gamma)[self.pairs]
        moves = self.transitions.probabilities(mdp, table, stationary_law(mdp, table))
        link = self.transitions.link(mdp) if self.markov else None
        return [Source(visits, self.pairs, field="pair"), Source(moves, listed, link, field="transition")]


def make_sampler(task: Task, sampling: str, own_policy: PolicyTable | None) -> ActorSampler:
    mdp, iid = task.mdp, sampling == "iid"
    rolls_out = task.settings["actor"] == "network" or mdp.states >= ROLLOUT_FROM_STATES
    tables = list_moves(stay_at_ends(mdp)), mdp.transition, mdp.start, actor_discount(task.gamma), list_restarts(mdp)
    return ActorSampler(*tables, iid, rolls_out, own_policy)


def _actors_policy(task: Task, params: Params) -> Array:
    return policy(task.solved.actor, params["theta"])


def _act(laws: Laws, state: Array, uniform: Array) -> Array:
    return choose(running_sum(laws.policy[state]), uniform)
