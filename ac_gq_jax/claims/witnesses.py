"""A small counterexample to each claim that fails, for each of its causes. `docs/errata.md` describes them."""

from typing import NamedTuple

import numpy as np

from ac_gq_jax.claims import causes
from ac_gq_jax.claims.ac import analysis, mixing
from ac_gq_jax.claims.ac import instances as ac_instances
from ac_gq_jax.claims.ac import runs as ac_runs
from ac_gq_jax.claims.causes import Cause
from ac_gq_jax.claims.claim import Family
from ac_gq_jax.claims.gq import instances, noisy, runs
from ac_gq_jax.search.ranges import Instance


def chain(transition: list, features: list, reward: list, **more: float) -> Instance:
    """Return a Greedy-GQ instance with one action and one feature."""
    defaults = {"gamma": 0.01, "sigma": 1, "radius": 1, "alpha": 0.001, "beta": 0.001, "T_c": 200, "B": 1e4, "M": 1e4}
    vectors = {"theta": 0, "omega": 0, "other_theta": 0, "z": 0, "other_z": 0, "direction": 1}
    return {
        "transition": np.array(transition)[:, None],
        "features": np.array(features)[:, None, None],
        "reward": np.array(reward)[:, None],
        "behaviour": np.ones((len(reward), 1)),
        **{name: more.get(name, value) for name, value in defaults.items()},
        **{name: [more.get(name, value)] for name, value in vectors.items()},
    }


def single(reward: float, **more: float) -> Instance:
    return chain([[1]], [1], [reward], **more)


def sticky(stay: float, **more: float) -> Instance:
    return chain([[stay, 1 - stay], [1 - stay, stay]], [1, 1], [1, -1], gamma=0.001, **more)


def coin(first: float, features: list, reward: list, **more: float) -> Instance:
    return chain([[first, 1 - first]] * 2, features, reward, **more)


def bandit(w: tuple, theta: tuple = (0, 0), ridge: float = 0) -> Instance:
    return {
        "transition": [[[1], [1]]],
        "reward": [[1, 0]],
        "gamma": 0.5,
        "floor": 0.2,
        "alpha": 1e-4,
        "beta": 1e-6,
        "gain": 10,
        "bias": [[0, 0]],
        "ridge": ridge,
        "ridge_width": 1e-6,
        "w0": [[0.15, 0.05]],
        "radius": 0.3,
        "theta": [theta],
        "other_theta": [theta],
        "w": [w],
        "other_w": [w],
    }


class Example(NamedTuple):
    """An instance on which one part of a claim fails."""

    erratum: Cause
    id: str
    part: str
    family: Family
    instance: Instance


def examples(erratum: Cause, family: Family, instance: Instance, *parts: str) -> list[Example]:
    """Each of `parts` is a claim's id and the name of its part. The numbers are rounded back to how they were typed."""
    arrays = {name: np.round(np.asarray(value, float), 12) for name, value in instance.items()}
    return [Example(erratum, id, part, family, arrays) for id, part in map(str.split, parts)]


OVERSHOOT = single(0, theta=0.5, omega=-0.495, alpha=3)
FAR = coin(0.5, [0.5, 1], [0, 100])
JUMP = coin(0.45, [1, 1], [-1000, 1000], gamma=0.001, theta=1, alpha=0.002, beta=0.05)
TOSS = single(0, gamma=1e-5, alpha=0.1, beta=0.1)
TOSS |= {"transition": [[[1], [1]]], "features": [[[1], [1]]], "reward": [[0.25, -0.25]], "behaviour": [[0.5, 0.5]]}
EXAMPLES = [
    *examples(causes.DROPPED_TERM, instances.POINTS, OVERSHOOT, "gq.lemma-2 ∇J", "gq.eq-22 descent"),
    *examples(causes.DROPPED_TERM, instances.POINTS, OVERSHOOT, "gq.eq-57 descent"),
    *examples(causes.DROPPED_TERM, runs.NESTED_RUNS, single(0, theta=1, alpha=2, beta=0.125), "gq.eq-63 X"),
    *examples(causes.DROPPED_TERM, runs.PATHS, sticky(0.9, theta=1), "gq.lemma-4 early"),
    *examples(causes.DROPPED_TERM, instances.POINTS, sticky(0.9, theta=0.5, alpha=0.1), "gq.eq-26 ζ"),
    *examples(causes.DROPPED_TERM, noisy.NOISY_RUNS, TOSS, "gq.eq-29 X"),
    *examples(causes.RADIUS, instances.POINTS, single(100, omega=1), "gq.eq-34 step"),
    *examples(causes.RADIUS, runs.PATHS, FAR, "gq.lemma-8 early", "gq.lemma-9 early", "gq.lemma-10 early"),
    *examples(causes.RADIUS, instances.BATCHES, FAR, "gq.lemma-13 g₂"),
    *examples(causes.RADIUS, runs.PATHS, JUMP, "gq.lemma-11 early"),
    *examples(causes.RADIUS, runs.LONG_RUNS, single(10, alpha=4e-5, beta=0.004), "gq.lemma-5 Z", "gq.eq-54 Z"),
    *examples(causes.RADIUS, runs.LONG_RUNS, single(10, alpha=0.005, beta=0.005), "gq.eq-29 X"),
    *examples(causes.RADIUS, runs.NESTED_RUNS, single(10, alpha=0.1, beta=0.125), "gq.eq-61 z", "gq.eq-63 X"),
    *examples(causes.STALE, runs.NESTED_RUNS, single(0, theta=0.9, alpha=0.4, beta=0.125), "gq.eq-61 z"),
    *examples(causes.OUTER_BATCH, instances.BATCHES, sticky(0.995), "gq.eq-62 Ĝ*"),
    *examples(causes.INNER_BATCH, instances.BATCHES, coin(1e-4, [1, 0.01], [0, 1]), "gq.lemma-13 f₂"),
    *examples(
        causes.RARE_ACTIONS, ac_instances.POINTS, bandit((0.2, 0.01), (-10, 0)), "ac.lemma-c.3 weights", "ac.eq-20 step"
    ),
    *examples(causes.INVERTED, ac_instances.POINTS, bandit((0.05, 0.15)), "ac.lemma-c.3 values", "ac.lemma-c.4 ḡ"),
    *examples(causes.INVERTED, ac_runs.PATHS, bandit((0.05, 0.15)), "ac.lemma-d.1 Δ_V"),
    *examples(
        causes.MATRIX_NORM,
        mixing.CHAINS,
        {"chains": [[[0.75, 0.25], [0.25, 0.75]]] * 2, "starts": np.eye(2)},
        "ac.lemma-c.7 decaying",
    ),
    *examples(causes.HESSIAN, ac_runs.PATHS, bandit((0.25, 0.25), ridge=0.01), "ac.lemma-c.18 mean"),
    *examples(
        causes.SMALL_GAIN,
        analysis.GAINS,
        {"x": 1, "y": 1, "a1": 1, "a2": 0, "b1": 1, "b2": 1, "b3": 0},
        "ac.lemma-g.1 y",
    ),
]
