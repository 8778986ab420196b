"""Actor-critic, after Tian, Paschalidis and Olshevsky, "Convergence of Actor-Critic Methods with Multi-Layer Neural
Networks"."""

from ac_gq_jax.actor_critic.actor import make_actor, policy
from ac_gq_jax.actor_critic.critic import make_critic, make_flax_critic, make_linear_critic, q_table, q_value
from ac_gq_jax.actor_critic.curvature import gradient_norm, hessian_norm, worst_splitting_residual
from ac_gq_jax.actor_critic.exact import (
    actor_error,
    critic_error,
    d_norm_sq,
    dirichlet_norm_sq,
    mixed_norm_sq,
    value,
    value_gradient,
)
from ac_gq_jax.actor_critic.kernel import infinite_width_kernels
from ac_gq_jax.actor_critic.splitting import gradient_splitting, mean_critic_direction, splitting_residual
from ac_gq_jax.actor_critic.updates import actor_direction, critic_direction, td_error, update_actor, update_critic
from ac_gq_jax.jax_tools.projection import project

__all__ = [
    "actor_direction",
    "actor_error",
    "critic_direction",
    "critic_error",
    "d_norm_sq",
    "dirichlet_norm_sq",
    "gradient_norm",
    "gradient_splitting",
    "hessian_norm",
    "infinite_width_kernels",
    "make_actor",
    "make_critic",
    "make_flax_critic",
    "make_linear_critic",
    "mean_critic_direction",
    "mixed_norm_sq",
    "policy",
    "project",
    "q_table",
    "q_value",
    "splitting_residual",
    "td_error",
    "update_actor",
    "update_critic",
    "value",
    "value_gradient",
    "worst_splitting_residual",
]
