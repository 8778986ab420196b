"""The exact solvers against rational arithmetic, on features of any scale and pairs of any rarity."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import untidy

from ac_gq_jax import InputError, check_claims, run
from ac_gq_jax import actor_critic as ac
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax import mdp as mdps
from ac_gq_jax.algorithms import sarsa
from ac_gq_jax.mdp import exact
from ac_gq_jax.mdp.summary import summarise
from ac_gq_jax.runs.commands import plan_of

STATES, FEATURES, GAMMA = 8, 5, 0.875
rational = np.vectorize(Fraction, [object])


def reduced(matrix):
    """Return the nonzero rows of the reduced echelon form."""
    rows, done = matrix.copy(), 0
    for column in range(rows.shape[1]):
        if len(pivots := np.flatnonzero(rows[done:, column])):
            rows[[done, done + pivots[0]]] = rows[[done + pivots[0], done]]
            pivot = rows[done] / rows[done, column]
            rows = rows - np.outer(rows[:, column], pivot)
            rows[done], done = pivot, done + 1
    return rows[:done]


def shortest(matrix, right):
    """Return the shortest solution of equations that have one."""
    rows = reduced(np.column_stack([matrix, right]))
    return reduced(np.column_stack([rows[:, :-1] @ rows[:, :-1].T, rows[:, -1]]))[:, -1] @ rows[:, :-1]


class Truth(NamedTuple):
    """TD's mean update b − Aθ and C = E[φφᵀ], in fractions, for a chain that moves between neighbours."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray

    @classmethod
    def of(cls, mdp):
        chain, phi, reward = (rational(one[:, 0]) for one in (mdp.transition, mdp.features, mdp.reward[..., 0]))
        law = np.cumprod([Fraction(1), *(np.diag(chain, 1) / np.diag(chain, -1))])
        weighted = phi.T * law / law.sum()
        return cls(weighted @ (phi - Fraction(GAMMA) * chain @ phi), weighted @ reward, weighted @ phi)

    def update(self, theta):
        return self.b - self.a @ rational(theta)

    def omega(self, theta, ridge=0):
        return shortest(self.c + ridge * np.eye(len(theta), dtype=object), self.update(theta))


def drifting(features, up=0.25, seed=0):
    """Return a row of states, each rarer than the last by a factor of about `up`."""
    count = len(features)
    chain = up * np.eye(count, k=1) + 0.75 * np.eye(count, k=-1)
    reward = np.random.default_rng(seed).normal(size=count)
    return mdps.make_mdp((chain + np.diag(1 - chain.sum(-1)))[:, None], reward, features=features[:, None])


def features_of(kind, rng):
    if kind == "powers":
        return np.arange(1.0, STATES + 1)[:, None] ** np.arange(FEATURES)
    if kind == "groups and a constant":
        groups = rng.permutation(np.arange(STATES) % (FEATURES - 1))
        return np.column_stack([np.ones(STATES), np.eye(FEATURES - 1)[groups]])
    if kind == "dependent":
        some = rng.integers(-9, 10, (STATES, FEATURES - 2)).astype(float)
        return np.column_stack([some, 3 * some[:, 0], some[:, 1] - some[:, 2]])
    return rng.normal(size=(STATES, FEATURES))


def awkward(kind, seed):
    """Return an MDP whose features' units span up to 18 decades, and whose states' probabilities up to 42."""
    rng = np.random.default_rng(seed)
    units = 2.0 ** rng.integers(-30, 31, FEATURES)
    return drifting(features_of(kind, rng) * units, 2.0 ** -(2 + 6 * (seed % 4)), seed)


def assert_near(found, expected, rtol=1e-6):
    expected = np.array(expected, float)
    np.testing.assert_allclose(found, expected, rtol=0, atol=rtol * np.abs(expected).max())


KINDS = pytest.mark.parametrize("kind", ["gaussian", "powers", "groups and a constant", "dependent"])


@KINDS
def test_the_fixed_point_is_right_in_the_default_precision(kind):
    for seed in range(12):
        mdp = awkward(kind, seed)
        theta, found = shortest(*Truth.of(mdp)[:2]).astype(float), mdps.td_fixed_point(mdp, GAMMA)
        assert found.dtype == np.float32
        assert_near(found, theta)
        units = np.abs(mdp.features).max((0, 1))
        assert_near(found * units, theta * units)


