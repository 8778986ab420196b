"""Generated features: Greedy-GQ's φ, and the inputs of the actor-critic's critic."""

import re

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.model import MDP

BIAS = 0.5


def feature_count(mdp: MDP, spec: str, *, bias: bool = False) -> int:
    """Return the N of `make_features`, without allocating anything."""
    if spec == "one-hot":
        return int(mdp.available.sum()) + bias
    if not (match := re.fullmatch(r"(?:gaussian|uniform):\s*([1-9]\d*)", spec)):
        raise InputError(f"Unknown features {spec!r}. Use gaussian:N, uniform:N or one-hot.")
    return int(match[1])


def make_features(mdp: MDP, spec: str, seed: int = 0, *, bias: bool = False) -> NDArray:
    """Return (S, A, N) features of unit norm: `gaussian:N`, `uniform:N` or `one-hot`.

    With `bias`, one-hot features get a constant entry, which stands in for a network's biases. Greedy-GQ goes
    without it, because it would make the features dependent.
    """
    shape = (mdp.states, mdp.actions, feature_count(mdp, spec, bias=bias))
    rng = np.random.default_rng([seed, 1])  # apart from the stream that draws the Garnet
    if spec == "one-hot":
        features = np.zeros(shape)
        state, action = np.nonzero(mdp.available)
        features[state, action, np.arange(len(state))] = 1
        if bias:
            features[..., -1] = BIAS
    else:
        features = rng.standard_normal(shape) if spec.startswith("gaussian") else rng.random(shape)
    norms = np.linalg.norm(features, axis=-1, keepdims=True)
    return features / np.where(norms > 0, norms, 1)
