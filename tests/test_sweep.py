"""The driver: independence of batches and cuts, recording, compilation, checkpoints and other platforms."""

import errno
import re
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import ROOT, first_job, untidy

from ac_gq_jax import InputError, Rule, fit_rates, plot, run
from ac_gq_jax.algorithms.neural import diagnostics
from ac_gq_jax.algorithms.neural.padding import padded_sizes
from ac_gq_jax.jax_tools.jaxprs import trace
from ac_gq_jax.runs.commands import plan_of
from ac_gq_jax.store import checkpoints, results
from ac_gq_jax.store.cases import join_cases, split_cases
from ac_gq_jax.sweep import devices, driver, programs
from ac_gq_jax.sweep.jobs import make_jobs, merged
from ac_gq_jax.sweep.lanes import MIN_RUNS
from ac_gq_jax.sweep.placement import placed
from ac_gq_jax.sweep.record_schedule import strata


def _tabular(task, params, x):
    q = params["q"]
    delta = x.reward + task.gamma * jnp.sort(q[x.next_state])[-1] - q[x.state, x.action]  # sort has no rule of its own
    return {"q": jnp.zeros_like(q).at[x.state, x.action].set(delta), "sums": params["sums"].at[x.state].add(q[x.state])}


TABLE = Rule(
    start=lambda task, key: {"q": jax.random.normal(key, (4, 3)), "sums": jnp.zeros((4, 3))},
    update=_tabular,
    residuals=lambda task, params: {"size": params["q"]},
    memory="sums",
)
MASKED = Rule(
    prepare=lambda task: np.where(np.eye(4, 3), -np.inf, np.arange(12.0).reshape(4, 3)),
    start=lambda task, key: {"x": jnp.zeros(3)},
    update=lambda task, params, x: {"x": jax.nn.softmax(task.solved[x.next_state]) - params["x"]},
    residuals=lambda task, params: {"size": params["x"]},
)


def assert_same(one, other):
    xr.testing.assert_allclose(one.drop_vars("seed"), other.drop_vars("seed"), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("horizon", "records"), [(1, 256), (7, 256), (257, 256), (1000, 1), (10**12, 256)])
def test_strata_cover_the_run(horizon, records):
    steps, weights = strata(horizon, records)
    assert len(steps) == min(horizon, records) and (np.diff(steps) > 0).all() and 0 <= steps[0] <= steps[-1] < horizon
    assert weights.min() > 0 and weights @ steps == pytest.approx((horizon - 1) / 2, abs=0.5, rel=1e-9)


def test_strata_match_every_step():
    some, every = (run("gq", horizons=5000, seeds=8, records=records) for records in (256, 5000))
    np.testing.assert_allclose(some["grad_norm_sq"], every["grad_norm_sq"], rtol=0.01)
    np.testing.assert_array_equal(some["final_theta"], every["final_theta"])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gq", "ac"])
def test_a_seed_does_not_depend_on_the_others(family):
    few, many = (run(family, horizons=[300, 700], seeds=seeds, dtype="float64") for seeds in (3, 29))
    assert_same(few, many.isel(seed=slice(3)))
    assert len(np.unique(many["final_value"][..., 0, :])) == 29


@pytest.mark.slow
def test_a_width_does_not_depend_on_the_others():
    options = {"horizons": 500, "seeds": 2, "dtype": "float64"}
    assert_same(run("ac", widths=64, **options), run("ac", widths=[5, 64, 128, "inf"], **options).sel(width=[64]))


def test_listed_settings_become_dimensions():
    swept = run("gq", horizons=300, seeds=8, sigma=[1, 3], alpha="0.5,1,2")
    assert swept["grad_norm_sq"].dims == ("alpha", "sigma", "horizon", "seed") and len(fit_rates(swept)) == 12
    alone = run("gq", horizons=300, seeds=8, sigma=3, alpha=0.5)
    np.testing.assert_allclose(swept["grad_norm_sq"].sel(sigma=3, alpha=0.5), alone["grad_norm_sq"])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gq", "ac"])
def test_both_precisions_agree(family):
    single, double = (run(family, horizons=300, seeds=8, dtype=dtype) for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single["final_theta"], double["final_theta"], atol=1e-3)
    assert (single["final_theta"] != double["final_theta"]).any() and not jax.config.jax_enable_x64


