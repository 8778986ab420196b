"""Random small operations, with the awkward dtypes, indices and shapes that a user's rule may hold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FLOATS = ["float32", "float64"] * 3 + ["bfloat16"]
INDICES = ["int32", "int64", "uint32", "uint64", "int8", "uint8", "int16"]
NUMBERS = FLOATS + ["int32", "int8", "uint32", "complex64"]
DTYPES = NUMBERS + ["bool", "key"]
BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "max",
    "min",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "bitwise_and",
    "bitwise_or",
]
MODES = [None, "clip", "drop", "promise_in_bounds"]


class Operand(NamedTuple):
    """An array of whole numbers up to `reach` in size, so that sums of products are exact in any order."""

    shape: tuple[int, ...]
    dtype: str
    reach: int = 3
    is_index: bool = False

    def draw(self, rng, lead, finite):
        shape = (*lead, *self.shape)
        whole = rng.integers(-self.reach, self.reach + 1, shape)
        if self.dtype == "key":
            return jax.random.wrap_key_data(rng.integers(2**32, size=(*shape, 2), dtype=np.uint32))
        if self.dtype == "bool":
            return np.asarray(whole > 0)
        if self.dtype == "complex64":
            return np.asarray(whole + 1j * rng.integers(-3, 4, shape), self.dtype)
        if self.is_index:  # the last is in range only if it is cut to 32 bits
            far = np.iinfo(self.dtype).max // 2
            whole = np.where(rng.random(shape) < 0.1, rng.choice([far, -far, 2**32 + 1], shape), whole)
        elif self.dtype in FLOATS and not finite:
            whole = np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf], shape), whole)
        return np.asarray(whole).astype(jnp.dtype(self.dtype))


class Call(NamedTuple):
    name: str
    function: Callable
    operands: list[Operand]


def pick(rng, options):
    return options[rng.integers(len(options))]


def any_shape(rng, ranks):
    return tuple(pick(rng, [0] + [1, 2, 3, 4] * 6) for _ in range(pick(rng, ranks)))


def any_table(rng, ranks=(1, 2, 2, 3)):
    """Some are longer than a narrow index reaches."""
    shape = any_shape(rng, ranks)
    return Operand((300, *shape[1:2]) if shape and rng.random() < 0.2 else shape, pick(rng, DTYPES))


def indices_into(rng, sizes, shape=()):
    dtype = pick(rng, INDICES)
    return [Operand(shape, dtype, 2 * size + 1, is_index=True) for size in sizes]


def for_a_write(operands):
    """XLA misplaces a write along an axis that is too long for its index's type, with or without `vmap`."""
    if max(operands[0].shape, default=0) <= np.iinfo(np.int8).max:
        return operands
    return [one._replace(dtype="int16") if one.is_index and "int8" in one.dtype else one for one in operands]


def any_window(rng, shape):
    return tuple(pick(rng, [min(size, 1), size, int(rng.integers(size + 1))]) for size in shape)


def get(rng):
    table, mode = any_table(rng), pick(rng, [None, None, None, *MODES])
    before = pick(rng, [(), (), (), (...,), (slice(None, None, 2),), (slice(None, None, -1),)])
    indices = indices_into(rng, table.shape[: pick(rng, [1, 1, 2])], pick(rng, [(), (), (), (3,)]))
    return Call(f"get {before} {mode}", lambda x, *at: x.at[(*before, *at)].get(mode=mode), [table, *indices])


def window(rng):
    table, wraps = any_table(rng, (0, 1, 2, 2, 2, 3)), pick(rng, [True, False])
    sizes = pick(rng, [any_window(rng, table.shape), (1, *table.shape[1:])])
    return Call(
        f"dynamic_slice {sizes} {wraps}",
        lambda x, *starts: lax.dynamic_slice(x, starts, sizes, allow_negative_indices=wraps),
        [table, *indices_into(rng, table.shape)],
    )


def write(rng):
    table, wraps = any_table(rng, (0, 1, 1, 1, 2, 2)), pick(rng, [True, False])
    return Call(
        f"dynamic_update_slice {wraps}",
        lambda x, new, *starts: lax.dynamic_update_slice(x, new, starts, allow_negative_indices=wraps),
        for_a_write([table, Operand(any_window(rng, table.shape), table.dtype), *indices_into(rng, table.shape)]),
    )


def update(rng):
    table, mode = any_table(rng), pick(rng, MODES)
    method = pick(rng, ["set", "add", "apply"] * 3 + ["subtract", "multiply", "min", "max"])
    before, after = (pick(rng, [()] * 5 + [(slice(None),), (slice(2),), (slice(None, None, 2),)]) for _ in range(2))
    shape = () if method == "set" else pick(rng, [(), (), (), (3,)])  # which of two sets of one entry wins is undefined
    indices = indices_into(rng, table.shape[: pick(rng, [0, 1, 1, 1, 1, 2, 2])], shape)

    def function(x, new, *at):
        given = (lambda old: old * old + old) if method == "apply" else new
        return getattr(x.at[(*before, *at, *after)], method)(given, mode=mode)

    return Call(f"{method} {before} {after} {mode}", function, [table, Operand((), table.dtype), *indices])


