"""The checks on a rule's names, and on what its functions return. Each message names the function at fault."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ac_gq_jax.core.clock import Clock
from ac_gq_jax.core.general_settings import GENERAL_SETTINGS
from ac_gq_jax.core.rule import Diagnostic, Diagnostics, Params, Rule
from ac_gq_jax.core.settings import Values, flag
from ac_gq_jax.errors import TRACED, InputError, explain

NAME = re.compile(r"[^\W\d_][\w-]*")
# What `run` and its command take beside the settings.
COMMAND = ("algorithm", "case", "config", "coordinator", "force", "help", "latex", "out", "process_id", "processes")
REDUCTIONS = ("mean", "rms", "max", "last")


def check_setting_names(settings: Mapping[str, Any]) -> None:
    """Refuse a name that makes no flag, or the flag of something else."""
    switches = (f"no_{name}" for name, one in GENERAL_SETTINGS.items() if isinstance(one.default, bool))
    taken = set(map(flag, [*COMMAND, *GENERAL_SETTINGS, *switches, "horizon"]))
    for name, declared in settings.items():
        check_name("setting", name)
        if name in GENERAL_SETTINGS and (declared is None or getattr(declared, "general", False)):
            continue
        if flag(name) in taken:
            raise InputError(f"The rule's setting {name!r} has a name that is already in use. Choose another.")
        taken.add(flag(name))


def check_name(kind: str, name: Any) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise InputError(
            f"The rule's {kind} {name!r} needs a name of letters, digits and underscores, led by a letter."
        )


def call(role: str, function: Callable, *arguments: Any, hint: str = "") -> Any:
    """Call one of a rule's functions. Its own InputError is a refusal that it means."""
    try:
        return function(*arguments)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, jax.errors.JAXTypeError):
            hint += f" {TRACED}"
        raise InputError(f"The rule's {role} failed: {explain(error)}{hint}") from error


def shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.shape, tree)


def check_entries(rule: Rule, params: Params) -> None:
    for name in params:
        check_name("parameter", name)
    for what in ("fast", "memory"):
        check_among(what, getattr(rule, what), params)
    if both := set(rule.fast) & set(rule.memory):
        raise InputError(f"The rule's {sorted(both)} cannot be both fast and memory: memory is not stepped.")


def check_among(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(names) - set(known):
        raise InputError(f"The rule's {what} names {sorted(unknown)}, which is not among {list(known)}.")


def check_like_start(role: str, params: Params, returned: Params, hint: str = "") -> None:
    if (jax.tree.structure(returned), shapes(returned)) != (jax.tree.structure(params), shapes(params)):
        raise InputError(
            f"The rule's {role} returns shapes {shapes(returned)}, unlike its start's: {shapes(params)}.{hint}"
        )
    for name in params:
        for old, new in zip(jax.tree.leaves(params[name]), jax.tree.leaves(returned[name]), strict=True):
            if not np.can_cast(new.dtype, old.dtype, "same_kind") and old.dtype.kind != "f":
                raise InputError(
                    f"The rule's memory {name!r} starts as {old.dtype}, and its {role} returns {new.dtype}. "
                    "Start it in that type: 0.0, say, in place of 0."
                )


def check_position(first: Any, later: Any) -> None:
    first, later = (jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", one) for one in (first, later))
    if first != later:
        raise InputError(f"The rule's sampler starts at a position of {first}, and moves to one of {later}.")


def check_numbers(role: str, returned: Any) -> None:
    for leaf in jax.tree.leaves(returned):
        if jnp.issubdtype(leaf.dtype, jnp.complexfloating):
            raise InputError(f"The rule's {role} returns complex numbers. Return their real part, or both parts.")
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            raise InputError(f"The rule's {role} returns a random key. Keep jax.random.key_data(key) instead.")


def check_diagnostics(declared: Any) -> None:
    if not isinstance(declared, Mapping) or not all(isinstance(one, Diagnostic | None) for one in declared.values()):
        raise InputError("The rule's diagnostics must be a dict such as {'size': Diagnostic(function)}.")
    for name, one in declared.items():
        check_name("diagnostic", name)
        if one and not callable(one.reduce) and one.reduce not in REDUCTIONS:
            raise InputError(f"The diagnostic {name!r} must reduce by {', '.join(REDUCTIONS)} or a function.")


def check_dims(declared: Diagnostics, measured: Mapping[str, Any]) -> None:
    for name, one in declared.items():
        if one and one.dims is not None and (isinstance(one.dims, str) or len(one.dims) != measured[name].ndim):
            raise InputError(
                f"The diagnostic {name!r} has shape {measured[name].shape}, so its dims must be a tuple of "
                f"{measured[name].ndim} names, and not {one.dims!r}."
            )


def check_clock(clock: Any, settings: Values) -> None:
    if not isinstance(clock, Clock):
        raise InputError('The rule\'s clock must be a Clock, such as Every("inner_steps").')
    updates, hint = np.arange(1, 65), " It may read only static settings, such as Setting(10, static=True)."
    ends = np.asarray(call("clock", clock.ticks, settings, updates, hint=hint), int)
    counted = call("clock", clock.updates, settings, jnp.asarray([ends - 1, ends]))
    if (np.diff(ends, prepend=0) < 1).any() or not np.array_equal(counted, [updates - 1, updates]):
        raise InputError(
            "The rule's clock must give each update a whole number of ticks, and `updates` must undo `ticks`."
        )


def check_errors(residuals: Mapping[str, Any], errors: Mapping[str, Any]) -> None:
    for name, vector in residuals.items():
        check_name("error", name)
        if shapes(vector) == ():
            raise InputError(
                f"The rule's residuals returns a scalar for {name!r}. Return the vector whose squared norm is the "
                "error, or return the error itself from `errors`."
            )
    for name, error in errors.items():
        check_name("error", name)
        if shapes(error) != ():
            raise InputError(f"The rule's errors returns shape {shapes(error)} for {name!r}, and must return a scalar.")
        if name in residuals:
            raise InputError(f"The rule's residuals and errors both return {name!r}. Rename one.")


def check_policy(table: Any, available: Any) -> None:
    weights = np.where(available, table, 0)
    if (bad := ~((weights >= 0).all(-1) & np.isfinite(weights).all(-1) & weights.any(-1))).any():
        state = int(bad.argmax())
        raise InputError(
            f"The rule's policy returns {np.array2string(table[state], precision=3)} in state {state}, at the start. "
            "It must return probabilities, not logits or their logarithms, with some on an available action."
        )
