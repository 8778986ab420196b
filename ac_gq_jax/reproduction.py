"""`reproduce` and `plot`: run experiments into a folder, and draw a folder's figures and report."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path
from threading import Event, Lock
from typing import Any

import xarray as xr

from ac_gq_jax.catalogue import PROFILES, Experiment, built_in, find
from ac_gq_jax.errors import InputError, explain
from ac_gq_jax.experiment_runs import ExperimentRun, check_flags, idle_flag, typed_flags
from ac_gq_jax.report.headline import headline_figure
from ac_gq_jax.report.pages import HEADLINE_FIGURE, PAGES, write_pages
from ac_gq_jax.report.plots import save_figure, sweep_figure
from ac_gq_jax.report.settings_used import changed_by, settings_used
from ac_gq_jax.report.style import style
from ac_gq_jax.runs.identities import stored_flags
from ac_gq_jax.store import results
from ac_gq_jax.store.cases import split_cases
from ac_gq_jax.store.checkpoints import checkpointing, interruptible
from ac_gq_jax.store.files import check_writable
from ac_gq_jax.store.locks import locked
from ac_gq_jax.store.ownership import is_ours, refuse_foreign
from ac_gq_jax.store.upgrades import upgrade
from ac_gq_jax.sweep.progress import Progress
from ac_gq_jax.verdicts.judge import fit_rates, predicted_rates
from ac_gq_jax.verdicts.rates import Rate

log = logging.getLogger("ac_gq_jax")
FORMATS = (".png", ".pdf")
_drawing = Lock()  # matplotlib's style is global


def reproduce(
    *names: str | Path,
    profile: str = "quick",
    out: str | Path | None = None,
    force: bool = False,
    **settings: Any,
) -> dict:
    """Run the named experiments, or all, into `out` (results/PROFILE by default), and return what summary.json holds.

    A name is a built-in experiment's, the group `papers` or `all`, or the path of an experiment's file. A finished
    experiment is skipped, unless `force`, or a file that it read has changed. One that fails is listed under `failed`,
    and the others go on.

    `settings` are those of `run`. One value overrides every sweep that does not vary that setting, and a list every
    sweep that does. One that changes nothing is refused.
    """
    if profile not in PROFILES:
        raise InputError(f"--profile must be one of {', '.join(PROFILES)}, not {profile!r}.")
    folder, flags = Path(out or default_folder(profile)), typed_flags(settings)
    chosen = find(names or ["all"])
    check_writable(folder / "summary.json")
    with interruptible(), locked(folder / "summary.json"):
        runs = [ExperimentRun(one, folder, profile, flags, force) for one in chosen]
        check_flags(flags, runs)
        figures = [run.path.with_suffix(suffix) for run in runs for suffix in FORMATS]
        refuse_foreign([*(folder / page for page in (*PAGES, HEADLINE_FIGURE)), *figures], force)
        return _render(folder, chosen, (), _produce(runs, set(flags), force))


def _produce(runs: list[ExperimentRun], flags: set[str], force: bool) -> dict[str, str]:
    """Run, store and draw each experiment, and return why any failed.

    Only running one shows which flags it takes. So nothing is stored until each flag is known to change something.
    """
    failed: dict[str, str] = {}
    held: dict[ExperimentRun, xr.Dataset] = {}
    stop = Event()

    def idle() -> set[str]:
        return flags.difference(*(run.taken for run in runs))

    def produce(run: ExperimentRun) -> None:
        if run.finished:
            log.info("%s is already finished.", run.name)
        elif run in held:
            results.save(held[run], run.path)
        else:
            with checkpointing(run.path, stop=stop, force=force):
                result = run.run()
                if idle():
                    held[run] = result
                    return
                results.save(result, run.path)
        cases = split_cases(results.load(run.path))
        _draw(run.module, cases, run.module.judge(cases), list(map(run.path.with_suffix, FORMATS)))

    # Compiling and drawing use one core and take about half the time, so several experiments go at once.
    pool = ThreadPoolExecutor(3)
    try:
        futures = {pool.submit(_attempt, run.name, failed, produce, run): run for run in runs}
        with Progress(len(runs), f"0/{len(runs)} experiments", smoothing=0, every=0) as bar:
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                bar.set_description_str(f"{done}/{len(runs)} experiments, last {futures[future].name}", refresh=False)
                bar.update()
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
    if idle() and not failed:
        raise idle_flag(min(idle()), runs)
    for run in held:
        _attempt(run.name, failed, produce, run)
    return failed


def plot(folder: str | Path, *experiments: str | Path, force: bool = False) -> dict:
    """Redraw a folder's figures, also as SVG, and its report, from the stored results alone.

    The figure of an experiment of your own is redrawn if its file is named in `experiments`, and kept otherwise.
    `force` overwrites files of the same names that ac-gq did not write.
    """
    folder, formats = Path(folder), (*FORMATS, ".svg")
    if not any(folder.glob("*.nc")):
        raise InputError(f"{folder} holds no stored results (.nc). Run `ac-gq reproduce --out {folder}` first.")
    with locked(folder / "summary.json"):
        refuse_foreign((folder / page for page in (*PAGES, HEADLINE_FIGURE)), force)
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
        facts: dict[str, Any] = {"name": name, "answers": known[name].answers}
        facts |= {key: attributes[key] for key in ("profile", "device")}
        facts |= {"built_in": bool(attributes["built_in"]), "flags": stored_flags(attributes)}
        facts |= {"file": known[name].path.name} | asdict(module.describe(cases, rates[name]))
        words = [changed_by(facts["flags"]), facts["settings"], settings_used(_sweeps(attributes, cases))]
        return facts | {"settings": " ".join(filter(None, words))}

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
    with _drawing, style():
        figure = headline_figure({name: some for name, some in rates.items() if known[name].is_built_in})
        if figure is not None:
            save_figure(figure, folder / HEADLINE_FIGURE)
    write_pages(folder, summary)
    return summary


def _sweeps(attributes: dict, cases: dict[str, xr.Dataset]) -> list[dict]:
    """Before format version 3, only the sweeps that were kept as cases have their settings stored."""
    if "sweeps" in attributes:
        return json.loads(attributes["sweeps"])
    kept = [case.attrs for case in cases.values() if "config" in case.attrs]
    return [{"algorithm": one.get("algorithm", "")} | json.loads(one["config"]) for one in kept]