@pytest.mark.slow
@KINDS
def test_greedy_gqs_objective_is_right_in_the_default_precision(kind):
    for seed in range(8):
        mdp = awkward(kind, seed)
        theta = np.float32(np.random.default_rng(seed).normal(size=FEATURES) / np.abs(mdp.features).max((0, 1)))
        truth, problem = Truth.of(mdp), gq.make_problem(mdp, GAMMA)
        omega = truth.omega(theta.astype(float))
        assert_near(gq.omega_star(problem, theta), omega, 1e-4)
        assert_near(gq.objective(problem, theta), omega @ truth.update(theta.astype(float)), 1e-4)
        assert_near(gq.objective_gradient(problem, theta), -2 * omega @ truth.a, 1e-4)


@pytest.mark.slow
@KINDS
@pytest.mark.parametrize(("rule", "settings"), [("tdc", {}), ("tdrc", {"ridge": 0}), ("tdrc", {"ridge": 1})])
def test_a_runs_errors_are_right(kind, rule, settings):
    mdp, theta = awkward(kind, 1), np.zeros(FEATURES)
    truth = Truth.of(mdp)
    result = run(rule, mdp=mdp, gamma=GAMMA, horizons=1, seeds=1, **settings)
    assert_near(result["distance_sq"].item(), np.sum(shortest(truth.a, truth.b) ** 2))
    assert_near(result["mspbe"].item(), truth.omega(theta) @ truth.b)
    assert_near(result["tracking_error"].item(), np.sum(truth.omega(theta, **settings) ** 2))


