"""MDPs from named arrays, dense or sparse."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.limits import require_entries, require_size
from ac_gq_jax.mdp.model import MDP, make_mdp

REQUIRED = ("transition", "reward")
OPTIONAL = ("features", "start", "behaviour", "gamma", "terminal", "state_names", "action_names")


def read_arrays(arrays: Mapping[str, Any], layout: str) -> MDP:
    """Return the MDP of arrays named as in an .npz file. `layout` orders the dense 3-D transitions and rewards."""
    given = {key: value for key, value in arrays.items() if value is not None}
    check_keys(given)
    layouts = {key: "ass" if _per_action(given[key]) else layout for key in REQUIRED}
    shapes = {key: _shape(key, value) for key, value in given.items()}
    check_shapes(shapes, layouts["transition"])
    for key in REQUIRED:
        dense = _dense(given[key])
        given[key] = np.swapaxes(dense, 0, 1) if layouts[key] == "ass" and len(shapes[key]) == 3 else dense

    states, actions, _ = np.shape(given["transition"])
    if np.shape(given["reward"]) not in ((states, actions), (states, actions, states)):
        full = (actions, states, states) if layouts["reward"] == "ass" else (states, actions, states)
        raise InputError(
            f"reward must have shape (S, A) = {(states, actions)} or, with --layout {layouts['reward']}, {full}, "
            f"but has {shapes['reward']}."
        )
    return make_mdp(**given)


def check_keys(keys: Collection[str]) -> None:
    """Refuse missing arrays, and unknown ones, which might have been meant to change the MDP."""
    known = f"An MDP has the arrays {' and '.join(REQUIRED)}, and may have {', '.join(OPTIONAL)}."
    if unknown := [repr(key) for key in keys if key not in REQUIRED + OPTIONAL]:
        raise InputError(f"Unknown array {', '.join(unknown)}: rename or remove it. {known}")
    if missing := [key for key in REQUIRED if key not in keys]:
        raise InputError(f"There is no {' or '.join(missing)} array. {known}")


def check_shapes(shapes: Mapping[str, tuple[int, ...]], layout: str) -> None:
    """Refuse a wrong layout or too large an MDP, from the shapes alone."""
    shape = shapes["transition"]
    fits = {"sas": len(shape) == 3 and shape[0] == shape[2], "ass": len(shape) == 3 and shape[1] == shape[2]}
    if not fits[layout]:
        other = "ass" if layout == "sas" else "sas"
        hint = f" If it is ordered {_axes(other)}, pass --layout {other}." if fits[other] else ""
        raise InputError(f"transition must have shape {_axes(layout)}, but has {shape}.{hint}")
    require_size(shape[2], shape[layout.index("a")])
    for key, shape in shapes.items():
        require_entries(math.prod(shape), f"{key}, of shape {shape},")


def _axes(layout: str) -> str:
    return f"({', '.join(layout.upper())})"


def _per_action(value: Any) -> bool:
    """Say whether this is a list of sparse matrices, whose order of axes is beyond doubt."""
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim)
    return bool(listed) and any(map(sparse.issparse, value))


def _shape(key: str, value: Any) -> tuple[int, ...]:
    if _per_action(value):
        shapes = sorted({_shape(key, matrix) for matrix in value})
        if len(shapes) > 1:
            raise InputError(f"The matrices of {key} must all be (S, S), but have shapes {shapes[0]} and {shapes[1]}.")
        return (len(value), *shapes[0])
    try:
        return tuple(map(int, np.shape(value)))
    except ValueError as error:
        raise InputError(f"{key} must be a rectangular array of real numbers.") from error


def _dense(value: Any) -> Any:
    if _per_action(value):
        return np.stack([_dense(matrix) for matrix in value])
    return value.toarray() if sparse.issparse(value) else np.asarray(value)
