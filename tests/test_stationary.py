"""The stationary law against detailed balance, and its derivatives against a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import frozen_lake, garnet, make_mdp, mixing, stationary_law
from ac_gq_jax.mdp.sampling import resolvent
from ac_gq_jax.mdp.stationary import BLOCK
from ac_gq_jax.mdp.summary import summarise


def of_chain(chain):
    return make_mdp(chain[:, None], np.zeros(len(chain)))


def two_wells(states, away=0.01):
    """Return a row of states that steps towards its nearer end, and its law by detailed balance."""
    right = np.where(np.arange(states - 1) < states // 2, away, 0.5)
    chain = np.diag(right, 1) + np.diag(right[::-1], -1)
    law = np.cumprod([1, *(right / right[::-1])])
    return chain + np.diag(1 - chain.sum(-1)), law / law.sum()


def concrete(mdp):
    return stationary_law(mdp, mdp.behaviour)[:, 0]


def traced(mdp):
    return jax.jit(jax.vmap(stationary_law, (None, 0)))(mdp, np.stack([mdp.behaviour] * 2))[1, :, 0]


@pytest.mark.slow
@pytest.mark.parametrize("solve", [concrete, traced])
@pytest.mark.parametrize(
    ("states", "x64", "rtol"), [(20, False, 1e-5), (20, True, 1e-13), (2 * BLOCK + 2, True, 1e-12)]
)
def test_every_probability_of_two_wells_is_right(solve, states, x64, rtol):
    chain, law = two_wells(states)
    with jax.enable_x64(x64):
        for order in (np.arange(states), np.random.default_rng(0).permutation(states)):
            found = solve(of_chain(chain[np.ix_(order, order)]))
            assert found.dtype == (np.float64 if x64 else np.float32)
            np.testing.assert_allclose(found, law[order], rtol=rtol)


@pytest.mark.parametrize("states", [20, 2 * BLOCK + 2])
def test_transient_states_get_exactly_nothing_wherever_they_are(x64, states):
    rng = np.random.default_rng(1)
    for closed in ([0], [states - 1], [1, 2, 5], rng.permutation(states)[: states // 2]):
        chain = rng.random((states, states))
        chain[closed] *= np.isin(np.arange(states), closed)
        chain /= chain.sum(-1, keepdims=True)
        law = np.zeros(states)
        law[closed] = np.linalg.matrix_power(chain[np.ix_(closed, closed)], 200)[0]
        for solve in (concrete, traced):
            np.testing.assert_allclose(solve(of_chain(chain)), law, rtol=1e-11, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "dtype", "fragile"),
    [(2, "float32", False), (8, "float32", True), (8, "float64", False), (20, "float64", True)],
)
def test_a_changing_policys_draws_have_the_right_law(states, dtype, fragile):
    chain, law = two_wells(states)
    start = np.eye(states, dtype=dtype)[0]
    assert resolvent.is_fragile(chain[:, None], start, dtype) == fragile
    with jax.enable_x64(dtype == "float64"):
        chain = jnp.asarray(chain, dtype)
        rows = resolvent.stationary_rows(chain) if fragile else resolvent.stationary_inverse(chain, start)
        np.testing.assert_allclose(rows[-1], law, atol=1e-4)


def test_the_papers_problems_keep_the_fast_draws():
    for mdp in (garnet(10, 5, 10), garnet(30, 2, 2), frozen_lake()):
        assert not resolvent.is_fragile(mdp.transition, mdp.start, "float32")


def test_several_laws_are_refused():
    with pytest.raises(InputError, match="no unique stationary law.*3 closed classes"):
        concrete(of_chain(np.eye(3)))


def test_a_diverged_policy_has_no_law():
    mdp = garnet(3, 2, 3)
    assert np.isnan(jax.jit(stationary_law)(mdp, mdp.behaviour * np.array([[1], [np.nan], [1]]))).all()


def test_two_derivatives_match_the_closed_form(x64):
    mdp = make_mdp([[[1, 0], [0, 1]], [[0.3, 0.7], [0.3, 0.7]]], np.zeros(2))

    def first_state(leave):  # 0.3 / (0.3 + leave)
        return stationary_law(mdp, jnp.array([[1 - leave, leave], [0.5, 0.5]]))[0].sum()

    slope, bend = jax.jit(jax.value_and_grad(jax.grad(first_state)))(0.2)
    assert (slope, bend) == pytest.approx((-0.3 / 0.5**2, 0.6 / 0.5**3), rel=1e-12)


def test_the_summary_uses_the_same_law():
    chain, law = two_wells(20)
    details = {row["id"]: row["detail"] for row in summarise(of_chain(chain), 0.5)["assumptions"]}
    assert f"least stationary probability {law.min():.3g}," in details["ac.assumption-2.9"]


def test_mixing_works_on_concrete_arrays_while_tracing():
    mdp = of_chain(np.array([[0.95, 0.05], [0.05, 0.95]]))
    assert jax.jit(lambda x: x * mixing(mdp, mdp.behaviour).time)(1.0) == 7
