"""What some built-in rules need beyond the protocol. It stays private until users need it too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ac_gq_jax.core.engine import Clock, Engine, Law, Sampler
from ac_gq_jax.core.settings import Option, Values


class Theory(NamedTuple):
    """What the predictor follows in a rule's place.

    Attributes:
        settings: those that differ from the cell's.
        batch: how many samples one update averages.
        starts: (task) -> equally likely params, stacked, in place of draws of `start`.
        outside: (task, params, radius) -> whether the projection would act, from what the errors read alone.
        spent: the static settings that only `prepare` reads, so that their values can share programs.
    """

    settings: Values
    batch: float = 1
    starts: Callable[[Any], Any] | None = None
    outside: Callable[[Any, Any, Any], Any] | None = None
    spent: tuple[str, ...] = ()


class Caveat(NamedTuple):
    """Where the stored mask `variable` is true, a slow curve of these errors proves nothing, for this reason."""

    variable: str
    errors: tuple[str, ...]
    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Hooks:
    """Each is optional.

    Attributes:
        general: changes to the settings that every rule takes. None removes one.
        on_policy: whether the behaviour policy plays no part, and one-hot features feed a network.
        derive: (every cell's settings) -> for each, the values that its run takes in place of some, and further static
            ones, such as the size of a buffer.
        twins: (a cell's settings) -> by a prefix for their errors, the changed settings of runs that share its seeds.
        specialise: (a cell's settings) -> the rule that runs it, such as a variant.
        notes: (task) -> what to tell the user before the run.
        clock: how samples and updates are counted.
        sampler: (task, sampling) -> a sampler of the rule's own.
        law: (task, sampling) -> the finite law of its samples.
        engine: (bound rule, sampler) -> a faster engine. A test holds it to the plain one.
        project: (task, params, radius) -> the params in their ball, and whether they are on its sphere. It also acts
            on the start.
        mean: (task, params) -> the exact mean of `update`, in closed form.
        measured_with: the only static settings that measuring reads. More jobs then share its program.
        measures: (task, params) -> what else to record along a run.
        outcome: (task, params) -> what to store at the end, in place of each entry's `final_NAME`.
        summarise: (bound rule, lanes, the runs' keys, the measures by run and record, weights) -> what to store of
            the measures, in place of each one's curve and average.
        dims: (settings) -> the dimensions of what is stored beyond scalars.
        finish: (result, a way to lay a function of (task, settings) out by cell) -> the result with what is derived
            from it, and notes.
        radius_advice: (a cell's result, task, settings) -> what to try when the projection holds it up.
        theory: (a cell's settings) -> what the predictor follows. It may raise NotPredictable.
        axes: other dimensions to fit along by default, each with the (exponent, log power) claimed by name.
        caveats: what withdraws a verdict.
    """

    general: Mapping[str, Option | None] = field(default_factory=dict)
    on_policy: bool = False
    derive: Callable[[list[Values]], list[Values]] | None = None
    twins: Callable[[Values], dict[str, Values]] | None = None
    specialise: Callable[[Values], Any] | None = None
    notes: Callable[[Any], list[str]] | None = None
    clock: Clock = field(default_factory=Clock)
    sampler: Callable[[Any, str], Sampler] | None = None
    law: Callable[[Any, str], Law] | None = None
    engine: Callable[[Any, Any], Engine] | None = None
    project: Callable[[Any, Any, Any], tuple[Any, Any]] | None = None
    mean: Callable[[Any, Any], Any] | None = None
    measured_with: tuple[str, ...] | None = None
    measures: Callable[[Any, Any], dict[str, Any]] | None = None
    outcome: Callable[[Any, Any], dict[str, Any]] | None = None
    summarise: Callable[..., dict[str, Any]] | None = None
    dims: Callable[[Values], Mapping[str, tuple[str, ...]]] | None = None
    finish: Callable[[Any, Callable], tuple[Any, list[str]]] | None = None
    radius_advice: Callable[[Any, Any, Values], str] | None = None
    theory: Callable[[Values], Theory] | None = None
    axes: Mapping[str, Mapping[str, tuple[float, float]]] = field(default_factory=dict)
    caveats: tuple[Caveat, ...] = ()
