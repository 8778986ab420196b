"""An experiment whose cases differ in their variables and axes. Each sweep is also stored alone, under its label."""

import numpy as np
import xarray as xr

import ac_gq_jax as ac_gq
from ac_gq_jax.report import Description, panels
from ac_gq_jax.store.results import FORMAT_VERSION

TINY = {"mdp": "garnet:2,2,2", "horizons": [10, 20], "seeds": 2, "records": 2, "predict": False}
LARGER = {
    "transition": np.full((3, 2, 3), 1 / 3),
    "reward": np.eye(3, 2),
    "target": np.eye(2)[[0, 1, 0]],
    "state_names": ["río", "lake", "sea"],
}
TABLE = xr.Dataset({"floor": ("size", [0.5, 0.25])}, {"size": [2.0, 4.0], "half": ("size", [1.0, 2.0])})
SWEEPS = {"gq": ("gq", TINY | {"features": "gaussian:2"}), "ac": ("ac", TINY | {"widths": 4, "depth": 1})}
if FORMAT_VERSION > 1:  # which brought lists of discounts and of MDPs
    SWEEPS["gq"][1]["gamma"] = [0.5, 0.9]
    SWEEPS["mdps"] = ("td", TINY | {"mdp": ["garnet:2,2,2", LARGER], "features": "one-hot"})


def run(profile):
    return {label: ac_gq.run(rule, **settings) for label, (rule, settings) in SWEEPS.items()} | {"table": TABLE}


def judge(cases):
    return []


def draw(cases, rates):
    return panels(1, 1)[0]


def describe(cases, rates):
    return Description(claim="", settings="", seen="")
