"""A user's rule is checked before anything runs, one function at a time, so that a mistake is reported against it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal

from ac_gq_jax.core.bound_rule import BoundRule, Program
from ac_gq_jax.core.engine import Numbers
from ac_gq_jax.core.general_settings import RUN, YIELDING
from ac_gq_jax.core.rule import ROLES, Params, Rule, Task
from ac_gq_jax.core.samplers import blank_sample
from ac_gq_jax.core.settings import flag
from ac_gq_jax.errors import TRACED, InputError, explain
from ac_gq_jax.jax_tools.callbacks import calls_back, returns_from_python, with_full_precision
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.jax_tools.indexing import may_slip
from ac_gq_jax.jax_tools.jaxprs import equations
from ac_gq_jax.jax_tools.pytrees import shapes_of

NAME = re.compile(r"[^\W\d_][\w-]*")
# What `run` and its command take beside the settings.
COMMAND = ("algorithm", "case", "config", "coordinator", "force", "help", "out", "process_id", "processes")


def check_setting_names(names: Iterable[str]) -> None:
    """Refuse a name that makes no flag, or the flag of something else."""
    ours = [*COMMAND, *(name for name in RUN if name not in YIELDING), "horizon", "no_predict", "no_rescale_rewards"]
    taken = set(map(flag, ours))
    for name in names:
        check_name("setting", name)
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
        hint += f" {TRACED}" * isinstance(error, jax.errors.JAXTypeError)
        raise InputError(f"The rule's {role} failed: {explain(error)}{hint}") from error


def prepare(rule: Rule, task: Task) -> Any:
    """Return what `prepare` solves, as host arrays."""
    solved = jax.tree.map(np.asarray, call("prepare", rule.prepare, task)) if rule.prepare else None
    if any(leaf.dtype.kind not in "biufc" for leaf in jax.tree.leaves(solved)):
        raise InputError("The rule's prepare must return numbers or dense arrays, alone or in a dict or a tuple.")
    return solved


class Inspector:
    """Checks one sweep's rule, once for each program."""

    def __init__(self) -> None:
        self.programs: dict[Any, Program] = {}

    def identify(self, bound: BoundRule, numbers: Numbers, sampling: str) -> BoundRule:
        """Return the rule, known by what its functions compute now, and not by which objects they are."""
        leaves, structure = jax.tree.flatten(shapes_of(bound))
        if (key := (structure, *leaves)) not in self.programs:
            self.programs[key] = _identified(bound.program, _check_functions(bound, numbers, sampling))
        bound = replace(bound, program=self.programs[key])
        if bound.rule.policy:
            _check_policy(np.asarray(_first_policy(bound, numbers)), bound.shared.mdp.available)
        return bound


def _identified(program: Program, traces: list[tuple[Jaxpr, str]]) -> Program:
    rule, operations = program.rule, [one for jaxpr, _ in traces for one in equations(jaxpr)]
    if opaque := any(map(returns_from_python, operations)):
        widened: Any = {role: with_full_precision(getattr(rule, role), role) for role in ROLES if getattr(rule, role)}
        rule = replace(rule, **widened)
    arrays = [array for jaxpr, _ in traces for array in _literal_arrays(jaxpr)]
    return replace(
        program,
        rule=rule,
        code=digest(*(text for _, text in traces), *arrays, repr((rule.fast, rule.memory))),
        indexes=any(may_slip(jaxpr) for jaxpr, _ in traces),
        token=object() if any(calls_back(one) or one.effects for one in operations) else None,
        opaque=opaque,
    )


def _literal_arrays(jaxpr: Jaxpr) -> Iterator[bytes]:
    """Under `jax_use_simplified_jaxpr_constants`, the arrays that a function closes over are not in its text."""
    for one in [*jaxpr.outvars, *(one for equation in equations(jaxpr) for one in equation.invars)]:
        if isinstance(one, Literal):
            is_key = jnp.issubdtype(jax.typeof(one.val).dtype, jax.dtypes.prng_key)
            yield np.asarray(jax.random.key_data(one.val) if is_key else one.val).tobytes()


