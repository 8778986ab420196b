from pathlib import Path

import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.stats import chisquare

from ac_gq_jax import mdp as mdps
from ac_gq_jax.runs.commands import plan_of
from ac_gq_jax.sweep.jobs import make_jobs

ROOT = Path(__file__).parents[1]


def untidy(seed):
    """A Garnet with a missing action, rewards that depend on the next state, and a spread start."""
    rng = np.random.default_rng(seed)
    transition = mdps.garnet(4, 3, 4, seed=seed).transition
    transition[1, 2] = 0
    return mdps.make_mdp(
        transition, rng.normal(size=(4, 3, 4)), start=rng.dirichlet(np.ones(4)), features=rng.normal(size=(4, 3, 3)) / 2
    )


def first_job(algorithm, **settings):
    """Return a sweep's first cell and first job. It needs 64-bit mode."""
    cells = plan_of(algorithm, None, None, {}, settings).cells
    return cells[0], make_jobs(cells, [0] * len(cells))[0]


def assert_close(actual, expected, atol=1e-10):
    np.testing.assert_allclose(ravel_pytree(actual)[0], ravel_pytree(expected)[0], atol=atol, rtol=0)


def assert_follows(indices, law):
    law = np.array(law)
    counts = np.zeros(law.shape)
    np.add.at(counts, tuple(map(np.array, indices)), 1)
    assert not counts[law == 0].any()
    assert chisquare(counts[law > 0], counts.sum() * law[law > 0] / law.sum()).pvalue > 1e-4
