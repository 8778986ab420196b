"""`reproduce` and `plot`: run experiments into a folder, and draw a folder's figures and report."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from ac_gq_jax.api.catalogue import PROFILES, Experiment, built_in, find
from ac_gq_jax.api.judge import fit_rates
from ac_gq_jax.api.user_code import explain
from ac_gq_jax.errors import InputError
from ac_gq_jax.report.pages import write_pages
from ac_gq_jax.report.plots import save_figure, sweep_figure
from ac_gq_jax.report.style import style
from ac_gq_jax.store import results
from ac_gq_jax.store.checkpoints import checkpointing
from ac_gq_jax.store.files import check_writable, code_digest, digest, versions

log = logging.getLogger("ac_gq_jax")


def reproduce(*names: str | Path, profile: str = "quick", out: str | Path | None = None, force: bool = False) -> dict:
    """Run the named experiments, or all, into `out` (results/PROFILE by default), and return what summary.json holds.

    A name is a built-in experiment's, or the path of an experiment's file. Finished experiments are skipped, unless
    `force`. One that fails is listed under `failed`, and the others go on.
    """
    if profile not in PROFILES:
        raise InputError(f"--profile must be one of {', '.join(PROFILES)}, not {profile!r}.")
    folder = Path(out or default_folder(profile))
    chosen = find(names) or list(built_in().values())
    check_writable(folder / "summary.json")
    # Every refusal comes before any work.
    modules = {one.name: one.load() for one in chosen}
    stamps = {one.name: _stamp(one, profile) for one in chosen}
    finished = {
        name
        for name, stamp in stamps.items()
        if results.previous_result(folder / f"{name}.nc", *stamp.values(), force=force) is not None
    }
    failed: dict[str, str] = {}
    for number, one in enumerate(chosen, 1):
        log.info("[%d/%d] %s%s", number, len(chosen), one.name, ": already finished" * (one.name in finished))
        if one.name not in finished:
            attributes = {"experiment": one.name, "profile": profile, **stamps[one.name]}
            _attempt(one.name, failed, _run, modules[one.name], folder / f"{one.name}.nc", attributes)
    return _render(folder, chosen, {one.name for one in chosen}, (".png", ".pdf"), failed)


def plot(folder: str | Path, *experiments: str | Path) -> dict:
    """Redraw a folder's figures, also as SVG, and its report, from the stored results alone.

    The figure of an experiment of your own is redrawn if its file is named in `experiments`, and kept otherwise.
    """
    folder, formats = Path(folder), (".png", ".pdf", ".svg")
    if not any(folder.glob("*.nc")):
        raise InputError(f"{folder} holds no stored results (.nc). Run `ac-gq reproduce --out {folder}` first.")
    return _render(folder, find(experiments), None, formats, {})


def default_folder(profile: str) -> Path:
    return Path("results", profile)


def draw_sweep(result: xr.Dataset, *paths: Path) -> None:
    """Draw a result of `run`."""
    with style():
        figure = sweep_figure(fit_rates(result), together="gq_grad_norm_sq" in result)
    for path in paths:
        save_figure(figure, path)


def _stamp(experiment: Experiment, profile: str) -> dict[str, str]:
    """An experiment's file holds its settings, and the files beside the built-in ones are code."""
    shared = sorted(next(iter(built_in().values())).path.parent.glob("_*.py"))
    return {
        "settings_digest": digest(profile, experiment.path.read_bytes()),
        "code_digest": digest(code_digest(), *(path.read_bytes() for path in shared)),
    }


def _attempt(name: str, failed: dict[str, str], function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        failed[name] = str(error) if isinstance(error, InputError | OSError) else explain(error)
        log.error("%s failed: %s", name, failed[name])
        return None


def _run(module: Any, path: Path, attributes: dict[str, str]) -> None:
    began = time.monotonic()
    with checkpointing(path, writes=True):
        cases = module.run(attributes["profile"])
        configs = {label: json.loads(case.attrs["config"]) for label, case in cases.items() if "config" in case.attrs}
        joined = results.join_cases(cases).assign_attrs(
            attributes,
            config=json.dumps(configs),
            versions=json.dumps(versions()),
            device=f"{jax.device_count()} × {jax.devices()[0].device_kind}",
            seconds=time.monotonic() - began,
        )
        results.save(joined, path)


def _render(
    folder: Path, given: list[Experiment], redraw: set[str] | None, formats: Sequence[str], failed: dict[str, str]
) -> dict:
    """Judge every stored experiment, draw those in `redraw` (or all), and write the summary and the pages."""
    known = built_in() | {one.name: one for one in given}
    order = {name: place for place, name in enumerate(known)}
    earlier = json.loads((folder / "summary.json").read_bytes()) if (folder / "summary.json").exists() else {}
    loaded, rates, entries = {}, {}, {}
    for path in sorted(folder.glob("*.nc"), key=lambda path: (order.get(path.stem, len(order)), path)):
        name = path.stem
        if name in failed:
            continue
        try:
            stored = results.load(path)
        except InputError as error:
            log.warning("Left out: %s", error)
            continue
        if "experiment" not in stored.attrs:
            if redraw is None:
                _attempt(name, failed, draw_sweep, stored, *map(path.with_suffix, formats))
        elif name in known:
            loaded[name] = known[name].load(), results.split_cases(stored), stored.attrs
            rates[name] = _attempt(name, failed, loaded[name][0].judge, loaded[name][1]) or []
        else:
            log.warning("%s is kept as it was. To redraw it, name its file: ac-gq plot %s FILE.py", name, folder)
            entries |= {name: entry for entry in earlier.get("experiments", []) if entry["name"] == name}

    def present(name: str, module: Any, cases: dict, attributes: dict) -> dict:
        cases = module.conclude(cases, rates) if hasattr(module, "conclude") else cases
        if redraw is None or name in redraw or not (folder / f"{name}.png").exists():
            with style():
                figure = module.draw(cases, rates[name])
            for suffix in formats:
                save_figure(figure, folder / f"{name}{suffix}")
        facts = {key: attributes[key] for key in ("profile", "device")} | {
            "seconds": round(float(attributes["seconds"]), 1)
        }
        return {"name": name, "answers": known[name].answers, **facts, **asdict(module.describe(cases, rates[name]))}

    kept = [row for row in earlier.get("rates", []) if row["experiment"] in entries]
    drawn = {
        name: _attempt(name, failed, present, name, *parts) for name, parts in loaded.items() if name not in failed
    }
    summary = {
        "rates": [{"experiment": name, **rate.row()} for name, some in rates.items() for rate in some] + kept,
        "experiments": [entry for entry in (drawn | entries).values() if entry],
        "failed": failed,
    }
    write_pages(folder, summary)
    return summary
