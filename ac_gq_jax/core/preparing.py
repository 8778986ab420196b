"""Calls of a rule's `prepare`: on the host, or where its MDP or its numbers are traced."""

from collections.abc import Collection
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ac_gq_jax.core.rule import Rule, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.core.validation import call
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.callbacks import with_full_precision
from ac_gq_jax.jax_tools.pytrees import fingerprint, in_precision, shapes_of
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.mdp.precision import has_tracer, widen


def prepare(rule: Rule, task: Task) -> Any:
    """Return what `prepare` solves, as host arrays."""
    with on_host():
        solved = jax.tree.map(np.asarray, call("prepare", rule.prepare, task)) if rule.prepare else None
    if any(leaf.dtype.kind not in "biufc" for leaf in jax.tree.leaves(solved)):
        raise InputError("The rule's prepare must return numbers or dense arrays, alone or in a dict or a tuple.")
    return solved


def prepare_traced(rule: Rule, task: Task, numbers: Values, like: Any) -> Any:
    """Return what `prepare` solves with some settings changed to `numbers`. Those and the task's arrays may be traced.

    A `prepare` that needs NumPy is called back on the host, and must then return arrays shaped `like` these. Nothing
    traced can be refused, so there a refusal gives NaN.
    """
    if not rule.prepare:
        return None
    dtype, arrays = jnp.result_type(float), task._replace(settings={}, solved=None, horizon=None)
    like = in_precision(like, dtype)

    def on_numpy(traced: Task | None, numbers: Values) -> Any:
        given, numbers = widen((arrays if traced is None else traced, numbers))
        try:
            solved = prepare(rule, given._replace(settings=task.settings | numbers))
        except InputError:
            return jax.tree.map(lambda leaf: np.full_like(leaf, np.nan if leaf.dtype.kind == "f" else 0), like)
        return jax.tree.map(lambda leaf, wanted: leaf.astype(wanted.dtype), solved, like)

    try:
        in_jax = jax.tree.map(jnp.asarray, in_precision(arrays, dtype))
        return rule.prepare(in_jax._replace(settings=task.settings | numbers))
    except (TypeError, ValueError, IndexError):  # the call below is dropped if nothing reads it
        call_back = with_full_precision(jax.pure_callback, "prepare")
        return call_back(on_numpy, shapes_of(like), arrays if has_tracer(arrays) else None, numbers)


class _Unread:
    """Stands for a number. Any use of it raises."""

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError

    def __bool__(self) -> NoReturn:
        raise TypeError

    def __repr__(self) -> NoReturn:
        raise TypeError


def prepare_reads(rule: Rule, task: Task, names: Collection[str]) -> bool:
    """Say whether what a task has `solved` may depend on any of these settings."""
    without = task._replace(settings=task.settings | dict.fromkeys(names, _Unread()), solved=None, horizon=None)
    try:
        return fingerprint(prepare(rule, without)) != fingerprint(task.solved)
    except InputError:
        return True
