"""`reproduce` and `plot`: run experiments into a folder, and draw a folder's figures and report."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path
from threading import Event, Lock
from typing import Any

import jax
import xarray as xr

from ac_gq_jax.catalogue import PROFILES, Experiment, built_in, find
from ac_gq_jax.core.general_settings import GENERAL_SETTINGS
from ac_gq_jax.core.settings import parse_settings
from ac_gq_jax.errors import InputError, explain
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.report.pages import PAGES, write_pages
from ac_gq_jax.report.plots import save_figure, sweep_figure
from ac_gq_jax.report.style import style
from ac_gq_jax.runs.commands import default_dtype
from ac_gq_jax.runs.identities import experiment_identity, stored_identity
from ac_gq_jax.store import inputs, results
from ac_gq_jax.store.cases import join_cases, split_cases
from ac_gq_jax.store.checkpoints import checkpointing, interruptible
from ac_gq_jax.store.files import check_writable, code_digest, versions
from ac_gq_jax.store.identity import Standing, standing
from ac_gq_jax.store.locks import locked
from ac_gq_jax.store.ownership import is_ours, refuse_foreign
from ac_gq_jax.store.upgrades import upgrade
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.progress import Progress, shows_bars, shows_notes
from ac_gq_jax.user_code import sources
from ac_gq_jax.verdicts.judge import fit_rates, predicted_rates
from ac_gq_jax.verdicts.rates import Rate

log = logging.getLogger("ac_gq_jax")
_drawing = Lock()  # matplotlib's style is global


def reproduce(
    *names: str | Path,
    profile: str = "quick",
    out: str | Path | None = None,
    force: bool = False,
    dtype: str | None = None,
) -> dict:
    """Run the named experiments, or all, into `out` (results/PROFILE by default), and return what summary.json holds.

    A name is a built-in experiment's, or the path of an experiment's file. A finished experiment is skipped, unless
    `force`, or a file that it read has changed. One that fails is listed under `failed`, and the others go on.
    `dtype` serves every sweep that names none.
    """
    if profile not in PROFILES:
        raise InputError(f"--profile must be one of {', '.join(PROFILES)}, not {profile!r}.")
    parse_settings({"dtype": GENERAL_SETTINGS["dtype"]}, {"dtype": dtype})
    folder, formats = Path(out or default_folder(profile)), (".png", ".pdf")
    chosen = find(names) or list(built_in().values())
    check_writable(folder / "summary.json")
    with interruptible(), locked(folder / "summary.json"):
        # Every refusal comes before any work.
        jobs = [_Job(one, folder, profile, dtype, force) for one in chosen]
        figures = [job.path.with_suffix(suffix) for job in jobs for suffix in formats]
        refuse_foreign([*(folder / page for page in PAGES), *figures], force)
        failed: dict[str, str] = {}
        stop = Event()

        def produce(job: _Job) -> None:
            if job.finished:
                log.info("%s is already finished.", job.name)
            else:
                with checkpointing(job.path, stop=stop, force=force):
                    job.run()
            cases = split_cases(results.load(job.path))
            _draw(job.module, cases, job.module.judge(cases), list(map(job.path.with_suffix, formats)))

        # Compiling and drawing use one core and take about half the time, so several experiments go at once.
        pool = ThreadPoolExecutor(3)
        try:
            futures = {pool.submit(_attempt, job.name, failed, produce, job): job for job in jobs}
            with Progress(len(jobs), f"0/{len(jobs)} experiments", smoothing=0, every=0) as bar:
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    bar.set_description_str(
                        f"{done}/{len(jobs)} experiments, last {futures[future].name}", refresh=False
                    )
                    bar.update()
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
        return _render(folder, chosen, (), failed)


class _Job:
    """One experiment, loaded, and whether its stored result still stands."""

    def __init__(self, experiment: Experiment, folder: Path, profile: str, dtype: str | None, force: bool) -> None:
        self.name, self.path, self.dtype = experiment.name, folder / f"{experiment.name}.nc", dtype
        self.ours, self.read = experiment in built_in().values(), set[Path]()
        with inputs.noting(self.read):
            self.module = experiment.load()
        self.read |= set(sources(self.module))
        shared = sorted(next(iter(built_in().values())).path.parent.glob("_*.py"))
        self.stamp: dict[str, Any] = {
            "experiment": self.name,
            "profile": profile,
            "dtype": dtype or "",
            "built_in": int(self.ours),
            "settings_digest": digest(profile, experiment.path.read_bytes()),
            "code_digest": digest(code_digest(), *(path.read_bytes() for path in shared)),
        }
        earlier = results.finished(self.path, force=force)
        self.finished = earlier is not None and self._stands(earlier)

    def _stands(self, earlier: xr.Dataset) -> bool:
        read_now = inputs.contents(map(Path, json.loads(earlier.attrs.get("files_read", "{}"))))
        wanted = experiment_identity(self.stamp | {"files_read": json.dumps(read_now)})
        return standing(stored_identity(earlier), wanted, self.path) is Standing.WHOLE

    def run(self) -> None:
        default_dtype.set(self.dtype)
        shows_bars.set(False)
        shows_notes.set(not self.ours)
        # Sweeps place themselves on every device. The rest of our experiments is float64, which a TPU lacks.
        place = jax.default_device(devices.host() if self.ours else None)
        with inputs.noting(self.read), place, jax.threefry_partitionable(True):
            cases = self.module.run(self.stamp["profile"])
        configs = {label: json.loads(case.attrs["config"]) for label, case in cases.items() if "config" in case.attrs}
        facts = {
            "config": configs,
            "versions": versions(),
            "files_read": {} if self.ours else inputs.contents(self.read, [f"{self.path}.partial"]),
        }
        provenance = {name: json.dumps(value) for name, value in facts.items()} | {"device": devices.describe()}
        results.save(join_cases(cases).assign_attrs(self.stamp | provenance), self.path)


def plot(folder: str | Path, *experiments: str | Path, force: bool = False) -> dict:
    """Redraw a folder's figures, also as SVG, and its report, from the stored results alone.

    The figure of an experiment of your own is redrawn if its file is named in `experiments`, and kept otherwise.
    `force` overwrites files of the same names that ac-gq did not write.
    """
    folder, formats = Path(folder), (".png", ".pdf", ".svg")
    if not any(folder.glob("*.nc")):
        raise InputError(f"{folder} holds no stored results (.nc). Run `ac-gq reproduce --out {folder}` first.")
    with locked(folder / "summary.json"):
        refuse_foreign((folder / page for page in PAGES), force)
        return _render(folder, find(experiments), formats, {}, force)


def default_folder(profile: str) -> Path:
    return Path("results", profile)


def sweep_rows(folder: Path) -> list[dict]:
    """Return the fits of a folder's results of `run`, as a summary has an experiment's."""
    stored = {path.stem: results.load(path) for path in sorted(folder.glob("*.nc")) if is_ours(path)}
    sweeps = {name: one for name, one in stored.items() if "experiment" not in one.attrs and "seed" in one.dims}
    return [{"experiment": name, **rate.row()} for name, one in sweeps.items() for rate in fit_rates(one)]


def draw_sweep(result: xr.Dataset, *paths: Path) -> None:
    """Draw a result of `run` or of `predict`."""
    rates = fit_rates(result) if "seed" in result.dims else predicted_rates(result)
    beside = json.loads(upgrade(result).attrs["judging"])["beside"]
    with style():
        figure = sweep_figure(rates, together=any(rate.quantity in beside for rate in rates))
        if "seed" not in result.dims:
            figure.suptitle("Predicted, with no sampling")
    save_figure(figure, *paths)


def _attempt(name: str, failed: dict[str, str], function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        failed[name] = str(error) if isinstance(error, InputError | OSError) else explain(error)
        log.error("%s failed: %s", name, failed[name])
        return None


def _draw(module: Any, cases: dict, rates: list[Rate], paths: Sequence[Path]) -> None:
    with _drawing, style():
        save_figure(module.draw(cases, rates), *paths)


def _earlier_summary(folder: Path) -> dict:
    """It is needed only for experiments whose files are not at hand, so a foreign one is no reason to stop."""
    path = folder / "summary.json"
    return json.loads(path.read_bytes()) if is_ours(path) else {}


def _render(
    folder: Path, given: list[Experiment], formats: Sequence[str], failed: dict[str, str], force: bool = False
) -> dict:
    """Judge every stored experiment, draw it in any `formats`, and write the summary and the pages."""
    known = built_in() | {one.name: one for one in given}
    order = {name: place for place, name in enumerate(known)}
    earlier = _earlier_summary(folder)
    rates: dict[str, list[Rate]] = {}
    loaded, kept = {}, set()

    def judge(path: Path) -> None:
        name, stored = path.stem, results.load(path)
        refuse_foreign(map(path.with_suffix, formats), force)
        if "experiment" not in stored.attrs:
            if formats:
                draw_sweep(stored, *map(path.with_suffix, formats))
        elif name in known and (stored.attrs["built_in"] or known[name] in given):
            module, cases = known[name].load(), split_cases(stored)
            rates[name], loaded[name] = module.judge(cases), (module, cases, stored.attrs)
        else:
            log.warning("%s is kept as it was. To redraw it, name its file: ac-gq plot %s FILE.py", name, folder)
            kept.add(name)

    def present(name: str, module: Any, cases: dict, attributes: dict) -> dict:
        cases = module.conclude(cases, rates) if hasattr(module, "conclude") else cases
        if formats:
            _draw(module, cases, rates[name], [folder / f"{name}{suffix}" for suffix in formats])
        facts = {"name": name, "answers": known[name].answers} | {key: attributes[key] for key in ("profile", "device")}
        facts["built_in"] = bool(attributes["built_in"])
        return facts | asdict(module.describe(cases, rates[name]))

    for path in sorted(folder.glob("*.nc"), key=lambda path: (order.get(path.stem, len(order)), path)):
        if path.stem not in failed:
            _attempt(path.stem, failed, judge, path)
    entries = [_attempt(name, failed, present, name, *parts) for name, parts in loaded.items()]
    summary = {
        "rates": [{"experiment": name, **rate.row()} for name, some in rates.items() for rate in some]
        + [row for row in earlier.get("rates", []) if row["experiment"] in kept],
        "experiments": [
            *filter(None, entries),
            *(one for one in earlier.get("experiments", []) if one["name"] in kept),
        ],
        "failed": failed,
    }
    write_pages(folder, summary)
    return summary
