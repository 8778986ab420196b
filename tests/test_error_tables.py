"""Fitting and drawing errors from a user's own code, in whatever container they come."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

from ac_gq_jax import InputError, fit_rate, fit_rates, plot_rates
from ac_gq_jax.report import draw_mdp, plot_band, span, verdicts

T = np.array([100, 1000, 10_000, 100_000, 1_000_000])
Y = np.random.default_rng(0).lognormal(0, 0.05, (5, 32)) / T[:, None] ** 0.5
LABELLED = xr.DataArray(Y, {"horizon": T, "seed": np.arange(32)}, ("horizon", "seed"), "error")
WIDE = pd.DataFrame(Y, index=T)
LONG = LABELLED.to_dataframe().reset_index()
ODD_SEEDS = 7 * np.arange(1, 33) ** 2

ACCEPTED = {
    "array": (Y, T),
    "array, a run in each row": (Y.T, T),
    "lists": (Y.tolist(), T.tolist()),
    "JAX array": (jnp.asarray(Y), jnp.asarray(T)),
    "frame with no labels": (pd.DataFrame(Y.T), T),
    "DataArray with no coordinate": (xr.DataArray(Y, dims=("step", "seed")), T),
    "dict": (dict(zip(T, Y, strict=True)), None),
    "frame": (WIDE, None),
    "frame, a run in each row": (WIDE.T, None),
    "frame with numbered names": (WIDE.add_prefix("run_"), None),
    "frame with a column of horizons": (WIDE.rename_axis("horizon").reset_index(), None),
    "frame with named seeds": (WIDE.set_axis(ODD_SEEDS, axis=1).rename_axis(columns="seed").T, None),
    "frame with a column of seeds": (WIDE.T.rename(columns=str).assign(seed=ODD_SEEDS), None),
    "long frame": (LONG.sample(frac=1, random_state=0), None),
    "long frame with an index": (LONG.set_index("horizon"), None),
    "long frame, with x in its order": (LONG[::-1].sort_values("seed", kind="stable"), T[::-1]),
    "long series": (LABELLED.to_series(), None),
}
REFUSED = {
    "array with no x": (Y, None, "x=.*DataArray"),
    "square array": (Y[:, :5], T, "which axis.*DataArray"),
    "wrong length": (Y, T[:4], "4 values"),
    "wrong length of a DataArray": (LABELLED, T[:4], "4 values"),
    "three axes": (Y.reshape(5, 4, 8), T, "one or two axes"),
    "x for each run": (Y, Y, "x must be one"),
    "ragged": ({10: [1, 2], 100: [1]}, None, "equally many"),
    "words": ("errors.csv", T, "real numbers"),
    "complex": (LABELLED * 1j, None, "real numbers"),
    "no runs": (Y[:, :0], T, "no runs"),
    "Dataset": (LABELLED.to_dataset(), None, "one variable.*fit_rates"),
    "runs by another name": (LABELLED.rename(seed="run"), None, r"rename\(.*'seed'"),
    "no coordinate": (LABELLED.drop_vars("horizon"), None, "x="),
    "coordinate of words": (LABELLED.assign_coords(horizon=list("abcde")), None, "real numbers"),
    "frame with no labels": (pd.DataFrame(Y), None, "rename_axis.*DataArray"),
    "either axis could be x": (WIDE.set_axis(ODD_SEEDS, axis=1), None, "rename_axis"),
    "columns that are not runs": (pd.DataFrame({"mean": Y.mean(1), "std": Y.std(1)}, T), None, "rename_axis"),
    "columns that are not runs, with x": (pd.DataFrame({"T": T, "error": Y[:, 0]}), T, "rename_axis"),
    "index of another name": (WIDE.rename_axis("width"), None, "along="),
    "long frame with no seeds": (LONG.drop(columns="seed"), None, "rename_axis"),
    "long frame with runs by another name": (LONG.rename(columns={"seed": "run"}), None, "'seed'"),
    "long frame of two quantities": (LONG.assign(value=1.0), None, "one column.*value"),
    "long frame with a row missing": (LONG[1:], None, "exactly one row"),
    "long frame with a row twice": (pd.concat([LONG[1:], LONG[-1:]]), None, "exactly one row"),
}


@pytest.mark.parametrize(("errors", "x"), ACCEPTED.values(), ids=ACCEPTED)
def test_every_form_of_the_errors_gives_the_same_fit(errors, x):
    rate, expected = fit_rate(errors, x=x, claimed=-0.5), fit_rate(LABELLED, claimed=-0.5)
    assert rate.verdict == "tight" and rate.x == tuple(T) and rate.quantity == "error"
    assert (rate.slope, rate.low, rate.high) == pytest.approx((expected.slope, expected.low, expected.high), abs=1e-5)


@pytest.mark.parametrize(("errors", "x", "remedy"), REFUSED.values(), ids=REFUSED)
def test_errors_that_cannot_be_read_for_certain_are_refused_with_the_remedy(errors, x, remedy):
    with pytest.raises(InputError, match=remedy):
        fit_rate(errors, x=x)


def test_one_curve_has_a_slope_and_no_verdict():
    curve = pd.Series(T**-0.5, T, name="regret")
    for errors, x in [(curve, None), (curve.to_frame(), None), (curve.to_dict(), None), (curve.to_numpy(), T)]:
        rate = fit_rate(errors, x=x, claimed=-0.5)
        assert rate.slope == pytest.approx(-0.5) and rate.verdict == "inconclusive"


def test_a_fit_keeps_the_names_of_the_quantity_and_of_x():
    long = LONG.rename(columns={"horizon": "width", "error": "regret"})
    for errors in (long, long.groupby("width")["regret"].mean()):
        assert str(fit_rate(errors, along="width")).startswith("regret along width: slope -0.5")


def test_a_masked_error_is_not_fitted():
    assert fit_rate(np.ma.masked_equal(Y, Y.max()), x=T).reason == "1 of 32 seeds diverged"


def test_fit_rates_takes_the_name_of_one_quantity():
    result = LABELLED.to_dataset().assign_attrs(log_powers='{"error": 0}')
    for quantity in (["error"], LABELLED):
        with pytest.raises(InputError, match="name of one variable"):
            fit_rates(result, quantity)


@pytest.mark.parametrize("values", [Y, Y.T, Y.tolist(), WIDE, WIDE.T, LONG], ids=lambda values: type(values).__name__)
def test_a_band_is_drawn_from_any_table(values):
    plot_band(T, values, ax=(ax := Figure().add_subplot()))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.column_stack([T, Y.mean(1)]))


def test_a_band_may_run_along_words():
    plot_band(list("abcde"), LABELLED, ax=(ax := Figure().add_subplot()))
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abcde")


def test_a_band_needs_to_know_the_runs():
    with pytest.raises(InputError, match=r"rename\(.*'seed'"):
        plot_band(T, LABELLED.rename(seed="run"), ax=Figure().add_subplot())


@pytest.mark.parametrize("function", [plot_rates, verdicts])
@pytest.mark.parametrize("errors", [Y, WIDE, LABELLED, LABELLED.to_dataset(), None], ids=lambda one: type(one).__name__)
def test_errors_in_place_of_their_fits_are_refused(function, errors):
    with pytest.raises(InputError, match="fit_rate"):
        function(errors)


def test_one_fit_or_colour_serves_as_a_list_of_one():
    rate = fit_rate(LABELLED, claimed=-0.5)
    assert verdicts(rate) == verdicts([rate])
    assert plot_rates(rate, ax=Figure().add_subplot(), colours="red").lines[0].get_color() == "red"


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, xr.DataArray])
def test_a_span_covers_every_entry_of_a_table(form):
    assert span(form([[3, 5], [9, 4]]), "g") == "3 to 9"


def test_an_mdp_is_drawn_from_lists_or_labelled_arrays():
    transition, reward = [[[0.25, 0.75]], [[1.0, 0.0]]], [[2.0], [3.0]]
    for form in (list, xr.DataArray):
        ax = draw_mdp(Figure().add_subplot(), form(transition), {"reward": form(reward)})
        assert {"0.25", "0.75", "a0\nr = 2"} <= {text.get_text() for text in ax.texts}
    with pytest.raises(InputError, match="states, actions, states"):
        draw_mdp(Figure().add_subplot(), np.eye(2), {})


@pytest.mark.parametrize("errors", [WIDE.iloc[::-1], LABELLED[::-1], dict(enumerate(Y[:, :5].T))])
def test_x_never_overrides_the_errors_own_labels(errors):
    with pytest.raises(InputError, match="Leave x out"):
        fit_rate(errors, x=T)
