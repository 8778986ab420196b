"""MDPs from named arrays, dense or sparse."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.layouts import AXES, could_be, named_layout, offer, refuse_rivals, sizes, spelled, stated_layout
from ac_gq_jax.mdp.limits import require_entries, require_size
from ac_gq_jax.mdp.model import MDP, make_mdp

REQUIRED = ("transition", "reward")
OPTIONAL = (
    *("features", "start", "behaviour", "target", "gamma", "terminal", "theta0", "random_rewards"),
    *("state_names", "action_names", "layout"),
)


def read_arrays(arrays: Mapping[str, Any], layout: str | None) -> MDP:
    """Return the MDP of arrays named as in an .npz file. `layout` orders the dense 3-D transitions and rewards."""
    given = {key: value for key, value in arrays.items() if value is not None}
    check_keys(given)
    layout = stated_layout(given.pop("layout", None), layout)
    shapes = {key: _shape(key, value) for key, value in given.items()}
    if len(shapes["transition"]) == 2:  # one action, so there is no order to doubt
        check_shapes(shapes, "sas")
        return make_mdp(_dense(given.pop("transition")), _dense(given.pop("reward")), **given)
    per_action = [key for key in REQUIRED if _per_action(given[key], layout)]
    known = {key: named for key in REQUIRED if (named := named_layout(given[key]))} | dict.fromkeys(per_action, "ass")
    loose = [key for key in REQUIRED if key not in known and len(shapes[key]) == 3]
    # A dense array beside matrices per action has their order, as in pymdptoolbox, if its shape allows.
    order = layout or ("ass" if per_action and shapes["transition"] == shapes["reward"] else "sas")
    layouts = dict.fromkeys(REQUIRED, order) | known
    _check_reward_shape(shapes["reward"], layouts["reward"], *check_shapes(shapes, layouts["transition"]))

    dense: dict[str, Any] = {key: _dense(given[key]) for key in REQUIRED}
    ordered = {key: array.transpose(AXES[layouts[key]]) for key, array in dense.items() if array.ndim == 3}
    try:
        mdp = make_mdp(**given | dense | ordered)
    except InputError as error:
        if "transition" in known or could_be(dense["transition"], order):
            raise
        raise InputError(f"{error}{offer([other for other in AXES if could_be(dense['transition'], other)])}") from None
    if layout is None:
        refuse_rivals({key: dense[key] for key in loose}, order)
    return mdp


def check_keys(keys: Collection[str]) -> None:
    """Refuse missing arrays, and unknown ones, which might have been meant to change the MDP."""
    known = f"An MDP has the arrays {' and '.join(REQUIRED)}, and may have {', '.join(OPTIONAL)}."
    if unknown := [repr(key) for key in keys if key not in REQUIRED + OPTIONAL]:
        raise InputError(f"Unknown array {', '.join(unknown)}: rename or remove it. {known}")
    if missing := [key for key in REQUIRED if key not in keys]:
        raise InputError(f"There is no {' or '.join(missing)} array. {known}")


def check_shapes(shapes: Mapping[str, tuple[int, ...]], layout: str) -> tuple[int, int]:
    """Return S and A. Refuse a wrong layout or too large an MDP, from the shapes alone."""
    shape = shapes["transition"]
    if not (size := sizes((shape[0], 1, shape[1]), "sas") if len(shape) == 2 else sizes(shape, layout)):
        others = [other for other in AXES if sizes(shape, other)]
        wanted = f"{spelled(layout)}, or (S, S) for one action"
        raise InputError(f"transition must have shape {wanted}, but has {shape}.{offer(others)}")
    require_size(*size)
    for key, shape in shapes.items():
        require_entries(math.prod(shape), f"{key}, of shape {shape},")
    return size


def _check_reward_shape(shape: tuple[int, ...], layout: str, states: int, actions: int) -> None:
    if shape not in ((states,), (states, actions)) and sizes(shape, layout) != (states, actions):
        full = tuple(actions if axis == "a" else states for axis in layout)
        raise InputError(
            f"reward must have shape (S,) = {(states,)}, (S, A) = {(states, actions)} or, with --layout {layout}, "
            f"{full}, but has {shape}."
        )


def _boxed(value: Any) -> bool:
    """Say whether this holds arrays that NumPy does not see as one: an object array, or a list of sparse matrices."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim > 0 and value.size > 0
    return isinstance(value, list | tuple) and any(map(sparse.issparse, value))


def _per_action(value: Any, layout: str | None) -> bool:
    """Say whether this holds a matrix for each action. Sparse ones always do; dense ones yield to a named layout."""
    if not _boxed(value) or np.ndim(value[0]) != 2 or getattr(value, "ndim", 1) != 1:
        return False
    return layout is None or any(map(sparse.issparse, value))


def _shape(key: str, value: Any) -> tuple[int, ...]:
    if _boxed(value):
        shapes = sorted({_shape(key, part) for part in value})
        if len(shapes) > 1:
            raise InputError(f"The parts of {key} must be alike, but have shapes {shapes[0]} and {shapes[1]}.")
        return (len(value), *shapes[0])
    try:
        return tuple(map(int, np.shape(value)))
    except ValueError as error:
        raise InputError(f"{key} must be a rectangular array of real numbers.") from error


def _dense(value: Any) -> NDArray:
    if _boxed(value):
        return np.stack([_dense(part) for part in value])
    return value.toarray() if sparse.issparse(value) else np.asarray(value)
