"""A stored result or checkpoint serves only the very work that made it, and no other work replaces it."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr

from ac_gq_jax import InputError, Rule, predict, run
from ac_gq_jax.core import inspection
from ac_gq_jax.runs import identities
from ac_gq_jax.runs.definitions import definition_digest
from ac_gq_jax.store import results
from ac_gq_jax.sweep import dataset

SMALL = {"horizons": [10, 40], "seeds": 2}
RANDOM = np.random.default_rng(0)
ARRAYS = {"transition": RANDOM.dirichlet(np.ones(3), (3, 2)), "reward": RANDOM.random((3, 2))}
POLICY = np.tile([0.9, 0.1], (3, 1))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rule(gain=1.0, kappa=1.0, data=1.0, **fields):
    def update(task, params, sample):
        return {"x": gain * task.settings["kappa"] * task.solved * sample.reward - params["x"]}

    return Rule(
        prepare=lambda task: data,
        start=lambda task, key: {"x": 0.0},
        update=update,
        errors=lambda task, params: {"e": params["x"] ** 2},
        **{"settings": {"kappa": kappa}, "rate": -0.5} | fields,
    )


EDITS = {
    "code": {"gain": 2.0},
    "default": {"kappa": 2.0},
    "data": {"data": 2.0},
    "rate": {"rate": -1.0},
    "log power": {"log_power": 1},
    "default by cell": {"defaults": {"alpha": lambda cell: 1 / cell["horizon"]}},
    "fallback": {"fallbacks": {"gamma": 0.5}},
}


def upgrade(monkeypatch, *, traces=False):
    """Stand in for a later release, which may also trace the same rule differently."""
    monkeypatch.setattr(identities, "code_digest", lambda: "later")
    if traces:
        monkeypatch.setattr(inspection, "digest", lambda *parts, digest=inspection.digest: digest("later", *parts))


@contextmanager
def refused(cause="holds a finished result"):
    before = Path("r.nc").read_bytes()
    with pytest.raises(InputError, match=f"{cause}.*force=True"):
        yield
    assert Path("r.nc").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("command", [run, predict])
def test_an_edited_rule_replaces_nothing_before_or_after_an_upgrade(command, monkeypatch):
    command(rule(), out="r.nc", **SMALL)
    for traces in (None, False, True):
        if traces is not None:
            upgrade(monkeypatch, traces=traces)
        for edit in EDITS.values():
            with refused():
                command(rule(**edit), out="r.nc", **SMALL)


@pytest.mark.parametrize("traces", [False, True])
def test_the_same_rule_is_run_again_after_an_upgrade(traces, monkeypatch):
    run(rule(), out="r.nc", **SMALL)
    upgrade(monkeypatch, traces=traces)
    run(rule(), out="r.nc", **SMALL)
    assert results.load(Path("r.nc")).attrs["code_digest"] == "later"


def test_a_file_that_prepare_reads_is_part_of_the_rule(monkeypatch):
    def reading():
        return replace(rule(), prepare=lambda task: float(Path("gain.txt").read_text()))

    Path("gain.txt").write_text("1")
    run(reading(), out="r.nc", **SMALL)
    upgrade(monkeypatch, traces=True)
    Path("gain.txt").write_text("2")
    with refused():
        run(reading(), out="r.nc", **SMALL)


def test_a_rule_of_ones_own_is_extended():
    by_cell = EDITS["default by cell"]
    run(rule(**by_cell), out="r.nc", **SMALL)
    more = {"horizons": [5, 10, 40], "seeds": 3}
    xr.testing.assert_allclose(run(rule(**by_cell), out="r.nc", **more), run(rule(**by_cell), **more))
    with refused("the rule has changed"):
        run(rule(defaults={"alpha": lambda cell: 2 / cell["horizon"]}), out="r.nc", **more)


def test_a_result_that_was_cut_or_joined_counts_for_the_runs_that_it_holds():
    whole = run(rule(), **SMALL)
    results.save(whole.isel(seed=[0], horizon=[1]), Path("r.nc"))
    xr.testing.assert_allclose(run(rule(), out="r.nc", **SMALL), whole)
    for other in (whole.isel(seed=[1]), xr.concat([whole, run(rule(), seed=1, **SMALL)], "seed", data_vars="minimal")):
        results.save(other, Path("r.nc"))
        with refused("`seeds`"):
            run(rule(), out="r.nc", **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "reads",
    [
        (lambda t, p, s: s.state, lambda t, p, s: s.action),
        (lambda t, p, s: t.settings["a"], lambda t, p, s: t.settings["b"]),
        (lambda t, p, s: t.mdp.behaviour.sum(), lambda t, p, s: t.law.sum()),
    ],
    ids=["sample", "settings", "task"],
)
def test_rules_that_read_different_inputs_are_different(reads):
    def reading(read):
        return replace(rule(), update=lambda t, p, s: {"x": read(t, p, s) - p["x"]}, settings={"a": 1.0, "b": 2.0})

    first = run(reading(reads[0]), out="r.nc", **SMALL)
    assert not np.allclose(run(reading(reads[1]), **SMALL)["e"], first["e"])
    with refused("the rule has changed"):
        run(reading(reads[1]), out="r.nc", **SMALL)


@pytest.mark.slow
def test_mdps_that_bring_their_own_discounts_run_again_with_them():
    np.savez("a.npz", **ARRAYS, gamma=0.5)
    np.savez("b.npz", **ARRAYS, gamma=0.7)
    first = run("td", mdp=["a.npz", "b.npz"], features="gaussian:2", out="r.nc", **SMALL)
    again = run("td", config="r.nc", out="r.nc", seeds=3)
    xr.testing.assert_allclose(run("td", config="r.nc"), again)
    xr.testing.assert_allclose(again.isel(seed=slice(2)), first)


@pytest.mark.slow
def test_a_rule_beside_is_part_of_the_result():
    run("td", beside=rule(), out="r.nc", **SMALL)
    with refused("the rule has changed"):
        run("td", beside=rule(kappa=2.0), out="r.nc", **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ({}, {"target": POLICY}, "target"),
        ({"target": POLICY}, {}, "target"),
        ({}, {"behaviour": POLICY}, "behaviour"),
        ({}, {"state_names": ["a", "b", "c"]}, "state_name"),
        ({"gamma": 0.5}, {"gamma": 0.9}, "gamma"),
    ],
)
@pytest.mark.parametrize("command", [run, predict])
def test_every_array_of_every_mdp_counts(before, after, name, command):
    np.savez("a.npz", **ARRAYS, gamma=0.7)
    np.savez("b.npz", **ARRAYS, **before)
    options = {"mdp": ["a.npz", "b.npz"], "features": "gaussian:2", "horizons": 10, "out": "r.nc"}
    command("td", seeds=2, **options)
    np.savez("b.npz", **ARRAYS, **after)
    with refused(f"another {name}"):
        command("td", seeds=3, **options)


def interrupted(algorithm, monkeypatch):
    """Leave the checkpoint of the first horizon."""

    def first_only(*arguments, run_jobs=dataset.run_jobs):
        yield next(run_jobs(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dataset, "run_jobs", first_only)
        run(algorithm, out="r.nc", **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nothing", "default", "default by cell", "fallback"])
def test_a_checkpoint_serves_only_the_same_rule(name, monkeypatch, caplog):
    edit = EDITS.get(name, {})
    interrupted(rule(), monkeypatch)
    xr.testing.assert_allclose(run(rule(**edit), out="r.nc", **SMALL), run(rule(**edit), **SMALL))
    assert ("Going on from" in caplog.text) == (not edit)


@pytest.mark.slow
def test_nothing_is_reused_of_a_rule_that_calls_back(monkeypatch):
    def calling(scale):
        def errors(task, params):
            return {"e": jax.pure_callback(lambda x: scale * np.abs(x), params["x"], params["x"])}

        return replace(rule(), errors=errors)

    interrupted(calling(1), monkeypatch)
    xr.testing.assert_allclose(run(calling(9), out="r.nc", **SMALL), run(calling(9), **SMALL))
    with refused("callback"):
        run(calling(1), out="r.nc", **SMALL)


class Gain:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda x: k * x,
        lambda k: lambda x, by=k: by * x,
        lambda k: eval(f"lambda x: {k} * x"),
        lambda k: eval("lambda x: [GAIN * one for one in x]", {"GAIN": np.arange(2000) == 1000 + k}),
        lambda k: jax.jit(lambda x: k * x),
        lambda k: optax.sgd(k),
        lambda k: {"gain": Gain(jnp.array(k))},
        lambda k: type("Child", (type("Parent", (), {"__mul__": lambda self, x: k * x}),), {})(),
    ],
)
def test_a_definition_follows_every_value_that_the_code_reads(make):
    assert definition_digest(make(1)) == definition_digest(make(1)) != definition_digest(make(2))


def test_what_cannot_be_described_has_no_definition():
    def importing():
        import support

        return support.ROOT

    assert definition_digest(number for number in range(3)) == definition_digest(importing) == ""
