"""The docs' examples run, and their names and links exist."""

import doctest
import importlib
import json
import re

import pytest
from support import ROOT

from ac_gq_jax import algorithms
from ac_gq_jax.core.settings import flag
from ac_gq_jax.report.answers import answers
from ac_gq_jax.sweep.plan import options_of
from ac_gq_jax.user_code import load_file

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for name, content in re.findall(r"`([\w.]+\.csv)`.*?```csv\n(id.*?)```", text, re.S):
        (tmp_path / name).write_text(content)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": "__main__"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("package", ["mdp", "greedy_gq", "actor_critic"])
def test_the_equations_page_lists_the_public_functions(package):
    section = (ROOT / "docs/equations.md").read_text().split(f"## `ac_gq_jax.{package}`")[1].split("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(line for line in section.splitlines() if line.startswith("|")))
    assert sorted(listed) == sorted(importlib.import_module(f"ac_gq_jax.{package}").__all__)


def test_the_generated_pages_are_current():
    for page, write in load_file(ROOT / "docs/generate.py").PAGES.items():
        assert (ROOT / "docs" / page).read_text(encoding="utf-8") == write(), "run `make docs`"


WITH_EXAMPLES = [path for path in sorted(ROOT.glob("ac_gq_jax/**/*.py")) if b">>> " in path.read_bytes()]


@pytest.mark.parametrize("module", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in WITH_EXAMPLES])
def test_docstring_examples_run(module):
    failed, tried = doctest.testmod(importlib.import_module(module))
    assert tried and not failed


def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    settings = {name for rule in algorithms.built_in() for name in options_of(algorithms.load_rule(rule))}
    assert not set(map(flag, settings)) - set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_readme_gives_the_answer_of_the_gallery():
    summary, readme = json.loads((ROOT / "figures/summary.json").read_bytes()), PAGES[0].read_text()
    rows = [
        f"| {answer.theorem.name} | {' | '.join(row.values())} |" for answer in answers(summary) for row in answer.rows
    ]
    assert re.findall(r"^\| (?:Greedy-GQ|Actor-critic) .*", readme, re.M) == rows
    assert {one["profile"] for one in summary["experiments"]} == {"full"} and not summary["failed"]
