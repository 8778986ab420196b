"""The one way to write an algorithm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxtyping import Array

from ac_gq_jax.core.hooks import Hooks
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling.transitions import Transition

Params = dict[str, Any]
Sample = Transition
Exponents = float | Mapping[str, float | None] | None
ROLES = ("start", "policy", "update", "output", "residuals", "errors")  # a rule's functions that are traced


class Task(NamedTuple):
    """What a rule's functions are told.

    Attributes:
        mdp: the MDP that is sampled.
        features: its (S, A, N) features. In episodes they are 0 at terminal states, so that no value is learnt or
            bootstrapped there. Under synchronous sampling they are 0 for unavailable actions too.
        gamma: the discount.
        law: the (S, A) law of the pairs that are sampled: the behaviour policy's stationary one.
        settings: this run's value of each of the rule's own settings.
        step: t, the count of updates so far, as a float. It is 0 outside `update` and `policy`.
        solved: what `prepare` returned.
        horizon: T, as a whole number. `prepare` is not told it.
        tick: the engine's own counters, which are no part of the protocol.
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
            settings. None gives slopes without verdicts.
        log_power: the power of log T in that claim, or such a function.
        fast: the entries of params that move by beta. The others move by alpha.
        memory: the entries for which `update` returns the new value. They are not stepped or projected.
        settings: the rule's own, each as its default or a `Setting`. Each becomes a flag.
        policy: (task, params, state) -> probabilities of actions, if the rule chooses its own.
        defaults: other defaults for the settings of `run`, such as an MDP. One may be a function of the others.
        fallbacks: the `gamma` and `features` for an MDP that has none of its own.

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
    update: Callable[[Task, Params, Sample], Params]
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
    _hooks: Hooks = field(default=Hooks(), repr=False)

    def __post_init__(self) -> None:
        for name in ("fast", "memory"):  # ("trace") is a word, and means ("trace",)
            names = getattr(self, name)
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(names))
