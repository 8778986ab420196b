"""The long noisy runs: their moments are right, and the search misses no noise term that is deleted from a bound."""

from copy import copy
from functools import cache
from operator import attrgetter

import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax.claims.ac.analysis import lemma_e_1, lemma_f_1
from ac_gq_jax.claims.ac.tabular import CRITIC_RUNS, CriticRun
from ac_gq_jax.claims.families import Target, search_family
from ac_gq_jax.claims.gq.nested import eq_61, eq_63
from ac_gq_jax.claims.gq.noisy import NOISY_NESTED_RUNS, NOISY_RUNS, NoisyNestedRun, NoisyRun
from ac_gq_jax.claims.gq.tracking import eq_29, lemma_5
from ac_gq_jax.search.program import quick_jit

pytestmark = pytest.mark.usefixtures("x64")

NO_INNER_NOISE = {"inner_noise": lambda beta, batch: 0.0}
MUTATIONS = {
    "gq.lemma-5": (lemma_5, NOISY_RUNS, {"tracking_noise": 0.0}),
    "gq.eq-29": (eq_29, NOISY_RUNS, {"tracking_noise": 0.0, "descent_noise": 0.0}),
    "gq.eq-29, Ω alone": (eq_29, NOISY_RUNS, {"descent_noise": 0.0}),
    "gq.eq-61": (eq_61, NOISY_NESTED_RUNS, NO_INNER_NOISE),
    "gq.eq-63, 1/B": (eq_63, NOISY_NESTED_RUNS, NO_INNER_NOISE),
    "gq.eq-63, 1/M": (eq_63, NOISY_NESTED_RUNS, {"k_G": 0.0}),
    "ac.lemma-e.1": (lemma_e_1, CRITIC_RUNS, {"C2_stated": 0.0, "C3": 0.0}),
    "ac.lemma-f.1": (lemma_f_1, CRITIC_RUNS, {"C1": 0.0}),
}


def mutant(compare, deleted):
    def without(x, k):
        vars(k := copy(k)).update(deleted)
        return compare(x, k)

    return without


@cache
def searched(family):
    """Return the worst ratios of each corrected bound on a family, whole and mutated."""
    pairs = {
        name: [Target(each, corrected=True) for each in (claim.checks[0].compare, mutant(claim.checks[0].compare, cut))]
        for name, (claim, on, cut) in MUTATIONS.items()
        if on is family
    }
    found = search_family(family, list(dict.fromkeys(target for pair in pairs.values() for target in pair)))
    return {name: [found[target][0].ratio for target in pair] for name, pair in pairs.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_deleting_a_noise_term_is_noticed(name):
    claim, family, _ = MUTATIONS[name]
    whole, mutated = searched(family)[name]
    assert family in [check.family for check in claim.checks]
    assert 0 < whole <= 1 and mutated > 2


PHI, GAMMA, ALPHA, BETA, REWARDS, CHANCES = 0.8, 0.2, 0.3, 0.15, np.array([0.2, -0.1]), np.array([0.3, 0.7])
COIN = {"transition": [[[1], [1]]], "features": [[[PHI], [PHI]]], "reward": [REWARDS], "behaviour": [CHANCES]}
COIN |= {"gamma": GAMMA, "sigma": 1, "radius": 1, "theta": [0.1], "omega": [-0.1], "alpha": ALPHA, "beta": BETA}
COIN |= {"T_c": 3, "B": 1, "M": 1}


def solved(function, instance, **changes):
    return quick_jit(function)({name: jnp.asarray(value, float) for name, value in (instance | changes).items()})


def every_path(draws):
    """Return the rewards of all paths, by draw, and each path's chance."""
    actions = np.indices((2,) * draws).reshape(draws, -1)
    return REWARDS[actions], CHANCES[actions].prod(0)


def directions(theta, omega, reward):
    delta = reward + (GAMMA - 1) * PHI * theta
    return (delta - GAMMA * PHI * omega) * PHI, (delta - PHI * omega) * PHI


def squares(theta, omega, chance):
    star = (CHANCES @ REWARDS + (GAMMA - 1) * PHI * theta) / PHI
    return np.sum(chance * (2 * (1 - GAMMA) * PHI**2 * star) ** 2), np.sum(chance * (omega - star) ** 2)


@pytest.mark.slow
def test_vanilla_moments_match_every_path():
    (rewards, chance), theta, omega, seen = every_path(8), 0.1, -0.1, []
    for reward in rewards:
        seen.append(squares(theta, omega, chance))
        G, H = directions(theta, omega, reward)
        theta, omega = theta + ALPHA * G, omega + BETA * H
    found = solved(lambda given: attrgetter("X", "Z")(NoisyRun(given, 3)), COIN)
    np.testing.assert_allclose(found, np.mean(seen, 0))


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["printed", "corrected"])
def test_nested_moments_match_every_path(loop):
    (rewards, chance), theta, omega, seen = every_path(18), 0.1, -0.1, []
    for draws in rewards.reshape(3, 6, -1):  # two inner batches and an outer one, each of two samples
        *inner, outer = draws.reshape(3, 2, -1).mean(1)
        stale = omega
        for reward in inner:
            omega = omega + BETA * directions(theta, omega, reward)[1]
        used = omega if loop == "corrected" else stale
        seen.append(squares(theta, used, chance))
        theta = theta + ALPHA * directions(theta, used, outer)[0]
    run = solved(lambda given: getattr(NoisyNestedRun(given, 1), loop), COIN, B=2, M=2)
    np.testing.assert_allclose([run.X, *run.z_sq], [np.mean(seen[:2], 0)[0], *np.array(seen)[:, 1]])


def test_an_instance_whose_paths_can_reach_the_ball_is_left_out():
    admissible = [solved(lambda given: NoisyRun(given).admissible, COIN, radius=radius) for radius in (1, 0.2)]
    assert admissible == [True, False]  # a run of the larger reward takes θ to 0.31


@pytest.mark.parametrize("sampling", ["markov", "iid"])
def test_the_critics_moments_match_every_path(sampling):
    chain, reward, law = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([1, -0.5]), np.array([0.75, 0.25])
    form, q = law[:, None] * (np.eye(2) - 0.6 * chain), np.linalg.solve(np.eye(2) - 0.6 * chain, reward)

    def total(w, states, steps):
        later = 0
        for s, t in np.ndindex(2, 2) if steps > 1 else ():
            moved = w + 0.4 * (reward[s] + 0.6 * w[t] - w[s]) * np.eye(2)[s]
            later += states[s] * chain[s, t] * total(moved, np.eye(2)[t] if sampling == "markov" else law, steps - 1)
        return (w - q) @ form @ (w - q) + later

    instance = {"transition": chain[:, None], "reward": reward[:, None], "gamma": 0.6, "w": [0.5, -1], "beta": 0.4}
    found = solved(lambda given: getattr(CriticRun(given), sampling).delta_q[2], instance)
    assert found == pytest.approx(total(np.array([0.5, -1]), np.eye(2)[0] if sampling == "markov" else law, 4) / 4)
