"""Actor-critic, Figure 1 and Eq 14: the mean TD step is a gradient splitting."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure

from ac_gq_jax import Rate
from ac_gq_jax import actor_critic as ac
from ac_gq_jax.mdp import make_features, make_mdp
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band

from ._common import Cases

PROFILES = {"smoke": ((8, 16, 32), 4), "quick": ((8, 16, 32, 64, 128), 32), "full": ((8, 16, 32, 64, 128, 256), 128)}
GAMMA = 0.8
ANGLES = 2 * np.pi * np.arange(3) / 3
# Three states in a ring. It is far from reversible, so the TD step is far from the gradient.
RING = make_mdp(
    (0.9 * np.roll(np.eye(3), 1, 1) + 0.1 * np.eye(3))[:, None],
    np.zeros((3, 1)),
    features=np.stack([np.cos(ANGLES), 0.7 * np.sin(ANGLES)], -1)[:, None],
)
TARGET, POINT = np.array([0.5, 0.5]), np.array([-0.9, -0.5])
GRID = np.linspace(-1.4, 1.4, 57)


def _picture() -> dict[str, Any]:
    critic = ac.make_linear_critic(RING.features)
    q_star = ac.q_table(critic, (jnp.asarray(TARGET),))

    def error(w: Any) -> Any:
        return ac.mixed_norm_sq(RING, RING.behaviour, ac.q_table(critic, (w,)) - q_star, GAMMA)

    [step] = ac.mean_critic_direction(RING, RING.behaviour, critic, (jnp.asarray(POINT),), q_star=q_star, gamma=GAMMA)
    grid = jax.vmap(jax.vmap(error))(np.stack(np.meshgrid(GRID, GRID), -1))
    return {"N": grid, "td_step": step, "descent": -jax.grad(error)(POINT) / 2}


def _mismatch(critic: Any, key: Any) -> Any:
    """Return the relative difference of Eq 14's sides, at a random point that is 1 away from ŵ = w₀."""
    flat, unravel = ravel_pytree(critic.initial)
    direction = jax.random.normal(key, flat.shape) * (1 if critic.head is None else flat != 0)  # none on the padding
    weights = unravel(flat + direction / jnp.linalg.norm(direction))
    left, right = ac.gradient_splitting(RING, RING.behaviour, critic, weights, target=critic.initial, gamma=GAMMA)
    return jnp.abs(left - right) / jnp.abs(left)


def run(profile: str) -> Cases:
    widths, seeds = PROFILES[profile]

    def deep(width: Any, key: Any) -> Any:
        critic = ac.make_critic(
            key, make_features(RING, "one-hot", bias=True), width=width, depth=2, max_width=max(widths)
        )
        return _mismatch(critic, jax.random.fold_in(key, 1))

    def measure(keys: Any) -> Any:
        linear = jax.vmap(partial(_mismatch, ac.make_linear_critic(RING.features)))(keys)
        return _picture(), linear, jax.lax.map(lambda key: jax.vmap(deep, (0, None))(np.array(widths), key), keys)

    with jax.enable_x64(True):
        picture, linear, network = jax.device_get(jax.jit(measure)(jax.random.split(jax.random.key(0), seeds)))
    dims = {"N": ("w2", "w1"), "td_step": ("weight",), "descent": ("weight",)}
    errors = {"linear": ("seed", linear), "deep": (("seed", "width"), network)}
    return {
        "picture": xr.Dataset(
            {name: (dims[name], values) for name, values in picture.items()}, {"w1": GRID, "w2": GRID}
        ),
        "identity": xr.Dataset(errors, {"width": np.array(widths, float)}),
    }


def judge(cases: Cases) -> list[Rate]:
    return []


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (plane, errors) = panels(1, 2, height=2.8)
    picture, identity = cases["picture"], cases["identity"]
    plane.contour(picture["w1"], picture["w2"], np.sqrt(picture["N"]), 10, colors="#CCCCCC", linewidths=0.5)
    plane.plot(*np.stack([POINT, TARGET]).T, color="black", lw=0.9, marker="o")
    arrows = {"descent": r"$-\nabla N/2$", "td_step": "the mean\nTD step $\\bar f$"}
    for colour, (name, label) in zip(COLOURS, arrows.items(), strict=False):
        plane.annotate(
            "",
            POINT + picture[name].values,
            POINT,
            arrowprops={"arrowstyle": "-|>", "color": colour, "lw": 1.6, "shrinkB": 0},
        )
        shift = (-13, -5) if name == "td_step" else (0, -14)
        tip = POINT + picture[name].values
        plane.annotate(label, tip, shift, textcoords="offset points", ha="right", color=colour, size=7)
    tips = POINT + np.stack([picture[name].values for name in arrows])
    plane.axline(*tips, color="black", ls=":", lw=0.9, label="equal inner\nproduct with $\\hat w-w$")
    for point, name in ((POINT, "$w$"), (TARGET, r"$\hat w$")):
        plane.annotate(name, point, (-9, 2), textcoords="offset points")
    plane.set(xlabel="$w_1$", ylabel="$w_2$", aspect="equal", title="A linear critic, on contours of $N$")
    plane.grid(False)
    plot_band(identity["width"], identity["deep"], ax=errors, median=True, marker="o", label="depth 2")
    errors.plot([], [], " ", label=f"a linear critic: at most {identity['linear'].max().item():.0e}")
    errors.set(
        xscale="log",
        yscale="log",
        xlabel="width $m$",
        ylabel="relative difference of the two sides",
        title="The error of Eq 14",
    )
    plane.legend(loc="lower left", frameon=True, framealpha=1, edgecolor="none")
    label_curves(errors)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    step, descent = (cases["picture"][name].values for name in ("td_step", "descent"))
    angle = np.degrees(np.arccos(step @ descent / np.linalg.norm(step) / np.linalg.norm(descent)))
    identity, towards = cases["identity"], TARGET - POINT
    deep, widths = identity["deep"].median("seed").values, identity["width"].values
    return Description(
        claim="For a linear critic, the mean TD step and −∇N/2 have the same inner product with the way to the "
        "solution.",
        settings=f"A ring of three states with one action, γ={GAMMA:g}, and a Q* that the critic can represent. The "
        f"error is at {identity.sizes['seed']} random points at distance 1, in float64; the deep critic has tanh "
        "units, one-hot inputs and a single 1/√m. Random directions understate the worst case, which ac-width "
        "measures.",
        finding=f"The expected TD update and the negative gradient of Δ_Q differ in direction by {angle:.0f}°. "
        + (
            "But as the paper claims, they have the same component along the line from the weights to the solution."
            if np.isclose(descent @ towards, step @ towards)
            else "Against the paper's claim, they differ along the line from the weights to the solution."
        ),
        seen=f"The two arrows are {angle:.0f}° apart, and their inner products are {descent @ towards:.4f} and "
        f"{step @ towards:.4f}. For the linear critic the sides of Eq 14 differ by at most "
        f"{identity['linear'].max().item():.1e} of their size. For a deep one the median goes from {deep[0]:.1e} at "
        f"m={widths[0]:g} to {deep[-1]:.1e} at m={widths[-1]:g}.",
    )