def scatter(rng):
    """`.at[]` widens and wraps its indices. `lax` takes them as they are."""
    table, mode, kind = any_table(rng), pick(rng, MODES), pick(rng, [lax.scatter, lax.scatter_add])
    count = int(rng.integers(1, len(table.shape) + 1))
    axes, rest = tuple(range(count)), table.shape[count:]
    order = pick(rng, [axes, axes, axes[::-1]])
    new = Operand(pick(rng, [rest, rest, any_window(rng, rest)]), table.dtype)
    numbers = lax.ScatterDimensionNumbers(tuple(range(len(rest))), axes, order)
    return Call(
        f"{kind.__name__} {order} {mode}",
        partial(kind, dimension_numbers=numbers, mode=mode),
        for_a_write([table, *indices_into(rng, table.shape[:1], (count,)), new]),
    )


def product(rng):
    batch, summed = any_shape(rng, (0, 0, 1)), any_shape(rng, (0, 1, 1, 2))
    dtype = pick(rng, [*NUMBERS, "bool"])
    operands, places = [], []
    for own in (dtype, pick(rng, [dtype, dtype, pick(rng, NUMBERS)])):
        sizes = (*batch, *summed, *any_shape(rng, (0, 1, 1, 2)))
        order = rng.permutation(len(sizes))
        operands.append(Operand(tuple(sizes[axis] for axis in order), own))
        places.append(np.argsort(order).tolist())
    numbers = [one[len(batch) : len(batch) + len(summed)] for one in places], [one[: len(batch)] for one in places]
    options = {}
    if all(one.dtype != "complex64" for one in operands):  # XLA cannot make a complex product real
        options["preferred_element_type"] = pick(rng, [None, None, dtype, "float32", "float64"])
        options["precision"] = pick(rng, [None, "highest", "highest", "F32_F32_F32"])
    return Call(f"dot {numbers} {options}", partial(lax.dot_general, dimension_numbers=numbers, **options), operands)


def entrywise(rng):
    name = pick(rng, BINARY)
    shape, dtype = any_shape(rng, (0, 1, 2)), pick(rng, ["bool", "int32"] if "bitwise" in name else DTYPES)
    other = pick(rng, [shape, (), tuple(pick(rng, [1, size]) for size in shape)])
    operands = [Operand(shape, dtype), Operand(other, dtype)]
    return Call(name, getattr(lax, name), operands[:: pick(rng, [1, -1])])


def choice(rng):
    case = Operand(any_shape(rng, (0, 1, 2)), pick(rng, DTYPES))
    return Call("select_n", lax.select_n, [Operand(pick(rng, [(), case.shape]), "bool"), case, case])


UNARY = {
    "broadcast": lambda x: lax.broadcast_in_dim(x, (2, *x.shape, 3), range(1, x.ndim + 1)),
    "stride": lambda x: x[..., 1::2],
    "reverse": lambda x: x[::-1].T,
    "pad": lambda x: jnp.pad(x, 1),
    "join": lambda x: jnp.concatenate([x, x[:1]]).reshape(-1),
    "sort": lambda x: jnp.argsort(x * x, axis=0),
    "argmax": lambda x: (x * x).real.argmax(-1),
    "cumsum": lambda x: x.cumsum(0),
    "sum": lambda x: x.sum(0),
    "literal": lambda x: jnp.where(x == 1, 2, x * 3),
    "bits": lambda x: jax.random.bits(jax.random.fold_in(jax.random.key(1), (x == x[0]).sum()), (2,)),
}


def unary(rng):
    name = pick(rng, list(UNARY))
    return Call(name, UNARY[name], [Operand(any_shape(rng, (1, 2, 3)), pick(rng, DTYPES))])


def gradient(rng):
    name, function, operands = pick(rng, [get, window, product])(rng)
    return Call(f"grad {name}", jax.grad(lambda *given: function(*given).sum()), for_a_write(operands))


def _custom_jvp(function, *given):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return wrapped(*given)


def _custom_vjp(function, *given):
    wrapped = jax.custom_vjp(lambda given: function(*given))
    wrapped.defvjp(lambda given: (function(*given), None), lambda *_: (None,))
    return wrapped(given)


def _while(function, count, *given):
    once = function(*given)
    return lax.fori_loop(0, count, lambda _, __: once, jnp.zeros_like(once))


def _cond(function, flag, *given):
    return lax.cond(flag, function, lambda *given: jnp.zeros_like(function(*given)), *given)


WRAPPERS = {
    "jit": (lambda function, *given: jax.jit(function)(*given), []),
    "checkpoint": (lambda function, *given: jax.checkpoint(function)(*given), []),
    "scan": (lambda function, *given: lax.map(lambda _: function(*given), jnp.arange(2)), []),
    "custom_jvp": (_custom_jvp, []),
    "custom_vjp": (_custom_vjp, []),
    "while": (_while, [Operand((), "int32")]),
    "cond": (_cond, [Operand((), "bool")]),
}


def wrapped(rng):
    name, call = pick(rng, list(WRAPPERS)), pick(rng, KINDS[:-1])(rng)
    wrapper, more = WRAPPERS[name]
    return Call(f"{name} of {call.name}", partial(wrapper, call.function), more + call.operands)


KINDS = [get, window, write, update, scatter, product, entrywise, choice, unary, gradient, wrapped]


def valid_call(rng, kind):
    """Draw calls until JAX takes one."""
    while True:
        call = kind(rng)
        try:
            jax.eval_shape(call.function, *(operand.draw(rng, (), True) for operand in call.operands))
        except (TypeError, ValueError, IndexError, OverflowError, NotImplementedError):
            continue
        return call
