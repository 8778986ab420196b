"""Labels and legends: on the page, clear of each other and of the data, and at a paper's sizes."""

import io
import itertools
import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from ac_gq_jax import Rate, plot_rates
from ac_gq_jax.report import label_curves, panels
from ac_gq_jax.report.plots import save_figure, sweep_figure

X = np.logspace(2, 5, 7)
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*deprecated( -|,) use '")  # an old matplotlib's pyparsing


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def rate(label, level=1.0, slope=-0.5, x=X, quantity="error", **more):
    mean = level * x**slope
    points = {"x": tuple(x), "mean": tuple(mean), "band": (tuple(mean / 1.1), tuple(mean * 1.1))}
    fit = {"claimed": -0.5, "slope": slope, "verdict": "tight"} | more
    return Rate(quantity=quantity, along="horizon", label=label, **points, **fit)


def pixels(figure):
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.array(canvas.buffer_rgba())[..., :3].min(-1)


def direct(ax):
    pixels(ax.figure)
    return {label.get_text().partition(":")[0]: label for label in ax.get_legend().labels}


def assert_clear(ax):
    """By pixels, so that it shares no geometry with the code: no key's text is on any other ink, or off the page."""
    legend = ax.get_legend()
    pixels(ax.figure)
    legend.set_frame_on(False)
    texts, renderer, marks = [*legend.labels, *legend.get_texts()], ax.figure.canvas.get_renderer(), []
    for shown in [*texts, None]:
        for text in texts:
            text.set_alpha(float(text is shown))
        renderer.clear()
        legend.draw(renderer)
        marks.append(np.array(renderer.buffer_rgba())[..., 3])
    marks = [mark != marks[-1] for mark in marks if (mark != marks[-1]).any()]
    ax.figure.set_layout_engine("none")
    legend.set_visible(False)
    bare = pixels(ax.figure)
    assert len(marks) == len(legend.get_texts())  # each key shows, and only once
    assert np.sum(marks, 0).max() == 1 and bare[np.any(marks, 0)].min() > 170
    assert not any(mark[[0, -1]].any() or mark[:, [0, -1]].any() for mark in marks)


SCENES = {
    "apart": [rate("a"), rate("b", 30)],
    "together": [rate(f"a longer name, {name}") for name in "abcde"],
    "crossing": [rate("a", 0.01, 0.2), rate("b", 10, -0.8), rate("c", 0.05, 0, control=True)],
    "many": [rate(f"{place}", 1.3**place) for place in range(12)],
    "long": [rate("a name that goes on " * 5), rate("W" * 60, 2)],
}


@pytest.mark.slow
@pytest.mark.parametrize("scene", SCENES)
def test_keys_cover_nothing(scene):
    with mpl.rc_context({"figure.dpi": 110}):
        ax = plot_rates(SCENES[scene])
    assert_clear(ax)
    assert ax.bbox.height / ax.figure.dpi > 1.6 and ax.bbox.width / ax.figure.dpi > 2


def test_curves_apart_are_labelled_in_their_colour_and_those_that_coincide_in_a_legend():
    ax = plot_rates([rate("a"), rate("b", 30)], colours=["#0000AA", "#AA0000"])
    labels = direct(ax)
    for name, line in zip("ab", ax.lines, strict=False):
        assert labels[name].get_color() == line.get_color()
    assert labels["a"].get_position()[1] < labels["b"].get_position()[1]
    assert list(direct(plot_rates([rate("a"), rate("b", 1.01)]))) == ["claimed slope −0.50"]
    assert list(direct(plot_rates(SCENES["apart"], colours=["red"]))) == ["claimed slope −0.50"]


def test_each_claim_is_written_along_its_own_line():
    ax = plot_rates([rate("a"), rate("b", 1, -0.25, claimed=-0.25)])
    labels = direct(ax)
    for line in ax.lines[2:]:
        label = labels[line.get_label()]
        start, end = ax.transData.transform(line.get_xydata()) @ [1, 1j]
        offset = (ax.transAxes.transform(label.get_position()) @ [1, 1j] - start) / (end - start) * abs(end - start)
        assert abs(offset.imag) * 72 / ax.figure.dpi < 10
        assert label.get_rotation() == pytest.approx(np.angle(end - start, deg=True) % 360, abs=0.5)


