"""The docs' examples run, and their names and links exist."""

import doctest
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from ac_gq_jax import Setting, algorithms, fit_rates
from ac_gq_jax.core.cells import settings_of
from ac_gq_jax.core.settings import flag
from ac_gq_jax.report.answers import answers, figure_rows
from ac_gq_jax.user_code import load_file

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def numbers_after(label, printed):
    line = next(line for line in printed.splitlines() if line.startswith(label)).removeprefix(label)
    return [float(word) for word in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", line)]


def readme(made, printed):
    assert [rate.verdict for rate in made["rates"]] == ["tight"] and Path("widths.png").stat().st_size
    assert len(errors := numbers_after("Δ_Q by width:", printed)) == 3 and 0 < min(errors) < max(errors) < 1
    assert re.search(r"^error.*tight", printed, re.M) and "small_values: refuted" in printed


def core(made, printed):
    assert numbers_after("own loop:", printed) == pytest.approx(numbers_after("run:", printed), rel=1e-3)
    assert numbers_after("slope in alpha:", printed)[0] > 0
    assert numbers_after("exact slope at the best alpha:", printed) == pytest.approx([0], abs=1e-3)
    without, with_correction = numbers_after("without, and with:", printed)
    assert without != pytest.approx(with_correction, rel=0.01)


def equations(made, printed):
    residuals = np.array(re.findall(r"-?\d\.\d*(?:e[-+]\d+)?", printed), float).reshape(3, 8)
    assert residuals.all() and abs(residuals).max() < 1


def falsify(made, printed):
    assert "left = 90/19 exceeds right = 9/5" in printed
    assert numbers_after("exponent:", printed) == pytest.approx([2], abs=0.05)


def networks(made, printed):
    first = made["result"]["delta_q_curve"].isel(record=0).mean("seed").values.ravel()
    assert (np.array(numbers_after("Δ_Q at T, by width:", printed)) < first / 2).all()


def own_mdp(made, printed):
    errors = made["result"]["grad_norm_sq"].mean("seed").values
    assert errors.min() > 0 and (np.diff(errors) < 0).all()
    np.testing.assert_allclose(made["learnt"]["final_theta"].mean("seed").squeeze(), [1, -1.5], atol=0.02)


def tutorial(made, printed):
    assert [rate.verdict for rate in made["rates"]] == ["tight"] and Path("rate.png").stat().st_size
    predicted = made["far"]["predicted_distance_sq"].values[0]
    assert made["far"].attrs["prediction"] == "exact"
    assert numbers_after("measured at 1e5:", printed) == pytest.approx([predicted], rel=0.1)
    assert abs(fit_rates(made["swept"], along="effective_horizon")[0].slope) < 0.3
    assert made["found"].diverges and numbers_after("share of runs that diverged:", printed)[0] > 0.5
    assert "pulls_inwards: refuted" in printed


# What each page says of its examples.
PROMISES = {"README": readme, "core": core, "equations": equations, "falsify": falsify, "own-mdp": own_mdp}
PROMISES |= {"tutorial": tutorial, "networks": networks}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_do_what_their_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for name, content in re.findall(r"`([\w.]+\.csv)`.*?```csv\n(id.*?)```", text, re.S):
        (tmp_path / name).write_text(content)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), made := {"__name__": "__main__"})
    PROMISES[page.stem](made, capsys.readouterr().out)


@pytest.mark.parametrize("package", ["mdp", "greedy_gq", "actor_critic"])
def test_the_equations_page_lists_the_public_functions(package):
    section = (ROOT / "docs/equations.md").read_text().split(f"## `ac_gq_jax.{package}`")[1].split("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(line for line in section.splitlines() if line.startswith("|")))
    assert sorted(listed) == sorted(importlib.import_module(f"ac_gq_jax.{package}").__all__)


def test_the_generated_pages_are_current():
    for page, write in load_file(ROOT / "docs/generate.py").PAGES.items():
        assert (ROOT / "docs" / page).read_text(encoding="utf-8") == write(), "run `make docs`"


WITH_EXAMPLES = [path for path in sorted(ROOT.glob("ac_gq_jax/**/*.py")) if b">>> " in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("module", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in WITH_EXAMPLES])
def test_docstring_examples_run(module):
    failed, tried = doctest.testmod(importlib.import_module(module.removesuffix(".__init__")))
    assert tried and not failed


def test_every_setting_is_documented():
    """The generated pages list whatever the code has, so what can be missing is a setting's own words."""
    settings = [item for rule in algorithms.built_in() for item in settings_of(algorithms.get_rule(rule)).items()]
    assert not [name for name, one in settings if one.help in ("", Setting(0).help)]


def test_the_pages_name_only_flags_that_exist():
    known = {flag(name) for rule in algorithms.built_in() for name in settings_of(algorithms.get_rule(rule))}
    for file in ("ac_gq_jax/cli.py", "ac_gq_jax/core/general_settings.py", *ROOT.glob("benchmarks/*.py")):
        known |= set(re.findall(r'"(--[a-z][\w-]*)"', (ROOT / file).read_text()))
    known |= {"--help", "--states", "--actions", "--no-episodic"}
    known |= {"--kappa", "--lambda", "--tau"} | {"--exclusive", "--mem"}  # examples'; Slurm's
    for page in PAGES:
        spans = re.findall(r"`[^`\n]+`|^ac-gq .*", page.read_text(), re.M)
        assert not set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", " ".join(spans))) - known, page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_readme_gives_the_answer_of_the_gallery():
    summary, readme = json.loads((ROOT / "figures/summary.json").read_bytes()), PAGES[0].read_text()
    rows = [
        f"| {answer.theorem.name} | {' | '.join(row.values())} |" for answer in answers(summary) for row in answer.rows
    ]
    rows += [f"| {row['figure']} | `{row['command']}` | {row['what we saw']} |" for row in figure_rows(summary)]
    assert re.findall(r"^\| (?:Greedy-GQ|Actor-critic)[ ,].*", readme, re.M) == rows
    assert {one["profile"] for one in summary["experiments"]} == {"full"} and not summary["failed"]
