"""Finite MDPs: building and reading them, their exact solutions, and samplers."""

from ac_gq_jax.mdp.builtin import frozen_lake, garnet
from ac_gq_jax.mdp.exact import advantage, bias, gain, occupancy, optimal_values, q_values, state_values, stationary_law
from ac_gq_jax.mdp.features import make_features
from ac_gq_jax.mdp.io.sources import load_mdp
from ac_gq_jax.mdp.mixing_time import mixing
from ac_gq_jax.mdp.model import MDP, make_mdp
from ac_gq_jax.mdp.sampling.transitions import Transition, sample_iid, sample_markov, sample_rollout
from ac_gq_jax.mdp.targets import greedy_policy, optimal_q, optimality_gap, td_fixed_point, td_system

__all__ = [
    "MDP",
    "Transition",
    "advantage",
    "bias",
    "frozen_lake",
    "gain",
    "garnet",
    "greedy_policy",
    "load_mdp",
    "make_features",
    "make_mdp",
    "mixing",
    "occupancy",
    "optimal_q",
    "optimal_values",
    "optimality_gap",
    "q_values",
    "sample_iid",
    "sample_markov",
    "sample_rollout",
    "state_values",
    "stationary_law",
    "td_fixed_point",
    "td_system",
]
