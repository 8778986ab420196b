"""How one family of algorithms turns settings into work for the driver."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.algorithm import Algorithm, Dynamics, Knobs, Referee
from ac_gq_jax.api.settings import ChainSettings, MDPSettings, Settings
from ac_gq_jax.mdp.continuing import make_continuing
from ac_gq_jax.mdp.features import feature_count, make_features
from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.sources import load_mdp
from ac_gq_jax.sweep.driver import Job

Cell = dict[str, Any]  # one value of each listed setting, by dimension
Kind = TypeVar("Kind", bound=Settings)

HELD_UP = 0.01  # a projection that acts on this share of steps shapes the errors


def read_mdp(settings: MDPSettings) -> tuple[MDP, float]:
    """Return the MDP as written, and the discount: the setting's, else the file's, else the default."""
    options = {name: getattr(settings, name) for name in ("mdp_seed", "reward_range", "start", "layout")}
    mdp = load_mdp(settings.mdp, **options)
    return mdp, next(gamma for gamma in (settings.gamma, mdp.gamma, settings.DEFAULT_GAMMA) if gamma is not None)


def prepare_mdp(settings: ChainSettings, *, off_policy: bool) -> tuple[MDP, float, list[str]]:
    """Return the endless MDP with its features, the discount, and notes on what was changed or assumed."""
    mdp, gamma = read_mdp(settings)
    check_gamma(gamma)
    options: dict[str, Any] = {"restart": settings.restart, "rescale_rewards": settings.rescale_rewards}
    mdp, notes = make_continuing(mdp, off_policy=off_policy, **options)
    if settings.features is not None or mdp.features is None:
        spec = settings.features or settings.DEFAULT_FEATURES
        if settings.features is None and not is_built_in(settings.mdp):
            notes.append(f"The MDP has no features of its own, so {spec} are used. --features chooses others.")
        require_entries(mdp.available.size * feature_count(mdp, spec), f"The array of {spec} features")
        mdp = replace(mdp, features=make_features(mdp, spec, settings.mdp_seed, bias=not off_policy))
    return replace(mdp, gamma=None), gamma, notes


def is_built_in(source: Any) -> bool:
    """Say whether the settings alone can generate this MDP."""
    return isinstance(source, str) and source.startswith(("garnet:", "frozen-lake")) and "." not in source


class Plan(ABC, Generic[Kind]):
    """One sweep of one family.

    Attributes:
        averages: the errors whose time averages are stored.
        other_curves: what else is kept of each record.
        dims: the dimensions of stored values that are not scalars.
        autonomous: whether the update is free of t, so that one prediction serves all horizons.
    """

    name: str
    averages: tuple[str, ...]
    other_curves: tuple[str, ...] = ()
    dims: dict[str, tuple[str, ...]]
    autonomous = True

    def __init__(self, settings: Kind, *, off_policy: bool) -> None:
        self.mdp, self.gamma, self.notes = prepare_mdp(settings, off_policy=off_policy)
        self.settings = replace(settings, gamma=self.gamma, records=settings.records or self.default_records())
        # Names are static in a pytree, and would make two MDPs of one size compile apart.
        self.arrays = replace(self.mdp, state_names=None, action_names=None)

    def default_records(self) -> int:
        return 256

    def listed(self) -> dict[str, tuple]:
        """Return the values of each setting that takes a list, by dimension, with width and horizon last."""
        values = {item.metadata["dimension"]: getattr(self.settings, item.name) for item in fields(self.settings)}
        order = sorted(filter(None, values), key=lambda name: (name == "horizon", name == "width"))
        return {name: values[name] for name in order if values[name] is not None}

    def knobs(self, cell: Cell) -> Knobs:
        """Return one run's traced numbers, as Python numbers."""
        alpha, beta = (cell[name] * cell["horizon"] ** -cell[f"{name}_power"] for name in ("alpha", "beta"))
        return Knobs(alpha, beta, cell["radius"], cell["horizon"])

    @abstractmethod
    def shape(self, cell: Cell) -> Hashable:
        """Return what decides a cell's algorithm. Cells of one shape and horizon share a batch."""

    @abstractmethod
    def algorithm(self, shape: Any) -> Algorithm:
        """Return the algorithm of a shape, on host arrays."""

    @abstractmethod
    def referee(self) -> Referee:
        """Return the referee, in float64."""

    @abstractmethod
    def dynamics(self, cell: Cell) -> Dynamics:
        """Return a cell's update for the predictor, or raise NotPredictable."""

    @abstractmethod
    def claims(self, cell: Cell) -> dict[str, tuple[float | None, float]]:
        """Return each judged variable's claimed exponent of T, or None, and the power of log T beside it."""

    def add_outcomes(self, job: Job, values: dict[str, NDArray]) -> None:
        """Turn a job's raw values, in place, into those to store."""

    def finish(self, result: xr.Dataset) -> xr.Dataset:
        """Return the result in its final form, and add any notes on it."""
        if (share := float(result["projected_share"].mean("seed").max())) > HELD_UP:
            self.notes.append(f"The projection acts on up to {share:.0%} of the steps. {self.radius_advice(result)}")
        return result

    def radius_advice(self, result: xr.Dataset) -> str:
        return "Try --radius inf."

    def code(self) -> str:
        """Return a description of any code outside this package that the numbers depend on."""
        return ""


def scalar(value: float, dtype: Any = np.float64) -> Any:
    """Return a number as a host array, so that it is traced with a fixed dtype."""
    return np.array(value, dtype)
