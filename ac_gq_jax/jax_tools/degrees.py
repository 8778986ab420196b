"""The degree of a traced function as a polynomial, from its operations. Values at a few points could not show it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ac_gq_jax.jax_tools.jaxprs import Operation, Trace, trace

NONE = slice(0)
# Operations that are linear in their inputs, provided that those in the slice are constant.
LINEAR = {
    **dict.fromkeys(("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "stop_gradient", "copy"), NONE),
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split"), NONE),
    **dict.fromkeys(("concatenate", "stack", "unstack", "tile", "pad"), NONE),
    **dict.fromkeys(("select_n", "triangular_solve"), slice(1)),
    **dict.fromkeys(("div", "gather", "dynamic_slice"), slice(1, None)),
    **dict.fromkeys(("scatter", "scatter-add", "scatter-sub"), slice(1, 2)),
    "dynamic_update_slice": slice(2, None),
}
PRODUCTS = ("mul", "dot_general")
POWERS = ("square", "integer_pow", "pow")


def degrees(traced: Trace, given: Mapping[int, float]) -> Mapping[int, float]:
    """Return a bound on each value's degree, from those of some arguments. It is infinite for no polynomial."""
    found: dict[int, float] = defaultdict(float, given)
    squared: dict[int, float] = {}  # the degree of the square of a norm or an absolute value
    sums_of_squares: set[int] = set()  # the root of anything else may be NaN
    constants = dict(traced.constants)
    for operation in traced.operations:
        name, inputs = operation.primitive.name, [found[one] for one in operation.inputs]
        if name == "convert_element_type" and operation.inputs[0] in constants:
            constants[operation.outputs[0]] = np.asarray(constants[operation.inputs[0]], operation.params["new_dtype"])
        if not any(inputs):
            continue
        power, of_squares = _power(operation, constants), sums_of_squares.issuperset(operation.inputs)
        if power == 2 or (name in ("add", "reduce_sum") and of_squares):
            sums_of_squares.update(operation.outputs)
        if name == "abs" or (name == "sqrt" and of_squares):
            squared[operation.outputs[0]] = inputs[0] * (2 if name == "abs" else 1)
        if power is None:
            outputs = _outputs(operation, inputs)
        elif power % 2 == 0 and operation.inputs[0] in squared:
            outputs = [power / 2 * squared[operation.inputs[0]]]
        else:
            outputs = [power * inputs[0]]
        found.update(zip(operation.outputs, outputs, strict=True))
    return found


def _power(operation: Operation, constants: Mapping[int, Any]) -> int | None:
    """Return the whole, positive power to which an operation raises its first input, if that is what it does."""
    name, inputs = operation.primitive.name, operation.inputs
    if name == "square" or (name == "mul" and inputs[0] == inputs[1]):
        return 2
    if name not in POWERS:
        return None
    power = operation.params["y"] if name == "integer_pow" else constants.get(inputs[1])
    if not isinstance(power, int | float | np.number | np.ndarray) or np.size(power) != 1:
        return None
    return int(number) if (number := float(np.ravel(power)[0])) >= 1 and number.is_integer() else None


def _outputs(operation: Operation, inputs: list[float]) -> list[float]:
    name, params = operation.primitive.name, operation.params
    if name == "cond" and not inputs[0]:
        return list(np.max([_inside(branch, inputs[1:]) for branch in params["branches"]], 0))
    if name == "scan":
        return _after_scan(params, inputs)
    if name == "custom_linear_solve":
        linear = not any(inputs[: sum(params["const_lengths"])])
    elif name == "convert_element_type":
        linear = params["new_dtype"] == jnp.result_type(float)  # any narrower type rounds
    else:
        linear = name in LINEAR and not any(inputs[LINEAR[name]])
    degree = max(inputs) if linear else sum(inputs) if name in PRODUCTS else math.inf
    return [degree] * len(operation.outputs)


def _after_scan(params: Mapping[str, Any], inputs: list[float]) -> list[float]:
    """Raise the carry's degrees until they rest. If they keep growing, call it no polynomial."""
    first, count = params["num_consts"], params["num_carry"]
    for _ in range(count + 1):
        outputs, carry = _inside(params["jaxpr"], inputs), inputs[first : first + count]
        raised = list(map(max, carry, outputs))
        if raised == carry:
            return [*carry, *outputs[count:]]
        inputs = [*inputs[:first], *raised, *inputs[first + count :]]
    return [math.inf] * len(outputs)


def _inside(closed: Any, inputs: Sequence[float]) -> list[float]:
    traced = trace(jaxpr_as_fun(closed), *closed.in_avals)
    found = degrees(traced, dict(zip(traced.arguments, inputs, strict=True)))
    return [found[one] for one in traced.results]
