"""The three private fields of a `Rule`, by which a built-in one saves time. No other module reads them."""

from dataclasses import replace

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.clock import SINGLE_LOOP
from ac_gq_jax.core.engine import Engine
from ac_gq_jax.core.means import ExactMean
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.core.settings import Values
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.core.variants import unbatched


def fast_path(bound: BoundRule, sampler: Sampler) -> Engine | None:
    """Return a rule's own faster engine, if it has one for these samples and steps."""
    if bound.rule._fast_path is None or isinstance(sampler, ExactMean) or bound.program.steppers:
        return None
    return bound.rule._fast_path(bound, sampler)


def referee(bound: BoundRule) -> BoundRule:
    """Return the rule with only the settings that measuring reads, so that more jobs share that program."""
    if bound.rule._measured_with is None:
        return bound
    static = tuple(item for item in bound.program.static if item[0] in bound.rule._measured_with.value)
    program = replace(bound.program, rule=replace(bound.rule, clock=SINGLE_LOOP), static=static, steppers=())
    return BoundRule(bound.shared._replace(settings={}), program)


def theory(rule: Rule, settings: Values) -> Theory:
    """Return what the predictor follows for a cell, or raise NotPredictable."""
    variant = unbatched(rule, settings)
    if rule._theory is None:
        return variant
    own = rule._theory(settings)
    return own._replace(settings=own.settings | variant.settings, batch=variant.batch)
