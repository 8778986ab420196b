"""A function with some of its operations replaced, however deep in its loops and branches they are."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from ac_gq_jax.jax_tools.jaxprs import shapes

# Given an operation, it returns a function from its inputs to the list of its outputs, or None to keep it.
Change = Callable[[JaxprEqn], Callable | None]


def apply(equation: JaxprEqn, *inputs: Any, **changed: Any) -> list:
    """Return an operation's outputs on other inputs, with any of its parameters changed."""
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changed))
    return outputs if primitive.multiple_results else [outputs]


def rewritten(function: Callable, change: Change) -> Callable:
    """Return the function with the changes made. Its arguments need not be arrays."""

    def changed(*arguments: Any) -> Any:
        closed, returned = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(returned), jaxpr_as_fun(_changed(closed, change))())

    return changed


def _changed(value: Any, change: Change) -> Any:
    """`value` is a jaxpr, or any other parameter of an operation."""
    if isinstance(value, ClosedJaxpr):
        return ClosedJaxpr(_changed(value.jaxpr, change), value.consts)
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_changed_equation(equation, change) for equation in value.eqns])
    return tuple(_changed(item, change) for item in value) if type(value) is tuple else value


def _changed_equation(equation: JaxprEqn, change: Change) -> JaxprEqn:
    if (replacement := change(equation)) is None:
        return equation.replace(params={name: _changed(value, change) for name, value in equation.params.items()})
    [call] = jax.make_jaxpr(jax.jit(replacement))(*shapes(equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params, effects=call.effects)


def with_true_slopes(function: Callable) -> Callable:
    """Return the function without `stop_gradient` and custom derivatives, so that autodiff gives its own slopes."""

    def change(equation: JaxprEqn) -> Callable | None:
        if equation.primitive.name == "stop_gradient":
            return lambda *inputs: [jnp.copy(one) for one in inputs]
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            return with_true_slopes(jaxpr_as_fun(equation.params["call_jaxpr"]))
        return None

    return rewritten(function, change)
