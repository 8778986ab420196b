"""The one way to write an algorithm."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.core.clock import SINGLE_LOOP, Clock
from ac_gq_jax.core.settings import Values
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling.transitions import Transition

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

    from ac_gq_jax.core.sampling import PolicyTable, Sampler

Params = dict[str, Any]
Numbers = dict[str, Any]  # those in which runs may differ. They are traced, so new values compile nothing
Sample = Transition
Exponents = float | Mapping[str, float | None] | None
AxisClaims = Mapping[str, tuple[float, float] | None]
ROLES = ("start", "policy", "update", "mean", "project", "output", "residuals", "errors")  # the traced functions

# Fields that stand for others, and are dropped when one of those is replaced.
STANDS_FOR = {
    "mean": ("update", "policy", "sampler"),
    "_fast_path": ("start", "update", "project", "output", "policy", "sampler", "clock", "fast", "memory", "settings"),
    "_theory": ("start", "update", "project", "output", "policy", "sampler", "residuals", "errors", "settings"),
    "_measured_with": ("residuals", "errors", "diagnostics"),
}


class Task(NamedTuple):
    """What a rule's functions are told.

    Attributes:
        mdp: the MDP that is sampled. Its terminal states lead back to the start. Along a chain, the states that
            cannot be reached count as terminal.
        features: its (S, A, N) features. They are 0 at terminal states, so that no value is learnt or
            bootstrapped there. Under synchronous sampling they are 0 for unavailable actions too.
        gamma: the discount.
        law: the (S, A) law of the pairs that are sampled: the behaviour policy's `stationary_law`.
        settings: this run's value of each of the rule's own settings.
        step: t, the count of updates so far, as a float. It is 0 outside `update`, `policy` and `project`.
        solved: what `prepare` returned.
        horizon: T, as a whole number. `prepare` is not told it.
        tick: for an update of several calls: `number` counts the calls so far, `updates` is t as a whole number, and
            `completes` says whether this call ends an update.
        key: a fresh random key at each call of `update`. The other functions get None.
        between_episodes: whether this call of `update` leaves a terminal state. It changes only memory, and is no step.
    """

    mdp: MDP
    features: Array
    gamma: Array
    law: Array
    settings: dict[str, Any]
    step: Array
    solved: Any = None
    horizon: Any = None
    tick: Any = None
    key: Any = None
    between_episodes: Any = None


class Records(NamedTuple):
    """One run's records of a diagnostic, on the host.

    Attributes:
        values: along the first axis. The last is at T.
        weights: of the others, in a time average.
        task, radius: the run's.
        key: the one that its `start` was given.
    """

    values: NDArray
    weights: NDArray
    task: Task
    radius: float
    key: Array


@dataclass(frozen=True)
class Diagnostic:
    """Something to store of a run that is no error, and gets no verdict.

    Attributes:
        measure: (task, params) -> an array, from what the errors are given.
        dims: the names of its axes.
        reduce: what is stored under its name. `mean` and `rms` are over time: they store `NAME_curve`, and `NAME` too
            if it is a number. `max` is over the records, and `last` is at T. A function takes a run's `Records`, and
            returns a number.
    """

    measure: Callable[[Task, Params], Array]
    _: KW_ONLY
    dims: tuple[str, ...] | None = None
    reduce: Literal["mean", "rms", "max", "last"] | Callable[[Records], float] = "mean"


Diagnostics = Mapping[str, Diagnostic | None]


class Caveat(NamedTuple):
    """Where the stored mask `variable` is true, a slow curve of these `errors` proves nothing, for this `reason`."""

    variable: str
    errors: tuple[str, ...]
    reason: str


@dataclass(frozen=True, eq=False)
class StandIn:
    """A field's value, with those of the fields that it stood for when it was given."""

    value: Any
    given_with: tuple

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """An algorithm, as pure JAX functions for one seed and one sample. `params` is a dict of arrays or pytrees.

    Attributes:
        prepare: (task) -> any pytree of arrays, which the other functions read as `task.solved`. It runs once for each
            cell, on the host in float64, so it may use NumPy and SciPy.
        start: (task, key) -> params.
        update: (task, params, sample) -> the direction, shaped like params. Step sizes are applied outside.
        output: (task, params) -> what the rule would return if it stopped now, such as an average. Errors are given
            this in place of params, and its entries are stored as `final_NAME`.
        residuals: (task, params) -> {name: vector}. Each vector's squared norm is an exact error.
        errors: (task, params) -> {name: scalar}, for errors of any other form.
        rate: the claimed exponent of T, for every error or by name, or a function that returns it from a cell's
            settings. Those include `tabular`: whether the features are a table. None gives slopes without verdicts.
        log_power: the power of log T in that claim, or such a function.
        fast: the entries of params that move by beta. The others move by alpha.
        memory: the entries for which `update` returns the new value. They are not stepped or projected.
        settings: the rule's own, each as its default or a `Setting`. Each becomes a flag. Under a general setting's
            name, None takes its flag away, and a changed copy from `GENERAL_SETTINGS` replaces it.
        policy: (task, params, state) -> probabilities of actions, if the rule chooses its own.
        defaults: other defaults for the settings of `run`, such as an MDP. One may be a function of the others.
        fallbacks: the `gamma` and `features` for an MDP that has none of its own.
        project: (task, params, radius) -> the params, projected. It acts on the start and after each step, also
            where the radius is infinite. By default the stepped entries are projected together, around 0.
        mean: (task, params) -> the exact mean of `update` in closed form, to spare a sum over all samples. It is
            dropped when `update`, `policy` or `sampler` is replaced.
        sampler: (task, sampling, policy) -> a `Sampler` of the rule's own, made on the host. `policy` is None, or
            gives the table of the rule's `policy` from (task, params).
        clock: how calls of `update` count towards T, such as `Every("inner_steps")`.
        diagnostics: a `Diagnostic` by name, or a function that returns them from the static settings. One that is
            called `final_NAME` replaces that entry's, and None leaves it out.
        twins: (settings) -> for each prefix, changed settings. Those runs share the seeds, and their errors are stored
            under that prefix.
        review: (result, tasks) -> the result with what follows from it, and notes for the user. `tasks` holds each
            cell's `Task`, with all its settings.
        axes: other dimensions to fit along by default, each with the (exponent, log power) claimed by variable, or
            with a function that returns those from a cell's settings. None gives a variable's slope alone.
        caveats: each `Caveat` that may withdraw a verdict.

    >>> from ac_gq_jax import run
    >>> shrink = Rule(
    ...     start=lambda task, key: {"x": 1.0},
    ...     update=lambda task, params, sample: {"x": -params["x"]},
    ...     errors=lambda task, params: {"size": abs(params["x"])},
    ... )
    >>> run(shrink, alpha=0.5, alpha_power=0, horizons=3, seeds=1)["final_size"].item()
    0.125
    """

    start: Callable[[Task, Array], Params]
    update: Callable[[Task, Params, Any], Params]
    residuals: Callable[[Task, Params], dict[str, Array]] | None = None
    errors: Callable[[Task, Params], dict[str, Array]] | None = None
    output: Callable[[Task, Params], Params] | None = None
    prepare: Callable[[Task], Any] | None = None
    rate: Exponents | Callable[[dict[str, Any]], Exponents] = None
    log_power: float | Callable[[dict[str, Any]], float] = 0.0
    fast: tuple[str, ...] = ()
    memory: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    policy: Callable[[Task, Params, Array], Array] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fallbacks: Mapping[str, Any] = field(default_factory=dict)
    project: Callable[[Task, Params, Array], Params] | None = None
    mean: Callable[[Task, Params], Params] | None = None
    sampler: Callable[[Task, str, "PolicyTable | None"], "Sampler"] | None = None
    clock: Clock = SINGLE_LOOP
    diagnostics: Diagnostics | Callable[[Values], Diagnostics] | None = None
    twins: Callable[[Values], Mapping[str, Values]] | None = None
    review: Callable[["Dataset", "DataArray"], tuple["Dataset", list[str]]] | None = None
    axes: Mapping[str, AxisClaims | Callable[[Values], AxisClaims]] | None = None
    caveats: tuple[Caveat, ...] = ()
    # These three change no run's numbers. `sweep/shortcuts.py` reads them.
    _fast_path: Any = field(default=None, repr=False)
    _theory: Any = field(default=None, repr=False)
    _measured_with: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("fast", "memory"):  # ("trace") is a word, and means ("trace",)
            names = getattr(self, name)
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(names or ()))
        for name in ("settings", "defaults", "fallbacks"):
            if getattr(self, name) is None:
                object.__setattr__(self, name, {})
        for name, others in STANDS_FOR.items():
            value, now = getattr(self, name), tuple(getattr(self, other) for other in others)
            if isinstance(value, StandIn):  # `dataclasses.replace` has carried it over
                object.__setattr__(self, name, value if all(map(operator.is_, value.given_with, now)) else None)
            elif value is not None:
                object.__setattr__(self, name, StandIn(value, now))
