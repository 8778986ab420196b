"""With features of the state alone, the evaluation rules learn the target policy's state values."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from support import episodic, recorded

from ac_gq_jax import InputError, bind, run
from ac_gq_jax.mdp import load_mdp, make_mdp, state_values, stationary_law, td_fixed_point

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
RNG = np.random.default_rng(0)
PHI = RNG.normal(size=(6, 2)) / 2 * ~episodic(0).terminal[:, None]
MDP = load_mdp(replace(episodic(0), target=RNG.dirichlet([3, 3], 6)), features=PHI)
STEPS = {"alpha": 0.1, "beta": 0.2, "alpha_power": 0, "beta_power": 0, "gamma": 0.9, "seeds": 1}


def system(trace):
    """Return A, b and C, from the target's chain of states and the behaviour's distribution."""
    weighted = PHI.T * np.asarray(stationary_law(MDP, MDP.behaviour)).sum(-1)
    chain = np.einsum("sa,sat->st", MDP.target, MDP.transition) * ~MDP.terminal[:, None]
    reward = np.einsum("sa,sat,sat->s", MDP.target, MDP.transition, MDP.reward)
    returns = weighted @ np.linalg.inv(np.eye(6) - 0.9 * trace * chain)
    return returns @ (PHI - 0.9 * chain @ PHI), returns @ reward, weighted @ PHI


@pytest.mark.parametrize(
    ("rule", "trace"), [("td", 0.6), ("tdrc", 0), *(pytest.param(r, 0, marks=slow) for r in ("td", "gtd2", "tdc"))]
)
def test_a_run_and_its_errors_are_the_textbooks(rule, trace):
    theta, omega, eligible = np.zeros((3, 2))
    for s, a, r, later, _ in zip(*recorded(100, mdp=MDP), strict=True):
        rho, phi, ahead = MDP.target[s, a] / MDP.behaviour[s, a], PHI[s], 0.9 * PHI[later]
        delta, e, eligible = r + (ahead - phi) @ theta, omega @ phi, rho * (0.9 * trace * eligible + phi)
        along = {"td": delta * eligible, "gtd2": rho * e * (phi - ahead)}.get(rule, rho * (delta * phi - e * ahead))
        theta, omega = theta + 0.1 * along, omega + 0.2 * ((rho * delta - e) * phi - (rule == "tdrc") * omega)
        eligible = eligible * ~MDP.terminal[later]
    result = run(rule, mdp=MDP, horizons=100, **STEPS | ({"trace": trace} if trace else {})).squeeze()
    (a, b, c), shares = system(trace), np.asarray(stationary_law(MDP, MDP.behaviour)).sum(-1)
    expected = {
        "theta": theta,
        "mspbe": (b - a @ theta) @ np.linalg.solve(c, b - a @ theta),
        "distance_sq": np.sum((theta - np.linalg.solve(a, b)) ** 2),
        "value_error": shares @ (PHI @ theta - state_values(MDP, MDP.target, 0.9)) ** 2,
    }
    if rule != "td":
        best = np.linalg.solve(c + (rule == "tdrc") * np.eye(2), b - a @ theta)
        expected["tracking_error"] = np.sum((omega - best) ** 2)
    for name, value in expected.items():
        np.testing.assert_allclose(result[f"final_{name}"], value, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=slow)])
def test_the_fixed_point_is_that_of_state_values(traced):
    def solve(mdp):
        return td_fixed_point(mdp, 0.9, trace=0.5)

    np.testing.assert_allclose((jax.jit(solve) if traced else solve)(MDP), np.linalg.solve(*system(0.5)[:2]))


@slow
@pytest.mark.parametrize("target", [MDP.target, None], ids=["target", "behaviour"])
@pytest.mark.parametrize("sampling", ["iid", "mean", "synchronous"])
def test_a_table_reaches_the_true_values_under_any_sampling(sampling, target):
    mdp = replace(MDP, target=target)
    result = run("td", mdp=mdp, features=np.eye(4), gamma=0.9, sampling=sampling, horizons=3e5, seeds=8)
    truth = state_values(mdp, mdp.behaviour if target is None else target, 0.9)[~MDP.terminal]
    np.testing.assert_allclose(result["final_theta"].mean("seed").squeeze(), truth, atol=0.05)


def test_a_target_that_the_behaviour_does_not_cover_is_refused():
    with pytest.raises(InputError, match="never does, so its state values"):
        run("td", mdp=replace(MDP, behaviour=np.tile([1.0, 0], (6, 1))))


def test_a_reward_process_is_one_action(tmp_path):
    chain, rewards = RNG.dirichlet(np.ones(3), 3), RNG.normal(size=(3, 3))
    np.savez(tmp_path / "chain.npz", transition=chain, reward=rewards, features=np.eye(3))
    for source in (tmp_path / "chain.npz", (chain, (chain * rewards).sum(-1)), (chain.tolist(), rewards.tolist())):
        found = td_fixed_point(load_mdp(source, features=np.eye(3)), 0.5)
        np.testing.assert_allclose(found, np.linalg.solve(np.eye(3) - 0.5 * chain, (chain * rewards).sum(-1)))
    with pytest.raises(InputError, match=r"features must have shape \(3, 1, N\), or \(3, N\)"):
        run("td", mdp=(chain, rewards), features=np.eye(2))


STARTED = make_mdp(RNG.dirichlet(np.ones(3), 3), np.ones(3), features=np.eye(3), theta0=[1, 2, 3])


@pytest.mark.parametrize("rule", ["td", *(pytest.param(r, marks=slow) for r in ("gq", "tdc", "q-learning", "sarsa"))])
def test_a_linear_rule_starts_at_the_mdps_theta0_unless_it_is_given_one(rule):
    for given, expected in ((None, [1, 2, 3]), (0, [0, 0, 0]), (1, [1, 1, 1])):
        sim = bind(rule, mdp=STARTED, theta0=given)
        assert sim.init(sim.keys(1)[0]).params["theta"].tolist() == expected
    assert bind(rule, mdp=STARTED).init(jax.random.key(0), theta0=5).params["theta"].tolist() == [5] * 3


@slow
def test_theta0_and_given_features_are_kept_by_a_stored_result(tmp_path):
    settings = {"horizons": 1, "seeds": 1, "alpha": 0}
    for name, model in {"own": {"mdp": STARTED}, "given": {"mdp": "baird", "features": RNG.random((7, 16))}}.items():
        first = run("td", **model, **settings, out=tmp_path / f"{name}.nc")
        again = run("td", config=tmp_path / f"{name}.nc")
        np.testing.assert_array_equal(again["features"], first["features"])
        np.testing.assert_array_equal(again["final_theta"].squeeze(), first["first_theta"])
    other = run("td", mdp="baird", features="gaussian:3", **settings)
    assert not other["final_theta"].any() and "theta0 has 16 entries" in other.attrs["notes"]
