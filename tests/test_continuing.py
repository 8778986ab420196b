import json

import numpy as np
import pytest

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import frozen_lake, garnet, load_mdp, make_mdp, optimal_values, q_values
from ac_gq_jax.mdp.continuing import apply_settings, as_chain, check_chain, reached_part
from ac_gq_jax.mdp.summary import format_summary, summarise


def walk(successors, reward=1.0, **options):
    """Return the MDP in which action a surely takes state s to successors[s][a]."""
    transition = np.eye(len(successors))[np.array(successors)]
    return make_mdp(transition, np.full(transition.shape[:2], reward), **options)


def prepared(mdp, off_policy=False, **settings):
    mdp, notes = apply_settings(mdp, **settings)
    return mdp, notes + check_chain(mdp, off_policy=off_policy)


def failing(summary):
    return [row["id"] for row in summary["assumptions"] if not row["holds"]]


@pytest.mark.parametrize("mdp", [garnet(10, 5, 10), garnet(5, 3, 3), garnet(1, 1, 1), frozen_lake()])
@pytest.mark.parametrize("off_policy", [False, True])
def test_tidy_mdps_pass_untouched(mdp, off_policy):
    assert prepared(mdp, off_policy=off_policy) == (mdp, [])


def test_gymnasiums_lake_becomes_the_built_in_one():
    mdp, notes = prepared(load_mdp("gym:FrozenLake-v1"), episodic=False)
    lake = frozen_lake()
    np.testing.assert_allclose(mdp.transition, lake.transition)
    np.testing.assert_allclose(mdp.transition * mdp.reward, lake.transition * lake.reward)
    assert "5, 7, 11, 12, 15" in notes[0] and not mdp.terminal.any()
    assert prepared(mdp) == (mdp, [])


def test_an_episodic_chain_goes_on_but_keeps_its_ends_and_its_values(x64):
    walk, notes = prepared(load_mdp("random-walk"))
    mdp = as_chain(walk)
    assert np.flatnonzero(mdp.terminal).tolist() == [0, 6] and not notes
    assert (mdp.transition[[0, 6], 0, 3] == 1).all() and not mdp.reward[[0, 6]].any()
    for values in (optimal_values(mdp, 1), q_values(mdp, mdp.behaviour, 1.0)[:, 0]):
        np.testing.assert_allclose(values, np.arange(7) % 6 / 6)


def test_the_reached_part_drops_states_with_all_that_they_own():
    features, behaviour = np.arange(6.0).reshape(3, 2, 1), np.array([[1, 0], [0.2, 0.8], [0.4, 0.6]])
    written = walk(
        [[0, 0], [1, 2], [1, 2]], start=[0, 0, 1], features=features, behaviour=behaviour, target=behaviour[:, ::-1]
    )
    assert prepared(written, off_policy=True) == (written, [])
    mdp = reached_part(written)
    assert mdp.state_names == ("1", "2") and mdp.start.tolist() == [0, 1]
    np.testing.assert_array_equal(mdp.features, features[1:])
    np.testing.assert_array_equal(mdp.behaviour, behaviour[1:])
    np.testing.assert_array_equal(mdp.target, behaviour[1:, ::-1])
    np.testing.assert_array_equal(mdp.transition, written.transition[1:, :, 1:])


@pytest.mark.parametrize(
    ("successors", "message"),
    [
        ([[0, 1], [1, 1]], r"1 absorbing state \(1\)"),
        ([[1, 3], [2, 2], [1, 1], [4, 4], [3, 3]], r"no unique stationary law.*\{1, 2\} and \{3, 4\}"),
    ],
)
def test_traps_are_refused_until_restarted(successors, message):
    with pytest.raises(InputError, match=message + ".*restart=P"):
        prepared(walk(successors))
    restarted, (note,) = prepared(walk(successors), restart=0.1)
    assert (restarted.transition[..., 0] == 0.1 + 0.9 * (np.array(successors) == 0)).all() and "jumps" in note


