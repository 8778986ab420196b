"""Figures: fit for a paper, in the user's style, and drawn whatever the errors were."""

import io
import pickle
from dataclasses import replace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.cbook import is_math_text

from ac_gq_jax import fit_rate, plot_rates
from ac_gq_jax.report import legend_below, panels
from ac_gq_jax.report.plots import save_figure, sweep_figure
from ac_gq_jax.report.style import PaperFigure, style

X = np.logspace(2, 4, 5)
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*deprecated( -|,) use '")  # an old matplotlib's pyparsing


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fitted(curve=X**-0.5, x=X, name="error", along="horizon", claimed=-0.5, **options):
    errors = xr.DataArray(np.outer(curve, [0.9, 1]), {along: x}, (along, "seed"), name)
    return fit_rate(errors, along=along, claimed=claimed, **options)


def saved(figure, kind="pdf"):
    figure.savefig(file := io.BytesIO(), format=kind)
    return file.getvalue()


def keys(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.slow
def test_a_saved_figure_has_no_type_3_fonts_and_changes_no_global_state():
    plt.get_backend()
    before = dict(mpl.rcParams)
    own = plot_rates(fitted()).figure
    for figure in (own, pickle.loads(pickle.dumps(panels(1, 1)[0]))):
        pdf = saved(figure)
        assert b"/Type3" not in pdf and b"/FontFile2" in pdf
    # Matplotlib 3.9 writes "/FontType 3" inside a Type 42 font too, as a fallback for old printers.
    assert b"/FontType 42 def" in saved(panels(1, 1)[0], "ps")
    assert dict(mpl.rcParams) == before


def test_pages_of_a_book_are_written_in_the_fonts_that_it_embeds():
    """PdfPages embeds its fonts on closing, so text that we encoded for another font type would be garbled."""
    books = []
    for figure in (PaperFigure().add_subplot().figure, mpl.figure.Figure().add_subplot().figure):
        with PdfPages(file := io.BytesIO(), metadata={"CreationDate": None}) as book:
            book.savefig(figure)
        books.append(file.getvalue())
    assert books[0] == books[1]


def test_the_users_rc_params_win_also_over_our_style():
    mine = {"font.size": 18, "axes.prop_cycle": mpl.cycler(color=["red"]), "lines.markersize": 9, "axes.grid": True}
    plain_size = plot_rates(fitted()).lines[0].get_markersize()
    with mpl.rc_context(mine):
        direct = plot_rates(fitted())
        with style():
            styled = sweep_figure([fitted()]).axes[0]
    for ax in (direct, styled):
        assert ax.lines[0].get_color() == "red" and ax.lines[0].get_markersize() == pytest.approx(3 * plain_size)
        assert ax.xaxis.label.get_size() == 18 and ax.get_legend().get_texts()[0].get_size() > 14
    with mpl.rc_context(mine):
        legend_below(direct)
    direct.figure.draw_without_rendering()
    assert direct.get_legend().get_window_extent().y1 <= direct.xaxis.label.get_window_extent().y0


@pytest.mark.parametrize(
    ("label", "shown", "maths"),
    [
        (r"$\alpha$", r"$\alpha$", True),
        (r"$\alpha$ costs $5", r"$\alpha$ costs \$5", True),
        ("x" * 55 + r" $\alpha = \beta - 1$", r"$\alpha = \beta - 1$", True),  # where the line is wrapped
        ("costs $5", r"costs \$5", False),
        ("$5 or $6", r"\$5 or \$6", False),
        (r"$\nonsense$", r"\$\nonsense\$", False),
        ("mdp=a$b$.csv", r"mdp=a\$b\$.csv", False),
        (r"mdp=$b$.csv, case=$\beta$", r"mdp=\$b\$.csv, case=$\beta$", True),
        ("_private", "_private", False),
    ],
)
def test_a_label_is_mathematics_only_where_it_is_meant_to_be(label, shown, maths):
    ax = plot_rates(fitted(label=label), ax=panels(1, 1)[1][0])
    ax.legend().get_window_extent()  # parses the text
    assert shown in keys(ax)[0] and is_math_text(keys(ax)[0]) == maths


def predicted(noise):
    return replace(fitted(), predicted=(tuple(X**-0.5 - noise), tuple(noise)))


def test_a_new_legend_keeps_every_key_once():
    rate = predicted(X**-0.5 / 2)
    ax = plot_rates(rate, ax=plot_rates(rate, ax=plt.subplots()[1]))
    before = keys(ax)
    ax.legend()
    assert keys(ax) == before and len(before) == 6 and "noise's share" in before


def test_the_predictions_keys_come_once_a_figure():
    figure = sweep_figure([replace(predicted(X**-0.5 / 2), quantity=name) for name in "ab"])
    [shared] = figure.legends
    assert [text.get_text() for text in shared.get_texts()] == ["predicted", "mean path's share", "noise's share"]
    assert all(len(keys(ax)) == 2 for ax in figure.axes)


def test_small_shares_do_not_set_the_range_and_slight_ones_are_left_out():
    plain, falling, slight = map(plot_rates, (fitted(), predicted(500 * X**-2), predicted(X**-0.5 / 100)))
    assert falling.get_ylim() == pytest.approx(plain.get_ylim())
    assert [sum(line.get_linestyle() == ":" for line in ax.lines) for ax in (falling, slight)] == [2, 0]


@pytest.mark.parametrize(
    ("rates", "why"),
    [
        ([fitted(X * np.nan)], "2 of 2 seeds diverged"),
        ([fitted(X * np.inf)], "2 of 2 seeds diverged"),
        ([fitted(X * 0)], "zero"),
        ([fitted(-X)], "negative"),
        ([fitted(X * 1e300)], "above"),
        ([fitted(X[:0], X[:0])], "no points"),
        ([], "no fits"),
    ],
)
def test_an_empty_panel_says_why(rates, why, tmp_path):
    figure = sweep_figure(rates)
    save_figure(figure, tmp_path / "a.svg")
    [note] = figure.axes[0].texts
    assert why in note.get_text()
    assert not plot_rates(fitted(), ax=figure.axes[0]).texts


def test_odd_curves_are_drawn(tmp_path):
    odd = [
        [fitted(X[:1], X[:1])],
        [fitted(np.array([1, 1e-150, 1e-320, 0, -1]))],
        [fitted(np.array([0, 1, 1e90, 1e308, np.inf]), claimed=400)],
        [fitted(X**0), fitted(X * np.nan, claimed=-1)],
    ]
    figure, axes = panels(1, len(odd))
    for ax, rates in zip(axes, odd, strict=True):
        assert not plot_rates(rates, ax=ax).texts and ax.get_yscale() == "log"
    save_figure(figure, tmp_path / "a.svg")


def test_a_rising_claim_lies_above_its_curve_and_the_axes_are_named():
    x = 1 / (1 - np.array([0.6, 0.8, 0.9, 0.95]))
    ax = plot_rates(fitted(x**1.5, x, "final_sup_error", "effective_horizon", claimed=1.5))
    curve, claim = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(claim / curve[[0, -1]], 1.6)
    assert r"1/(1-\gamma)" in ax.get_xlabel() and ax.get_ylabel() == r"$\|Q-Q^*\|_\infty$ at $T$"
