"""Each closed form against autodiff, and each estimate against its exact twin."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import assert_close, untidy

from ac_gq_jax import actor_critic as ac
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax import mdp as mdps
from ac_gq_jax.actor_critic.exact import next_mean
from ac_gq_jax.actor_critic.kernel import first_kernel
from ac_gq_jax.greedy_gq.equations import soft_value, soft_value_gradient

pytestmark = pytest.mark.usefixtures("x64")
GAMMA = 0.9


def expectation(mdp, policy, function):
    """Sum a function of one transition over the stationary law."""
    s, a, t, b = np.indices((4, 3, 4, 3)).reshape(4, -1)
    weight = mdps.stationary_law(mdp, policy)[s, a] * mdp.transition[s, a, t] * policy[t, b]
    values = jax.vmap(function)(mdps.Transition(s, a, mdp.reward[s, a, t], t, b))
    return jax.tree.map(lambda v: jnp.tensordot(weight, v, 1), values)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_greedy_gq_identities(seed):
    mdp = untidy(seed)
    problem, theta = gq.make_problem(mdp, GAMMA, sigma=2.0), jax.random.normal(jax.random.key(seed), (3,))
    gradient = gq.objective_gradient(problem, theta)
    assert_close(gradient, jax.grad(gq.objective, 1)(problem, theta))
    assert_close(soft_value_gradient(problem, theta, 1), jax.grad(soft_value, 1)(problem, theta, 1))
    assert gq.target_policy(problem, theta, 1)[2] == 0

    weights = gq.Weights(theta, gq.omega_star(problem, theta))
    assert_close(expectation(mdp, mdp.behaviour, lambda x: gq.theta_direction(problem, weights, x)), -gradient / 2)
    assert_close(expectation(mdp, mdp.behaviour, lambda x: gq.omega_direction(problem, weights, x)), np.zeros(3))


def test_objective_is_the_projected_bellman_error():
    mdp, theta = untidy(0), jnp.array([0.3, -1.0, 2.0])
    problem = gq.make_problem(mdp, GAMMA)
    q, root = mdp.features @ theta, np.sqrt(mdps.stationary_law(mdp, mdp.behaviour)).reshape(-1)
    target = np.array([gq.target_policy(problem, theta, s) for s in range(4)])
    backup = (mdp.transition * mdp.reward).sum(-1) + GAMMA * next_mean(mdp, target, q)
    basis = root[:, None] * mdp.features.reshape(-1, 3)
    projected = basis @ np.linalg.lstsq(basis, root * backup.reshape(-1))[0]
    assert_close(gq.objective(problem, theta), np.sum((projected - root * q.reshape(-1)) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("width", [None, 6])
def test_policy_gradient_theorem(width):
    mdp = untidy(1)
    actor = ac.make_actor(mdp, floor=0.1, width=width, key=jax.random.key(0))
    flat, unravel = ravel_pytree(actor.initial)
    theta = unravel(jax.random.normal(jax.random.key(1), flat.shape))
    gradient, policy = ac.value_gradient(mdp, actor, theta, GAMMA), ac.policy(actor, theta)
    assert_close(gradient, jax.grad(ac.value, 2)(mdp, actor, theta, GAMMA))
    assert policy[1, 2] == 0 and policy[mdp.available].min() >= 0.1 / 3

    q, visits = mdps.q_values(mdp, policy, GAMMA), mdps.occupancy(mdp, policy, GAMMA)
    pairs = np.nonzero(mdp.available)
    steps = jax.vmap(lambda s, a: ravel_pytree(ac.actor_direction(actor, theta, (s, a), q[s, a]))[0])(*pairs)
    assert_close(visits[pairs] @ steps, gradient)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_norms_and_the_mean_td_step(seed):
    mdp = untidy(seed)
    policy, f = mdp.behaviour, jax.random.normal(jax.random.key(seed), (4, 3))
    change = expectation(mdp, policy, lambda x: (f[x.next_state, x.next_action] - f[x.state, x.action]) ** 2)
    assert_close(ac.dirichlet_norm_sq(mdp, policy, f), change / 2)
    quadratic = jnp.sum(f * mdps.stationary_law(mdp, policy) * (f - GAMMA * next_mean(mdp, policy, f)))
    assert_close(ac.mixed_norm_sq(mdp, policy, f, GAMMA), quadratic)

    critic = ac.make_critic(jax.random.key(seed), mdp.features, width=5, depth=2)
    q_star = mdps.q_values(mdp, policy, GAMMA)
    assert_close(
        ac.mean_critic_direction(mdp, policy, critic, critic.initial, q_star=q_star, gamma=GAMMA),
        expectation(mdp, policy, lambda x: ac.critic_direction(critic, critic.initial, x, GAMMA)),
    )


@pytest.mark.slow
def test_splitting_is_exact_only_for_a_linear_critic():
    mdp = untidy(0)
    linear, weights, target = ac.make_linear_critic(mdp.features), (jnp.ones(3),), (jnp.array([0.0, 2.0, -1.0]),)
    left, right = ac.gradient_splitting(mdp, mdp.behaviour, linear, weights, target=target, gamma=GAMMA)
    assert left < 0
    assert_close(left, right)
    assert_close(ac.splitting_residual(mdp, mdp.behaviour, linear, weights, target=target, gamma=GAMMA), 0.0)
    deep = ac.make_critic(jax.random.key(0), mdp.features, width=4, depth=2)
    assert ac.worst_splitting_residual(mdp, mdp.behaviour, deep, radius=1.0, gamma=GAMMA) > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["tanh", "gelu", "elu"])
def test_padding_changes_nothing(activation):
    inputs, key = untidy(0).features, jax.random.key(0)
    alone, padded = (ac.make_critic(key, inputs, width=5, depth=3, max_width=m, activation=activation) for m in (5, 9))
    sample = mdps.Transition(0, 1, 1.0, 2, 0)
    moved = [ac.update_critic(c, c.initial, sample, gamma=GAMMA, beta=1.0, radius=0.1) for c in (alone, padded)]
    assert_close(ac.q_table(alone, moved[0]), ac.q_table(padded, moved[1]))
    assert not moved[1][1][5:].any() and not moved[1][1][:, 5:].any()


def test_printed_scaling_divides_by_root_m_again():
    usual, printed = (
        ac.make_critic(jax.random.key(0), untidy(0).features, width=16, depth=2, scaling=s) for s in ("ntk", "printed")
    )
    assert_close(ac.q_table(usual, usual.initial), 4 * ac.q_table(printed, printed.initial))


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["tanh", "gelu", "elu"])
def test_wide_critics_approach_the_analytic_kernels(activation):
    inputs = untidy(0).features[:2, :2]

    def kernels(key):
        critic = ac.make_critic(key, inputs, width=128, depth=2, activation=activation)
        jacobians = [j.reshape(4, -1) for j in jax.jacrev(ac.q_table, 1)(critic, critic.initial)]
        last = jax.jacrev(lambda b: ac.q_table(dataclasses.replace(critic, head=b), critic.initial))(critic.head)
        return last.reshape(4, -1) @ last.reshape(4, -1).T, sum(j @ j.T for j in jacobians)

    measured = jax.lax.map(kernels, jax.random.split(jax.random.key(0), 200))
    for draws, exact in zip(measured, ac.infinite_width_kernels(inputs, depth=2, activation=activation), strict=True):
        assert_close(draws.mean(0), exact, atol=0.05 * exact.max())


@pytest.mark.parametrize(("depth", "activation", "scaling"), [(1, "tanh", "ntk"), (3, "gelu", "printed")])
def test_the_first_kernel_is_the_gram_matrix_of_the_gradients(depth, activation, scaling):
    shape = {"width": 5, "max_width": 8, "depth": depth, "activation": activation, "scaling": scaling}

    @jax.jit
    def both(key):
        critic = ac.make_critic(key, untidy(0).features[:2, :2], **shape)
        gradients = [j.reshape(4, -1) for j in jax.jacrev(ac.q_table, 1)(critic, critic.initial)]
        return first_kernel(critic), sum(j @ j.T for j in gradients)

    assert_close(*both(jax.random.key(0)))


@pytest.mark.slow
def test_hessian_norm_matches_the_dense_hessian():
    critic = ac.make_critic(jax.random.key(0), untidy(0).features, width=8, depth=2)
    flat, unravel = ravel_pytree(critic.initial)
    dense = jax.hessian(lambda w: ac.q_value(critic, unravel(w), 0, 0))(flat)
    assert ac.hessian_norm(critic, critic.initial, 0, 0) == pytest.approx(np.linalg.norm(dense, 2), rel=0.01)


@pytest.mark.parametrize(("radius", "expected"), [(0.0, 0.0), (1.0, 1.0), (1e20, 5.0), (np.inf, 5.0)])
def test_projection_at_its_edges(radius, expected):
    centre = jnp.array([1.0, 1.0], jnp.float32)
    assert np.linalg.norm(ac.project(centre + np.float32([3, 4]), radius, centre) - centre) == pytest.approx(expected)
    assert (ac.project(centre, radius, centre) == centre).all()


@pytest.mark.slow
def test_public_functions_run_under_a_users_jit_and_vmap():
    mdp = untidy(0)
    problem, policy = gq.make_problem(mdp, GAMMA), mdp.behaviour

    def one(key, width, max_width=8):
        critic = ac.make_critic(key, mdp.features, width=width, depth=2, max_width=max_width)
        sample = mdps.sample_markov(key, mdp, policy, mdps.sample_iid(key, mdp, policy).next_state)
        weights = ac.update_critic(critic, critic.initial, sample, gamma=GAMMA, beta=1.0, radius=0.05)
        actor, pair = ac.make_actor(mdp), mdps.sample_rollout(key, mdp, policy, GAMMA)
        return (
            ac.td_error(critic, ac.project(weights, 0.01, critic.initial), sample, GAMMA),
            ac.gradient_splitting(mdp, policy, critic, weights, target=critic.initial, gamma=GAMMA),
            ac.update_actor(actor, actor.initial, pair, ac.q_value(critic, weights, *pair), gamma=GAMMA, alpha=0.1),
            gq.update(problem, gq.Weights(jnp.ones(3), jnp.ones(3)), sample, alpha=0.1, beta=0.1, radius=1.0),
        )

    keys = jax.random.split(jax.random.key(0), 3)
    batch = jax.jit(jax.vmap(jax.vmap(one, (0, None)), (None, 0)))(keys, jnp.array([4, 8]))
    assert_close(jax.tree.map(lambda x: x[0, 2], batch), jax.jit(lambda key: one(key, 4, 4))(keys[2]))
