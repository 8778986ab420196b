"""A fault that is planted in a fast path reaches no result."""

import jax
import numpy as np
import pytest
from jax import lax

from ac_gq_jax import Rule, run
from ac_gq_jax.algorithms.neural.fast_critics import KernelCritic
from ac_gq_jax.algorithms.neural.fast_path import ActorCritic
from ac_gq_jax.sweep import core_engine, driver, lanes, programs, self_check

TD = {"horizons": 300, "seeds": 48, "mdp": "garnet:3,2,2"}
AC = {"critic": "linear", "horizons": 100, "seeds": 2, "beta": 1, "mdp": "garnet:3,2,2"}


@pytest.fixture
def plant(monkeypatch):
    """Change a fast path, and forget the programs that were traced without the change, or with it."""

    def change(owner, name, faulty):
        monkeypatch.setattr(owner, name, faulty(getattr(owner, name)))
        programs.programs.cache_clear()

    monkeypatch.setattr(driver, "batch_size", lambda job, mesh: min(len(job.names), lanes.MIN_RUNS * mesh.size))
    yield change
    programs.programs.cache_clear()


def slightly_off(apply):
    def faulty(operation, inputs):
        outputs = apply(operation, inputs)
        inexact = operation.primitive is lax.sub_p and outputs[0].array.dtype.kind == "f"
        return [one._replace(array=one.array * (1 + 1e-7)) for one in outputs] if inexact else outputs

    return faulty


def last_run_only(run_steps):
    def faulty(*arguments):
        states = run_steps(*arguments)
        return states._replace(params=jax.tree.map(lambda leaf: leaf.at[-1].multiply(0.5), states.params))

    return faulty


def broken(function):
    def faulty(*arguments):
        raise RuntimeError("it does not compile")

    return faulty


def longer_push(learn):
    return lambda self, state, pair, cache, push, *rest: learn(self, state, pair, cache, 1.01 * push, *rest)


def still_actor(move_table):
    return lambda self, state, pair, push: state


@pytest.mark.parametrize(
    ("rule", "settings", "fault", "words"),
    [
        ("td", TD, (lanes, "_apply", slightly_off), "differs"),
        pytest.param("td", TD, (core_engine, "run_steps", last_run_only), "differs", marks=pytest.mark.slow),
        ("td", TD, (core_engine, "run_steps", broken), "does not compile"),
        pytest.param("ac", AC, (KernelCritic, "learn", longer_push), "differs", marks=pytest.mark.slow),
        pytest.param("ac", AC, (ActorCritic, "move_table", still_actor), "differs", marks=pytest.mark.slow),
    ],
    ids=["operation", "one run", "no program", "critic", "actor"],
)
def test_the_plain_core_runs_in_place_of_a_faulty_path(rule, settings, fault, words, plant, fallbacks):
    right = run(rule, **settings)
    assert not fallbacks
    plant(*fault)
    for count in (1, 2):  # the second time, the outcome is remembered
        found = run(rule, **settings)
        assert len(fallbacks) == count and words in fallbacks[-1]
        np.testing.assert_allclose(found["final_theta"], right["final_theta"], rtol=1e-10 if rule == "td" else 1e-3)
    fallbacks.clear()


@pytest.mark.slow
def test_a_run_that_moves_late_is_checked_for_longer(plant, fallbacks):
    late = Rule(
        start=lambda task, key: {"x": 0.0},
        update=lambda task, params, sample: {"x": (task.step > 400) * (sample.reward - params["x"])},
        errors=lambda task, params: {"size": params["x"]},
    )
    plant(lanes, "_apply", slightly_off)
    run(late, **TD | {"horizons": 1000})
    assert "differs" in fallbacks.pop()


def test_an_outcome_is_remembered_on_disk_for_one_program_and_model(monkeypatch, tmp_path):
    checks = []
    monkeypatch.setattr(self_check, "_file", lambda name: tmp_path / name)
    monkeypatch.setattr(self_check, "_compare", lambda *given, f=self_check._compare: checks.append(1) or f(*given))

    def checked(**settings):
        monkeypatch.setattr(self_check, "_outcomes", {})  # as in a new process
        checks.clear()
        run("td", **TD | settings)
        return min(len(checks), 1)

    assert [checked(alpha=0), checked(alpha=0)] == [1, 1], "a run that does not move shows nothing"
    assert [checked(horizons=[300, 400]), checked(alpha=0.5, seed=3), checked(mdp_seed=1)] == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("td", {"alpha": 1e3, "seeds": 48}),
        ("gq", {"alpha": 50, "sigma": 30, "seeds": 48}),
        ("ac", {"widths": 16, "beta": 300, "alpha": 30}),
        ("ac", {"widths": 16, "radius": 1e-3}),
    ],
    ids=str,
)
def test_chaos_and_overflow_are_not_taken_for_faults(rule, settings, fallbacks, monkeypatch):
    monkeypatch.setattr(self_check, "_remembered", lambda name: None)
    for seed in range(5):
        run(rule, horizons=300, dtype="float32", seed=seed, **{"seeds": 2} | settings)
    assert not fallbacks