def test_a_claim_gives_way_to_a_curve_of_another_claim():
    ax = plot_rates([rate("a"), rate("b", 1.6, claimed=-0.25)])
    np.testing.assert_allclose(ax.lines[2].get_ydata(), X[[0, -1]] ** -0.5 / 1.6)


def test_what_is_added_later_counts_also_on_a_users_own_figure():
    ax = plot_rates([rate("a"), rate("b")], ax=plt.subplots(figsize=(5, 4))[1])
    pixels(ax.figure)
    ax.plot(X, 0.3 * X**-0.5, X, X**-0.75, X, 2 * X**-0.5, color="black")
    assert_clear(ax)


def test_with_no_room_on_a_users_figure_the_legend_goes_under_the_panel():
    axes = plt.subplots(1, 2, sharey=True, figsize=(8, 3), layout="constrained")[1]
    assert_clear(plot_rates(SCENES["together"], ax=axes[0]))
    assert axes[0].get_legend().below


def test_only_an_automatic_axis_is_widened_and_only_once():
    heights = []
    for fixed in (False, True):
        figure, [ax] = panels(1, 1)
        for name in "abc":
            ax.plot(np.sin(np.arange(300)), label=name)
        ax.set_ylim(-1.1, 1.1, auto=not fixed)
        label_curves(ax)
        pixels(figure)
        heights.append(np.ptp(ax.get_ylim()))
        figure.set_size_inches(3.3, 2.41)
        assert_clear(ax)
        assert np.ptp(ax.get_ylim()) == pytest.approx(heights[-1], rel=0.02)
    assert 4 > heights[0] > heights[1] == 2.2


def test_it_is_still_a_legend_to_move_replace_or_remove():
    moved, replaced, removed = (pickle.loads(pickle.dumps(plot_rates(SCENES["apart"]))) for _ in range(3))
    assert len(direct(moved)) == 3
    moved.get_legend().set_loc("upper right")
    assert (
        not direct(moved)
        and moved.bbox.count_contains(moved.get_legend().get_window_extent().padded(-1).corners()) == 4
    )
    replaced.legend()
    removed.get_legend().remove()
    for ax, count in ((replaced, 1), (removed, 0)):
        pixels(ax.figure)
        assert sum(text.get_text().startswith("a:") for text in ax.findobj(Text)) == count


@pytest.mark.parametrize(("count", "inches"), [(1, 3.3), (3, 6.6)])
def test_figures_fit_a_paper_as_they_are(count, inches, tmp_path):
    figure = sweep_figure([rate("a", quantity=name) for name in "xyz"[:count]])
    save_figure(figure, tmp_path / "a.png")
    plot_rates(rate("a")).figure.savefig(own := io.BytesIO())
    assert (
        Image.open(io.BytesIO((tmp_path / "a.png").read_bytes())).width == round(240 * inches)
        and Image.open(own).width == 792
    )
    for each in (figure, plt.gcf()):
        sizes = {text.get_size() for text in each.findobj(Text) if text.get_text()}
        assert min(sizes) >= 7 and max(sizes) <= 8


@pytest.mark.parametrize("ends", [(1e4, 9e5), (3e3, 1e5), (1e5, 3e5), (2e-4, 9e-3), (2e6, 9e7), (16, 256)])
def test_ticks_clear_each_other_on_a_narrow_panel(ends):
    figure, [ax] = panels(1, 1, width=2.25)
    plot_rates(rate("a", x=np.geomspace(*ends, 4)), ax=ax)
    pixels(figure)
    boxes = [text.get_window_extent() for text in ax.get_xticklabels()]
    assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_saving_draws_once_for_each_file(tmp_path):
    figure, drawn = sweep_figure([rate("a")]), []
    figure.canvas.mpl_connect("draw_event", drawn.append)
    save_figure(figure, tmp_path / "a.png", tmp_path / "a.svg")
    assert len(drawn) == 2
