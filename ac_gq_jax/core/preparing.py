"""Calls of a rule's `prepare`: on the host, or where its MDP or its numbers are traced."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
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

NEEDS_NUMPY = (TypeError, ValueError, IndexError, AttributeError, NotImplementedError)


def prepare(rule: Rule, task: Task) -> Any:
    """Return what `prepare` solves, as host arrays."""
    with on_host():
        solved = jax.tree.map(np.asarray, call("prepare", rule.prepare, task)) if rule.prepare else None
    if any(leaf.dtype.kind not in "biufc" for leaf in jax.tree.leaves(solved)):
        raise InputError("The rule's prepare must return numbers or dense arrays, alone or in a dict or a tuple.")
    return solved


def prepare_traced(rule: Rule, task: Task, numbers: Values, like: Any, *, in_jax: bool = True) -> Any:
    """Return what `prepare` solves with some settings changed to `numbers`. Those and the task's arrays may be traced.

    A `prepare` that needs NumPy, or is not to run `in_jax`, is called back on the host, and must then return arrays
    shaped `like` these. Nothing traced can be refused, so there a refusal gives NaN.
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
        return jax.tree.map(lambda leaf, wanted: leaf.astype(wanted.dtype, casting="same_kind"), solved, like)

    if in_jax:
        with suppress(*NEEDS_NUMPY):
            return _in_jax(rule, task, numbers)
    call_back = with_full_precision(jax.pure_callback, "prepare")  # it is dropped if nothing reads it
    return call_back(on_numpy, shapes_of(like), arrays if has_tracer(arrays) else None, numbers)


def _in_jax(rule: Rule, task: Task, numbers: Values) -> Any:
    assert rule.prepare is not None
    arrays = in_precision(task._replace(settings={}, solved=None, horizon=None), jnp.result_type(float))
    return rule.prepare(jax.tree.map(jnp.asarray, arrays)._replace(settings=task.settings | numbers))


def prepare_traces(rule: Rule, task: Task, names: Collection[str]) -> bool:
    """Say whether `prepare`, with these settings traced, gives what it has `solved`.

    NumPy code can run on JAX's arrays and mean something else, as an update in place or a caught error does.
    """
    with jax.core.eval_context(), on_host():
        try:
            found = jax.jit(partial(_in_jax, rule, widen(task)))({name: task.settings[name] for name in names})
        except NEEDS_NUMPY:
            return False
        traced, solved = (dict(jax.tree.leaves_with_path(one)) for one in (jax.device_get(found), task.solved))
    return all(
        np.shape(traced[path]) == array.shape and np.allclose(traced[path], array, atol=1e-9, equal_nan=True)
        for path, array in solved.items()
        if path in traced
    )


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
