"""What may take the place of a plain step: a step size that is a function of t, and an Optax optimiser."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ac_gq_jax.core.parsers import Function, word_or_function
from ac_gq_jax.core.rule import Params, Rule
from ac_gq_jax.core.settings import Setting, Values, flag
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.jaxprs import reads, trace

OPTIMIZERS = {"adam": optax.adam, "adagrad": optax.adagrad, "rmsprop": optax.rmsprop}
OPTIMIZER_OF = {"alpha": "optimizer", "beta": "fast_optimizer"}
_optimizer = word_or_function("sgd", *OPTIMIZERS, of="a step size to an Optax transformation")


class Stepper(NamedTuple):
    """How the entries of one timescale move. With neither part, the step is plain."""

    schedule: Function | None = None
    optimizer: str | Function | None = None

    def first_state(self, size: Array, weights: Params) -> Any:
        """Return the optimiser's first state."""
        return _stored(self._transformation(size).init(weights))

    def optimise(self, size: Array, weights: Params, direction: Params, state: Any) -> tuple[Params, Any]:
        """Return the next weights and state. Optax descends, so its gradient is the direction's negative."""
        transformation = self._transformation(size)
        kinds = jax.eval_shape(transformation.init, weights)
        changes, later = transformation.update(optax.tree.scale(-1, direction), _restored(state, kinds), weights)
        later = jax.tree.map(_in_type_of, state, _stored(later))
        return optax.apply_updates(weights, changes), later  # type: ignore[return-value]

    def reads_step(self, weights: Params) -> tuple[bool, bool]:
        """Say whether the optimiser's first state depends on the step size, and whether its first step does."""

        def first_step(size: Array, weights: Params) -> tuple[Any, Params]:
            state = self.first_state(size, weights)
            return state, self.optimise(size, weights, weights, state)[0]

        traced = trace(first_step, jax.ShapeDtypeStruct((), jnp.result_type(float)), weights)
        (state, moved), size = traced.results, traced.arguments[0]
        return reads(traced, state, size), reads(traced, moved, size)

    def _transformation(self, size: Array) -> optax.GradientTransformation:
        make: Any = self.optimizer.call if isinstance(self.optimizer, Function) else OPTIMIZERS[str(self.optimizer)]
        if not hasattr(made := make(size), "init") or not hasattr(made, "update"):
            raise InputError(f"An optimizer must return an Optax transformation, and not a {type(made).__name__}.")
        return made


def _in_type_of(old: Array, new: Array) -> Array:
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise InputError(f"An optimizer's state starts as {old.dtype} and becomes {new.dtype}. Start it as 0.0, not 0.")
    return new.astype(old.dtype)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _stored(state: Any) -> Any:
    """A checkpoint holds plain arrays, so a random key is carried as its words."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf), state)


def _restored(state: Any, kinds: Any) -> Any:
    def restored(leaf: Array, kind: Any) -> Array:
        return jax.random.wrap_key_data(leaf, dtype=kind.dtype) if _is_key(kind) else leaf

    return jax.tree.map(restored, state, kinds)


def moving_steps(rule: Rule) -> list[str]:
    """Return the step sizes by which a rule moves anything."""
    still = getattr(rule.settings.get("alpha"), "fixed", False) and rule.settings["alpha"].default == 0
    return [step for step, moves in (("alpha", not still), ("beta", rule.fast)) if moves]


def optimizer_settings(rule: Rule) -> dict[str, Setting]:
    """Return `--optimizer` and `--fast-optimizer`, unless the rule has taken one of those names."""
    if not set(map(flag, rule.settings)).isdisjoint(map(flag, OPTIMIZER_OF.values())):
        return {}

    def setting(step: str, other: str) -> Setting:
        # Alone, one that steps nothing would leave the whole run plain.
        idle = (lambda values: values[other] != "sgd", f"a step {step}, and this rule has none. Use {flag(other)}")
        text = f"sgd, {', '.join(OPTIMIZERS)} or FILE.py:NAME, with the step {step}"
        needs = None if step in moving_steps(rule) else idle
        return Setting("sgd", text, parse=_optimizer, needs=needs, takes_functions=True)

    return {"optimizer": setting("alpha", "fast_optimizer"), "fast_optimizer": setting("beta", "optimizer")}


def steppers(rule: Rule, settings: Values) -> tuple[tuple[str, Stepper], ...]:
    """Return a cell's steppers that are not plain, each with the name of its step."""
    found, offered = {}, optimizer_settings(rule)
    for step in moving_steps(rule):
        optimizer = settings[OPTIMIZER_OF[step]] if offered else "sgd"
        schedule = settings[step] if isinstance(settings[step], Function) else None
        found[step] = Stepper(schedule, None if optimizer == "sgd" else optimizer)
    return tuple((step, one) for step, one in found.items() if one != Stepper())


def without_powers(rule: Rule, given: Mapping[str, Any], steps: list[str]) -> Values:
    """Return the settings that go with these steps, which are functions of t: each is then the step itself."""
    if "beta" in steps and not rule.fast:
        raise InputError("The rule has no fast weights, so it takes no --beta.")
    others = [f"{step}_{part}" for step in steps for part in ("power", "decay")]
    if clashing := [name for name in others if np.any(given.get(name))]:
        raise InputError(f"A function of t is the step itself, so it takes no {flag(clashing[0])}.")
    return dict.fromkeys(others, 0.0)
