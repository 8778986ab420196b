"""Critics of your own: each function takes a width to a flax module, which maps a pair's features to one number.

    ac-gq run ac --critic examples/critics.py:layer_norm --widths 16,64,256 --width-gap --out norm.nc

They keep the paper's scaling: N(0, 1) weights, a 1/√m after each layer, and a fixed head of ±1. So the same step sizes
suit every width. With flax's own scaling, the step β must fall as m grows.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Deep(nn.Module):
    width: int
    depth: int = 2
    normalised: bool = False
    skips: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in range(self.depth):
            z = nn.Dense(self.width, use_bias=False, kernel_init=nn.initializers.normal(1.0))(x)
            z = nn.LayerNorm(use_bias=False, use_scale=False)(z) if self.normalised else z
            x = jnp.tanh(z) / self.width**0.5 + (x if self.skips and layer else 0)
        # Only the collection "params" learns.
        head = self.variable("fixed", "head", lambda: jax.random.rademacher(self.make_rng("params"), x.shape, x.dtype))
        return x @ head.value


def plain(width: int) -> nn.Module:
    """The paper's network, with other random numbers than the built-in one."""
    return Deep(width)


def layer_norm(width: int) -> nn.Module:
    return Deep(width, normalised=True)


def residual(width: int) -> nn.Module:
    return Deep(width, skips=True)
