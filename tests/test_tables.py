"""Verdicts in words: the answer, and tables for a terminal, a notebook and a paper."""

import shutil
import subprocess

import pytest

from ac_gq_jax import Rate
from ac_gq_jax.cli import main
from ac_gq_jax.report.answers import FULL_ONLY, answers, questions
from ac_gq_jax.report.pages import write_pages
from ac_gq_jax.report.plots import save_figure, sweep_figure
from ac_gq_jax.report.tables import aligned, rate_rows, write_latex
from ac_gq_jax.store.tex import escaped
from ac_gq_jax.verdicts.rates import Rates


def row(verdict, label="", control=False):
    rate = Rate(
        quantity="grad_norm_sq",
        along="horizon",
        label=label,
        claimed=-0.5,
        slope=-0.4,
        verdict=verdict,
        control=control,
    )
    return {"experiment": "gq-rate", **rate.row()}


@pytest.mark.parametrize(
    ("verdicts", "finding"),
    [
        (["tight", "tight"], "All 2 fits have the claimed slope."),
        (["tight", "slower"], "Of 2 fits: 1 with the claimed slope, and 1 slower than claimed."),
        (["faster", "inconclusive"], "Of 2 fits: 1 faster than claimed, 1 inconclusive, and none slower than claimed."),
        (["inconclusive"] * 2, "None of the 2 fits is decided."),
    ],
)
def test_the_answer_follows_the_verdicts_and_leaves_out_controls(verdicts, finding):
    entry = {"name": "gq-rate", "built_in": True, "profile": "quick", "question": "Is it so?"}
    summary = {"rates": [*map(row, verdicts), row("slower", control=True)], "experiments": [entry]}
    [answer], asked = answers(summary), questions(summary)
    assert answer.finding == finding and len(asked[FULL_ONLY]) == 2
    for heading, verdict in {"Still open": "inconclusive", "Slower than claimed": "slower"}.items():
        count = verdicts.count(verdict)
        line = f"Is it so? ({verdict}: {count} of the 2 fits of the experiment gq-rate)"
        assert asked.get(heading) == ([line] if count else None)


def test_columns_are_aligned():
    head, *lines = aligned(rate_rows([row("tight", "a"), row("slower", "a long label")])).splitlines()
    assert {head.index("verdict")} == {lines[0].index("tight"), lines[1].index("slower")}


def test_a_users_text_stays_text(tmp_path):
    write_latex([row("tight", r"50% & $a_b \input{x} λ")], tmp_path / "t.tex")
    assert r"50\% \& \$a\_b \textbackslash{}input\{x\} $\lambda$ & $-$0.50" in (tmp_path / "t.tex").read_text()
    assert "&lt;b&gt;" in Rates([Rate(quantity="<b>", along="horizon")])._repr_html_()


AWKWARD = {
    "10⁻³, x₁": r"10$^{\mathrm{-}}$$^{\mathrm{3}}$, x$_{\mathrm{1}}$",
    "ϵ≈θ̄": r"$\epsilon$$\approx$$\bar{\theta}$",
    "cafe\u0301": r"caf\'{e}",
    "a--b\n\nc": "a-{}-b c",
    "％": r"\%",
    "报\0": r"{[}U+62A5{]}\allowbreak{}{[}U+0000{]}\allowbreak{}",
}


@pytest.mark.parametrize(("text", "tex"), AWKWARD.items(), ids=range(len(AWKWARD)))
def test_characters_that_latex_lacks_are_spelled(text, tex):
    assert escaped(text) == tex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_table_of_any_characters_compiles_and_fits_its_pages(tmp_path):
    letters = "".join(map(chr, [*range(0x250), *range(0x300, 0x400), *range(0x2000, 0x2300)]))
    labels = [*AWKWARD, *(" ".join(letters[first : first + 3]) for first in range(0, len(letters), 3)), "long " * 30]
    write_latex([row("tight", label) for label in labels], tmp_path / "t.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\textwidth=6.5in\begin{document}\input{t}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True, check=False
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout


def test_the_page_shows_a_figure_by_its_size_in_print(tmp_path):
    save_figure(sweep_figure([]), tmp_path / "mine.png")
    words = dict.fromkeys(("answers", "profile", "device", "settings", "claim"), "")
    entry = {"name": "mine", "seen": "Δ_V <b>", "table": [], **words}
    write_pages(tmp_path, {"rates": [], "failed": {}, "experiments": [entry]})
    page = (tmp_path / "report.html").read_text()
    assert "width: 475px; min-width: 317px" in page and "Δ<sub>V</sub> &lt;b&gt;" in page


def test_run_and_plot_write_latex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.tex").write_text("my paper")
    words = ["run", "gq", "--horizons", "40", "--seeds", "2", "--out", "r.nc", "--latex"]
    assert main(words) == 2 and main([*words, "t.tex"]) == 0 and main(["plot", ".", "--latex"]) == 0
    for name in ("t.tex", "verdicts.tex"):
        assert r"$\|\nabla J\|^2$ & $T$" in (tmp_path / name).read_text()