@pytest.mark.slow
def test_each_ridge_of_a_sweep_has_its_own_target():
    mdp = drifting(features_of("gaussian", np.random.default_rng(0)))
    found = run("tdrc", mdp=mdp, gamma=GAMMA, horizons=1, seeds=1, ridge=[0, 2])["tracking_error"].values.ravel()
    assert_near(found, [np.sum(Truth.of(mdp).omega(np.zeros(FEATURES), ridge) ** 2) for ridge in (0, 2)])


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["td", "sarsa"])
def test_the_distance_is_to_the_nearest_fixed_point(rule):
    mdp = drifting(features_of("dependent", np.random.default_rng(0)) * [1e-6, 1, 1, 2**20, 1], 2.0**-8)
    mdp = replace(mdp, features=np.float64(np.float32(mdp.features)))
    truth = Truth.of(mdp)
    result = run(rule, mdp=mdp, gamma=GAMMA, horizons=1, seeds=1, theta0=1)
    assert_near(result["distance_sq"].item(), np.sum(shortest(truth.a, truth.update(np.ones(FEATURES))) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("turned", [False, True])
def test_a_table_holds_the_values_even_where_probabilities_underflow(turned, x64):
    features = np.random.default_rng(0).normal(size=(STATES, STATES)) if turned else np.eye(STATES)
    mdp = drifting(features, 2.0**-200)
    values = shortest(rational(np.eye(STATES) - GAMMA * mdp.transition[:, 0]), rational(mdp.reward[:, 0, 0]))
    assert_near(features @ mdps.td_fixed_point(mdp, GAMMA), values, 1e-10)


def test_weights_that_underflow_are_refused_where_they_matter():
    with pytest.raises(InputError, match="visit the pairs more evenly"):
        mdps.td_fixed_point(drifting(np.eye(7)[[0, 1, 2, 3, 4, 5, 6, 6]], 2.0**-200), GAMMA)


def test_nearly_dependent_features_are_right_or_refused(x64):
    outcomes = set()
    for gap in 2.0 ** -np.arange(4, 44, 3):
        features = features_of("gaussian", np.random.default_rng(0))
        features[:, 1] = features[:, 0] + gap * features[:, 1]
        mdp = drifting(features)
        try:
            assert_near(mdps.td_fixed_point(mdp, GAMMA), shortest(*Truth.of(mdp)[:2]))
            outcomes.add("right")
        except InputError as error:
            assert gap < 1e-7 and "float64" in str(error)
            outcomes.add("refused")
    assert outcomes == {"right", "refused"}


@pytest.mark.slow
def test_traced_float32_is_right_on_rare_pairs_and_small_features():
    mdp = drifting(np.diag(10.0 ** -np.arange(-4, 4)), 2.0**-8)
    found = jax.jit(jax.vmap(mdps.td_fixed_point, (None, 0)))(mdp, jnp.array([0.5, GAMMA]))[1]
    np.testing.assert_allclose(found, shortest(*Truth.of(mdp)[:2]).astype(float), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "dependent"])
def test_the_fixed_point_has_the_right_derivative(kind, x64):
    rng = np.random.default_rng(0)
    mdp, mix = drifting(features_of(kind, rng)), rng.normal(size=(FEATURES, FEATURES))

    def total(t):  # the features keep their rank, and their dependence turns
        return mdps.td_fixed_point(replace(mdp, features=mdp.features + t * mdp.features @ mix), GAMMA + t).sum()

    assert_near(jax.jit(jax.grad(total))(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, 1e-5)


@pytest.mark.slow
def test_a_singular_system_is_refused_or_traced_to_nan():
    mdp = mdps.make_mdp(np.ones((1, 2, 1)), np.ones(1), features=[[[1], [2]]], target=[[0, 1]])
    with pytest.raises(InputError, match="no unique fixed point"):
        mdps.td_fixed_point(mdp, 5 / 6)
    assert np.isnan(jax.jit(mdps.td_fixed_point)(mdp, 5 / 6)).all()


def test_the_fixed_point_of_episodes_has_the_textbooks_values():
    walk = mdps.load_mdp("random-walk")
    walk = replace(walk, features=mdps.make_features(walk, "one-hot"))
    assert_near(mdps.td_fixed_point(walk, 1.0, trace=0.5), np.array([0, 1, 2, 3, 4, 5, 0]) / 6)


@pytest.mark.slow
def test_values_near_gamma_one_are_right_in_the_default_precision():
    mdp, gamma = drifting(np.eye(STATES)), 1 - 1e-7
    matrix = rational(np.eye(STATES)) - Fraction(gamma) * rational(mdp.transition[:, 0])
    values = shortest(matrix, rational(mdp.reward[:, 0, 0]))
    assert_near(mdps.state_values(mdp, mdp.behaviour, gamma), values)
    assert_near(mdps.q_values(mdp, mdp.behaviour, gamma)[:, 0], values)
    assert_near(mdps.optimal_q(mdp, gamma)[:, 0], values)
    assert_near(mdps.occupancy(mdp, mdp.behaviour, gamma)[:, 0], shortest(matrix.T, rational(mdp.start)))
    actor = ac.make_actor(mdp)
    assert_near(ac.value(mdp, actor, actor.initial, gamma), values[0])


def test_the_dirichlet_norm_ignores_a_large_constant():
    mdp, f = untidy(0), np.arange(12.0).reshape(4, 3)
    norm = jax.jit(ac.dirichlet_norm_sq)
    assert_near(norm(mdp, mdp.behaviour, f + 1e5), norm(mdp, mdp.behaviour, f), 1e-4)


SOLVERS = {
    "state_values": lambda mdp, gamma: mdps.state_values(mdp, mdp.behaviour, gamma),
    "q_values": lambda mdp, gamma: mdps.q_values(mdp, mdp.behaviour, gamma),
    "occupancy": lambda mdp, gamma: mdps.occupancy(mdp, mdp.behaviour, gamma),
    "optimal_q": mdps.optimal_q,
    "optimality_gap": lambda mdp, gamma: mdps.optimality_gap(mdp, mdp.behaviour, gamma),
    "td_fixed_point": lambda mdp, gamma: mdps.td_fixed_point(mdp, gamma, trace=1),
    "critic_error": lambda mdp, gamma: ac.critic_error(mdp, mdp.behaviour, mdp.behaviour, gamma),
    "actor_error": lambda mdp, gamma: ac.actor_error(mdp, ac.make_actor(mdp), mdp.behaviour, gamma),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_values_that_are_not_finite_are_refused(name):
    with pytest.raises(InputError, match="gamma must lie"):
        SOLVERS[name](untidy(0), 1.0)


def test_episodes_too_long_for_float64_are_refused():
    chain = drifting(np.eye(STATES), 2.0**-10).transition
    mdp = mdps.make_mdp(chain, np.arange(STATES) < STATES - 1.0, terminal=np.arange(STATES) == STATES - 1)
    for name in ("state_values", "optimal_q"):
        with pytest.raises(InputError, match="too many for float64"):
            SOLVERS[name](mdp, 1.0)


def test_policy_iteration_crosses_a_corridor_in_a_few_solves(monkeypatch):
    states = np.arange(60)
    moves = np.eye(60)[np.clip(np.column_stack([states - 1, states + 1]), 0, 59)]
    mdp = mdps.make_mdp(moves, np.outer(states == 59, [0, 1.0]))
    monkeypatch.setattr(exact, "MOST_POLICIES", 3)
    np.testing.assert_allclose(mdps.optimal_values(mdp, 0.9), 10 * 0.9 ** states[::-1])
    monkeypatch.setattr(exact, "MOST_POLICIES", 1)
    with pytest.raises(InputError, match="did not settle"):
        mdps.optimal_values(mdp, 0.9)


def test_mixing_of_slow_and_of_drifting_chains():
    def mixing(chain):
        return mdps.mixing(mdps.make_mdp(chain[:, None], np.zeros(len(chain))), np.ones((len(chain), 1)))

    for leak, time in ((1e-14, np.log(2) / 2e-14), (1e-30, np.inf)):
        assert mixing(np.array([[1 - leak, leak], [leak, 1 - leak]])).time == pytest.approx(time)
    rate = mixing(drifting(np.eye(200)).transition[:, 0]).rate
    assert rate == pytest.approx(2 * np.sqrt(0.25 * 0.75) * np.cos(np.pi / 200))


def test_two_wells_whose_link_underflows_are_refused():
    right = np.where(np.arange(11) < 6, 1e-100, 0.5)
    chain = np.diag(right, 1) + np.diag(right[::-1], -1)
    mdp = mdps.make_mdp((chain + np.diag(1 - chain.sum(-1)))[:, None], np.zeros(12))
    with pytest.raises(InputError, match="linked only by probabilities under"):
        mdps.stationary_law(mdp, mdp.behaviour)


def test_the_summary_finds_independent_features_in_any_units():
    mdp = drifting(features_of("gaussian", np.random.default_rng(0)) * [1, 1e-12, 1, 1e12, 1])
    inverse = reduced(np.hstack([Truth.of(mdp).c, rational(np.eye(FEATURES))]))[:, FEATURES:].astype(float)
    row = summarise(mdp, GAMMA)["assumptions"][0]
    assert row["holds"] and row["detail"] == f"least eigenvalue of C {1 / np.linalg.norm(inverse, 2):.3g}"


CLIFF = {"mdp": "gym:CliffWalking-v1", "episodic": True, "gamma": 0.99, "features": "one-hot"}


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [1, 20])
def test_sarsa_on_the_cliff_rests_at_the_values_of_its_own_policy(sigma, x64):
    task = plan_of("sarsa", None, None, CLIFF | {"sigma": sigma}).cells[0].task()
    q = task.features @ task.solved.fixed_point
    later = np.sum(jax.nn.softmax(sigma * q) * q, -1)
    backup = np.sum(task.mdp.transition * (task.mdp.reward + 0.99 * later), -1)
    assert_near(q[~task.mdp.terminal], backup[~task.mdp.terminal], 1e-8)


def test_sarsa_refuses_a_search_that_would_take_too_long(monkeypatch):
    monkeypatch.setattr(sarsa, "MOST_WORK", 1e5)
    with pytest.raises(InputError, match="would take too long"):
        run("sarsa", horizons=1, seeds=1)


@pytest.mark.slow
def test_features_in_other_units_are_still_independent():
    mdp = mdps.make_mdp(np.full((2, 1, 2), 0.5), np.ones((2, 1)), features=np.diag([1, 1e-17])[:, None])
    [found] = check_claims("gq.assumption-1", mdp=mdp)
    assert found["verdict"] == "holds" and found["constants"]["lambda"] == pytest.approx(0.5e-34, rel=1e-9, abs=0)
    assert run("neural-td", critic="linear", mdp=mdp, horizons=2, seeds=1)["expressive"].all()


def test_an_mdp_that_was_used_in_float32_is_still_solved_in_float64():
    used, fresh = untidy(0), untidy(0)
    own = jax.jit(lambda x: [x * leaf for leaf in jax.tree.leaves(used)])
    assert own(1.0)[0].dtype == np.float32
    np.testing.assert_array_equal(mdps.optimal_q(used, 0.9), mdps.optimal_q(fresh, 0.9))
    for rule in ("td", "q-learning"):
        one, other = (run(rule, mdp=mdp, horizons=9, seeds=1) for mdp in (used, fresh))
        assert one.equals(other)