@pytest.mark.slow
def test_runs_side_by_side_equal_runs_alone(monkeypatch):
    """An accelerator vmaps actor-critic, where a CPU does not."""
    options = {"horizons": 300, "seeds": 2, "widths": [9, 128], "radius": [1, 30], "dtype": "float64"}
    alone = run("ac", **options)
    monkeypatch.setattr(driver, "batch_size", lambda job, mesh: 4 * mesh.size)
    assert_same(alone, run("ac", **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("gq", {"sigma": [0, 3], "radius": [0.8, "inf"]}),
        ("gq", {"sampling": "iid", "variant": "vr", "batch": 5}),
        (f"{ROOT}/examples/td_lambda.py:TD", {"alpha_decay": 0.6, "alpha": 0.3}),
        (f"{ROOT}/examples/q_learning.py:Q", {}),
        (TABLE, {}),
        (MASKED, {}),
    ],
    ids=lambda value: "own" if isinstance(value, Rule) else str(value)[-24:],
)
def test_runs_on_the_last_axis_equal_runs_alone(monkeypatch, rule, options):
    found = []
    for lanes in (1, MIN_RUNS):
        monkeypatch.setattr(driver, "batch_size", lambda job, mesh, lanes=lanes: lanes * mesh.size)
        found.append(run(rule, mdp=untidy(0), horizons=600, seeds=5, **options))
    assert_same(*found)
    assert (found[1]["projected_share"] > 0).any() == ("radius" in options)


@pytest.mark.slow
def test_mean_runs_that_solve_side_by_side_equal_runs_alone(x64):
    options = {"sampling": "mean", "widths": 8, "depth": 1, "horizons": 20, "dtype": "float64"}
    mesh = devices.all_devices()
    assert driver.batch_size(first_job("ac", seeds=16 * mesh.size, **options)[1], mesh) == 16 * mesh.size
    assert_same(run("ac", seeds=2, **options), run("ac", seeds=16 * mesh.size, **options).isel(seed=slice(2)))


def test_a_trace_holds_each_operation_once_but_every_effect():
    def twice(x):
        jax.debug.print("{}", x), jax.debug.print("{}", x)
        return jnp.exp(2 * x), jnp.exp(2 * x), jnp.exp(3 * x)

    traced = trace(twice, np.float32(1))
    assert [one.primitive.name for one in traced.operations].count("exp") == 2
    assert sum(not one.outputs for one in traced.operations) == 2
    assert traced.results[0] == traced.results[1] != traced.results[2]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gq", "ac"])
def test_new_numbers_compile_nothing(family, caplog):
    run(family, horizons=300, seeds=8, radius=30)
    with jax.log_compiles():
        run(family, horizons=[77, 900], seeds=8, seed=5, alpha=0.3, beta_power=0.6, radius=25)
        assert "Compiling" not in caplog.text
        run(family, horizons=300, seeds=8, radius=30, mdp="garnet:7,2,2", **({"depth": 1} if family == "ac" else {}))
    assert "Compiling" in caplog.text, "a new shape does compile, and that is seen"


