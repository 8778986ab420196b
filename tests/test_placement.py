"""The choice of a device, and the batches of an accelerator. The CPU stands in for one."""

import types

import jax
import numpy as np
import pytest
import xarray as xr

from ac_gq_jax import InputError, Rule, run
from ac_gq_jax.runs.commands import plan_of
from ac_gq_jax.store import checkpoints
from ac_gq_jax.sweep import devices, driver, placement, programs
from ac_gq_jax.sweep.jobs import make_jobs

SWEEP = {"horizons": [40, 300, 700], "mdp_seed": [0, 1], "seeds": 3, "records": 50, "dtype": "float64"}


@pytest.fixture
def gpu(monkeypatch):
    on_cpu = devices.devices_for
    monkeypatch.setattr(devices, "accelerator", lambda: "gpu")
    monkeypatch.setattr(devices, "devices_for", lambda platform, most=None: on_cpu("cpu", 1))


@pytest.fixture
def batches(monkeypatch):
    """The count of runs in each batch that is started."""
    found, run_batch = [], driver._run_batch

    def counted(job, site, first, size, *rest):
        found.append(min(size, len(job.names) - first))
        return run_batch(job, site, first, size, *rest)

    monkeypatch.setattr(driver, "_run_batch", counted)
    return found


def jobs_of(rule, **settings):
    cells = plan_of(rule, None, None, settings).cells
    return make_jobs(cells, [0] * len(cells))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "settings"),
    [("gq", {"gamma": [0.5, 0.9]}), ("ac", {"radius": 0.5, "widths": 8}), ("td", {"optimizer": "adam", "trace": 0.5})],
)
def test_one_batch_of_all_horizons_and_mdps_gives_the_cpus_result(rule, settings, gpu, batches):
    together = run(rule, device="gpu", **SWEEP | settings)
    assert batches == [together["diverged"].size]
    xr.testing.assert_allclose(together, run(rule, device="cpu", **SWEEP | settings), rtol=1e-8)
    assert len(batches) > 6


@pytest.mark.slow
def test_batches_that_cut_across_jobs_go_on_from_a_checkpoint(gpu, monkeypatch, tmp_path):
    expected, save, ticks = run("gq", device="cpu", **SWEEP), checkpoints.Checkpoints.save, []
    monkeypatch.setattr(driver, "batch_size", lambda job, mesh: 13)
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    monkeypatch.setattr(driver, "CALL_SECONDS", 1e-6)

    def save_or_stop(self, key, arrays, now):
        ticks.append(int(arrays["tick"]))
        save(self, key, arrays, now=now)
        if ticks[-1] > 400 >= max(ticks[:-1]):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoints, "save", save_or_stop)
    with pytest.raises(KeyboardInterrupt):
        run("gq", device="gpu", out=tmp_path / "r.nc", **SWEEP)
    stopped = len(ticks)
    xr.testing.assert_allclose(run("gq", device="gpu", out=tmp_path / "r.nc", **SWEEP), expected, rtol=1e-8)
    assert ticks[stopped] > ticks[stopped - 1]


@pytest.mark.slow
def test_a_batch_that_reads_the_wrong_mdp_is_caught(gpu, monkeypatch, fallbacks):
    expected, pick = run("td", device="cpu", **SWEEP), programs._engine_of
    monkeypatch.setattr(programs, "_engine_of", lambda tables, name: pick(tables, 0 * name))
    programs.programs.cache_clear()
    xr.testing.assert_allclose(run("td", device="gpu", **SWEEP), expected, rtol=1e-8)
    programs.programs.cache_clear()
    assert "differs" in fallbacks.pop()


def test_the_device_follows_the_cost_unless_it_is_forced(gpu, x64):
    small, many, wide = jobs_of("gq"), jobs_of("gq", seeds=20_000), jobs_of("ac", widths=2048)
    assert [placement.choose_platform([jobs], "auto") for jobs in (small, many, wide)] == ["cpu", "gpu", "gpu"]
    assert placement.choose_platform([small], "gpu") == "gpu" and placement.choose_platform([many], "cpu") == "cpu"
    assert placement.choose_platform([jobs_of("gq", seeds=20_000, sampling="mean")], "auto") == "cpu"


def test_a_device_that_cannot_serve_is_refused(monkeypatch, x64):
    monkeypatch.setattr(devices, "accelerator", lambda: "tpu")
    assert placement.choose_platform([jobs_of("gq", seeds=20_000)], "auto") == "cpu"
    for asked, cause in (("tpu", "no float64"), ("gpu", "sees no gpu")):
        with pytest.raises(InputError, match=cause):
            run("gq", device=asked)


def test_short_runs_do_not_wait_for_long_ones_on_a_full_device(gpu, x64):
    def sizes(**settings):
        return [len(group) for group in placement.groups(placement.placed(jobs_of("ac", **settings), "gpu"))]

    assert sizes(widths=16) == [5] and sizes(widths=4096) == [1] * 5


def test_an_accelerators_batch_fits_the_hosts_memory(gpu, monkeypatch, x64):
    [job] = placement.bundles(placement.placed(jobs_of("gq", seeds=5000, horizons=1000), "gpu"))
    sizes = []
    for free in (10**12, 10**7):
        monkeypatch.setattr("psutil.virtual_memory", lambda free=free: types.SimpleNamespace(available=free))
        sizes.append(placement.batch_size(job, placement.mesh_for(job)))
    assert sizes[0] == 5000 and 1 < sizes[1] < 10**7 / (256 * 10 * 8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=10**4))
    with pytest.raises(InputError, match="One run"):
        placement.mesh_for(job)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1, [0.5, 1, 2, 3, 4]])
def test_seeds_that_share_a_path_equal_seeds_that_run_apart(alpha, monkeypatch):
    settings = {"sampling": "mean", "horizons": 300, "alpha": alpha, "seeds": 6, "radius": 2}
    shared = run("gq", **settings)
    monkeypatch.setattr("ac_gq_jax.sweep.jobs.shared_path", lambda *_: None)
    xr.testing.assert_allclose(shared, run("gq", **settings), rtol=1e-9)
    assert len(np.unique(shared["output_step"])) > 1


def test_a_path_is_shared_only_if_nothing_random_reaches_it(x64):
    def rule(reads):
        return Rule(
            start=lambda task, key: {"x": 1.0, "drawn": jax.random.normal(key), "later": 0.0},
            update=lambda task, params, sample: {"x": -params[reads], "drawn": 0.0, "later": params["drawn"]},
            errors=lambda task, params: {"error": params["x"] + params["later"]},
            memory=("drawn", "later"),
        )

    groups = [jobs_of(one, sampling="mean", seeds=6)[0].engine.group() for one in (rule("x"), rule("later"), "ac")]
    assert groups == [6, 1, 1]
    assert len(np.unique(run(rule("x"), sampling="mean", seeds=6, horizons=3)["error"])) == 6