def test_restart_keeps_mean_rewards_and_missing_actions():
    transition = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]])
    reward = np.arange(8.0).reshape(2, 2, 2)
    mdp, _ = prepared(make_mdp(transition, reward), restart=0.2)
    np.testing.assert_allclose(mdp.transition, [[[0.6, 0.4], [0.2, 0.8]], [[0.2, 0.8], [0, 0]]])
    np.testing.assert_allclose(np.sum(mdp.transition * mdp.reward, -1), np.sum(transition * reward, -1))


@pytest.mark.parametrize("restart", [-0.1, 1, np.nan])
def test_restart_must_be_a_probability(restart):
    with pytest.raises(InputError, match="`restart` must"):
        prepared(frozen_lake(), restart=restart)


def test_an_absorbing_start_is_refused_even_with_restart():
    with pytest.raises(InputError, match="absorbing.*start=ID"):
        prepared(walk([[0], [0]]), restart=0.1)


def test_only_off_policy_runs_answer_to_the_behaviour():
    mdp = walk([[0, 1], [0, 1]], behaviour=[[0.5, 0.5], [0, 1]])
    assert prepared(mdp)[1] == []
    with pytest.raises(InputError, match="absorbing state under the behaviour policy"):
        prepared(mdp, off_policy=True)
    assert summarise(mdp, 0.5)["refusal"].startswith("For Greedy-GQ")


@pytest.mark.parametrize(
    ("mdp", "warning"),
    [
        (walk([[0, 1], [0, 1], [0, 1]], reward=[[0], [0], [1]]), "No reward can be reached"),
        (walk([[0]], reward=-5000), "--rescale-rewards"),
        (walk([[1], [2], [0]]), "period 3"),
        (walk([[1, 1], [1, 2], [1, 2]]), "1 transient state (0)"),
    ],
)
def test_lesser_faults_get_one_note(mdp, warning):
    same, (note,) = prepared(mdp)
    assert same is mdp and warning in note


def test_rescaling_counts_only_rewards_that_can_be_paid():
    mdp = make_mdp([[[0, 1]], [[0.5, 0.5]]], [[[1e9, -4000]], [[1000, 0]]])
    scaled, (note,) = prepared(mdp, rescale_rewards=True)
    assert scaled.reward[mdp.transition > 0].tolist() == [-1, 0.25, 0] and "4000" in note
    assert prepared(scaled, rescale_rewards=True) == (scaled, [])


def test_summary_gives_episodic_values_as_plain_json():
    mdp = walk([[0, 1], [2, 2], [2, 2]], reward=[[-1], [-1], [0]], terminal=[0, 0, 1], state_names=[*"abc"])
    summary = summarise(mdp, 0.5)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["optimal_value"] == [-1.5, -1, 0] and summary["start_value"] == -1.5
    assert failing(summary) == [] and summary["refusal"] is None
    text = format_summary(summary)
    assert "Terminal: c" in text and "-1.5" in text and "default ones" in text


def test_summary_names_the_assumptions_that_fail():
    swap = walk([[1], [0]], features=[[[2, 2]], [[1, 1]]])
    assert set(failing(summarise(swap, 0.5))) == {
        *("gq.assumption-1", "gq.assumption-2", "gq.assumption-4"),
        *("ac.assumption-2.2", "ac.assumption-2.8"),
    }
    trap = walk([[0, 1], [1, 1]], features=np.ones((2, 2, 1)))
    assert failing(summarise(trap, 0.5)) == ["ac.assumption-2.9"]
    assert "restart=P" in format_summary(summarise(trap, 0.5))
    assert failing(summarise(trap, 0.5, restart=0.1)) == []


def test_summary_shows_small_values_beside_huge_ones():
    mdp = make_mdp(np.eye(2)[:, None], [1, -1e20])
    assert summarise(mdp, 0.5)["optimal_value"] == [2, -2e20]


def test_summary_explains_why_gamma_cannot_be_one():
    with pytest.raises(InputError, match="need not be finite.*gamma=0.99"):
        summarise(frozen_lake(), 1.0)
