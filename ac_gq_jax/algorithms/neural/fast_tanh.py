"""A float32 tanh without the special cases of XLA's own, which a wide critic pays for at every unit."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

# Our minimax fit of tanh(x)/x by P(x²)/Q(x²), highest power first. Up to LARGEST, its relative error is under 10⁻⁸.
NUMERATOR = (1.4711391688382195e-08, 2.155528045420549e-05, 0.0035520834228621643, 0.1342835337848639, 1.0)
DENOMINATOR = (8.321275241805689e-07, 0.00033786629861755964, 0.026091123621093833, 0.4676168102551452, 1.0)
LARGEST = 8.3  # from here on, tanh is 1 to within two ulps


def tanh(x: Array) -> Array:
    return _rational(x) if x.dtype == jnp.float32 else jnp.tanh(x)


@jax.custom_jvp
def _rational(x: Array) -> Array:
    x = jnp.where(x > LARGEST, LARGEST, x)  # `clip` takes more instructions to keep a NaN
    x = jnp.where(x < -LARGEST, -LARGEST, x)
    return x * _polynomial(NUMERATOR, x * x) / _polynomial(DENOMINATOR, x * x)


_rational.defjvps(lambda change, value, x: change * (1 - value * value))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total