@pytest.mark.slow
def test_a_mid_sized_mdp_is_measured_and_predicted():
    """Large batches of solves can deadlock jaxlib, so this runs apart, under a limit."""
    code = """import ac_gq_jax as a
for options in ({"mdp": "garnet:150,2,3"}, {"mdp": "garnet:16,2,2", "predict": True}):
    result = a.run("ac", widths=8, depth=1, horizons=3, alpha=0.01, beta=0.01, records=64, seeds=16, **options)
    assert (result["delta_q"] > 0).all()
assert result["predicted_delta_q"].item() > 0"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=900)


def test_widths_share_a_program_only_when_that_is_cheaper():
    assert padded_sizes([8, 16, 32], lambda m: m) == {8: 32, 16: 32, 32: 32}
    assert padded_sizes([8, 16, 1024], lambda m: 1e5 * m**2) == {8: 16, 16: 16, 1024: 1024}


@pytest.mark.slow
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("family", ["gq", "ac"])
def test_an_interrupted_run_goes_on_to_the_same_bits(family, failure, tmp_path, monkeypatch):
    options, out, saves = {"horizons": [300, 5000], "seeds": 4}, tmp_path / "run.nc", []
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    monkeypatch.setattr(driver, "CALL_SECONDS", 1e-3)
    save = checkpoints.Checkpoints.save

    def save_or_fail(self, key, arrays, now):
        if key.startswith("1-") and arrays["tick"] > 2000 and not saves:
            saves.append(None)
            raise failure
        saves and saves.append((key[0], int(arrays["tick"])))
        save(self, key, arrays, now=now)

    monkeypatch.setattr(checkpoints.Checkpoints, "save", save_or_fail)
    with pytest.raises(type(failure)):
        run(family, out=out, **options)
    assert not out.exists()
    resumed = run(family, out=out, **options)
    assert saves[1][0] == "1" and saves[1][1] > 500, "it started again from the beginning"
    monkeypatch.undo()
    xr.testing.assert_identical(resumed, run(family, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


@pytest.mark.slow
def test_a_finished_result_is_kept_and_can_be_run_again(tmp_path):
    out, options = (
        tmp_path / "run.nc",
        {"horizons": 300, "seeds": 8, "mdp": {"transition": np.full((3, 2, 3), 1 / 3), "reward": np.eye(3, 2)}},
    )
    first = run("gq", out=out, restart=0.2, **options)
    with pytest.raises(InputError, match="force=True"):
        run("gq", out=out, **options)
    xr.testing.assert_identical(xr.load_dataset(out), first)
    xr.testing.assert_equal(run("gq", config=out), first)
    assert not run("gq", out=out, force=True, **options).equals(first)


@pytest.mark.slow
def test_cases_survive_a_file(tmp_path):
    cases = {"σ <b>": run("gq", horizons=[30, 300], seeds=8, sigma=[2, 1]), "other": run("ac", horizons=50, seeds=2)}
    cases["words"] = xr.Dataset({"text": ("row", ["ε", ""])}, attrs={"count": 2})
    results.save(join_cases(cases), tmp_path / "cases.nc")
    for label, case in split_cases(results.load(tmp_path / "cases.nc")).items():
        xr.testing.assert_identical(case, cases[label])


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, results.FORMAT_VERSION + 1))
def test_results_of_every_format_version_open(version, tmp_path):
    folder = shutil.copytree(ROOT / f"tests/stored/version-{version}", tmp_path / "stored")
    summary = plot(folder)
    assert not summary["failed"] and [rate["label"] for rate in summary["rates"]] == ["σ=1", "σ=2"]
    for family in ("gq", "ac"):
        path = folder / f"{family}.nc"
        stored, again = results.load(path), run(family, config=path)
        assert all(np.isfinite(rate.slope) for rate in fit_rates(stored)) and path.with_suffix(".svg").exists()
        assert set(xr.load_dataset(path)) <= set(stored) <= set(again)
        for name, values in stored.items():  # by value, to the precision of the run
            np.testing.assert_allclose(
                again[name].astype(float),
                values.astype(float),
                0.02 if "predicted" in name else 1e-3,
                1e-5,
                err_msg=name,
            )


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "dtype"), [("cuda", "float32"), ("cuda", "float64"), ("tpu", "float32")])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *(("gq", {"variant": variant}) for variant in ("vanilla", "minibatch", "nested", "vr")),
        ("ac", {"widths": 128, "sampling": "iid", "kernel_gap": True}),
        ("ac", {"widths": "inf", "actor": "network"}),
        ("ac", {"critic": f"{ROOT}/examples/critics.py:layer_norm"}),
        ("ac", {"fast_optimizer": "adam", "sampling": "mean"}),
        (f"{ROOT}/examples/td0.py:TD0", {}),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_sweeps_lower_for_accelerators(family, options, platform, dtype, x64):
    cells = plan_of(family, None, None, options | {"dtype": dtype, "mdp_seed": [0, 1], "horizons": [9, 99]}).cells
    job, mesh = merged(placed(make_jobs(cells, [0] * len(cells)), platform)), devices.all_devices()
    runs = np.zeros(MIN_RUNS * mesh.size, int)
    arguments = (job.tables, *jax.tree.map(lambda leaf: leaf[runs], (job.lanes, job.names)))
    start, advance = programs.programs(mesh)
    later = (start.eval_shape(*arguments), np.int64(0), np.zeros(programs.STOPS, np.int64), np.int64(1))
    with jax.default_matmul_precision("highest"):
        for program, given in ((start, arguments), (advance, arguments + later)):
            text = program.trace(*given).lower(lowering_platforms=(platform,)).as_text()
            assert "lapack" not in text and "callback" not in text
    assert bool(re.search(r"(multiply|dot_general).*f64", text)) == (dtype == "float64"), "a TPU has no float64"


@pytest.mark.slow
def test_epsilon_is_solved_on_the_host_in_full_precision(monkeypatch):
    seen = []

    def watched(task, shape, radius, key, targets, epsilon=diagnostics._epsilon):
        seen.append((targets.dtype, jax.config.jax_default_device, jax.config.jax_default_matmul_precision))
        return epsilon(task, shape, radius, key, targets)

    monkeypatch.setattr(diagnostics, "_epsilon", watched)
    with jax.default_device(jax.devices()[-1]), jax.default_matmul_precision("bfloat16"):
        run("ac", critic="linear", epsilon=True, horizons=5, seeds=1, dtype="float32")
    assert seen == [(np.float64, devices.host(), "highest")]