def _check_functions(bound: BoundRule, numbers: Numbers, sampling: str) -> list[tuple[Jaxpr, str]]:
    """Return each function's trace, and the text of its program."""
    rule, traces = bound.rule, []

    def traced(role: str, *arguments: Any, hint: str = "") -> Any:
        def function(bound: BoundRule, numbers: Numbers, index: Any, word: Any, *rest: Any) -> Any:
            return getattr(rule, role)(bound.task(numbers, index, word), *rest)

        hint += " Its prepare returns None." * (bool(rule.prepare) and bound.shared.solved is None)
        # Without its unused inputs, a function of `sample.state` has the text of the same one of `sample.action`.
        whole = jax.jit(function, keep_unused=True)
        trace = call(role, whole.trace, bound, numbers, np.int64(0), np.uint32(0), *arguments, hint=hint)
        lowered = call(role, trace.lower)
        traces.append((trace.jaxpr.jaxpr, lowered.as_text() + str(jax.tree.structure(lowered.out_info))))
        for leaf in jax.tree.leaves(lowered.out_info):
            if jnp.issubdtype(leaf.dtype, jnp.complexfloating):
                raise InputError(f"The rule's {role} returns complex numbers. Return their real part, or both parts.")
            if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                raise InputError(f"The rule's {role} returns a random key. Keep jax.random.key_data(key) instead.")
        if role != "policy" and not (isinstance(lowered.out_info, dict) and jax.tree.leaves(lowered.out_info)):
            raise InputError(f"The rule's {role} must return a dict of arrays, such as {{'theta': ...}}.")
        return lowered.out_info

    if not (rule.residuals or rule.errors):
        raise InputError("The rule has nothing to measure. Give it `residuals`, `errors` or both.")
    _check_entries(rule, traced("start", jax.random.key(0)))
    params = bound.param_shapes(numbers)
    hint = " Under synchronous sampling, the fields of a sample have shape (S, A)." * (sampling == "synchronous")
    _check_update(params, traced("update", params, blank_sample(bound, sampling), hint=hint), hint)
    for name in traced("output", params) if rule.output else ():
        check_name("output", name)
    view = jax.eval_shape(
        lambda bound, numbers, params: bound.view(bound.task(numbers), params), bound, numbers, params
    )
    _check_errors(*(traced(role, view) if getattr(rule, role) else {} for role in ("residuals", "errors")))
    if rule.policy and (shape := _shapes(traced("policy", params, np.int32(0)))) != (bound.shared.mdp.actions,):
        raise InputError(f"The rule's policy returns shape {shape}, and must return ({bound.shared.mdp.actions},).")
    return traces


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.shape, tree)


def _check_entries(rule: Rule, params: Params) -> None:
    for name in params:
        check_name("parameter", name)
    for what in ("fast", "memory"):
        check_among(what, getattr(rule, what), params)
    if both := set(rule.fast) & set(rule.memory):
        raise InputError(f"The rule's {sorted(both)} cannot be both fast and memory: memory is not stepped.")


def check_among(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(names) - set(known):
        raise InputError(f"The rule's {what} names {sorted(unknown)}, which is not among {list(known)}.")


def _check_update(params: Params, returned: Params, hint: str) -> None:
    if (jax.tree.structure(returned), _shapes(returned)) != (jax.tree.structure(params), _shapes(params)):
        raise InputError(
            f"The rule's update returns shapes {_shapes(returned)}, unlike its start's: {_shapes(params)}.{hint}"
        )
    for name in params:
        for old, new in zip(jax.tree.leaves(params[name]), jax.tree.leaves(returned[name]), strict=True):
            if not np.can_cast(new.dtype, old.dtype, "same_kind") and old.dtype.kind != "f":
                raise InputError(
                    f"The rule's memory {name!r} starts as {old.dtype}, and its update returns {new.dtype}. "
                    "Start it in that type: 0.0, say, in place of 0."
                )


def _check_errors(residuals: Mapping[str, Any], errors: Mapping[str, Any]) -> None:
    for name, vector in residuals.items():
        check_name("error", name)
        if _shapes(vector) == ():
            raise InputError(
                f"The rule's residuals returns a scalar for {name!r}. Return the vector whose squared norm is the "
                "error, or return the error itself from `errors`."
            )
    for name, error in errors.items():
        check_name("error", name)
        if _shapes(error) != ():
            raise InputError(
                f"The rule's errors returns shape {_shapes(error)} for {name!r}, and must return a scalar."
            )
        if name in residuals:
            raise InputError(f"The rule's residuals and errors both return {name!r}. Rename one.")


@jax.jit
def _first_policy(bound: BoundRule, numbers: Numbers) -> Any:
    task, policy = bound.task(numbers), bound.rule.policy
    assert policy is not None
    params = bound.start(task, jax.random.key(0))
    return jax.vmap(lambda state: policy(task, params, state))(jnp.arange(task.mdp.states, dtype=jnp.int32))


def _check_policy(table: Any, available: Any) -> None:
    weights = np.where(available, table, 0)
    if (bad := ~((weights >= 0).all(-1) & np.isfinite(weights).all(-1) & weights.any(-1))).any():
        state = int(bad.argmax())
        raise InputError(
            f"The rule's policy returns {np.array2string(table[state], precision=3)} in state {state}, at the start. "
            "It must return probabilities, not logits or their logarithms, with some on an available action."
        )
