from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.stats import chisquare

from ac_gq_jax import Rule, Sample, bind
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


def episodic(seed):
    """Two terminal states among six, with features. The start is spread, and may be terminal."""
    rng, ends = np.random.default_rng(seed), np.isin(range(6), [1, 4])
    return mdps.make_mdp(
        rng.dirichlet(np.ones(6), (6, 2)),
        rng.normal(size=(6, 2, 6)) * ~ends[:, None, None],
        start=[0.3, 0.2, 0.5, 0, 0, 0],
        terminal=ends,
        behaviour=rng.dirichlet([4, 4], 6),
        features=rng.normal(size=(6, 2, 3)) / 3,
    )


def recorded(count, policy=None, **settings):
    """Return the samples that the first seed of any rule sees, as arrays. It needs 64-bit mode."""
    recorder = Rule(
        start=lambda task, key: {"seen": jnp.zeros((5, *task.law.shape) if synchronous else 5)},
        update=lambda task, params, sample: {"seen": jnp.array(sample)},
        errors=lambda task, params: {"none": 0.0},
        memory="seen",
        policy=policy,
    )
    synchronous = settings.get("sampling") == "synchronous"
    sim = bind(recorder, **settings)
    rows = jax.lax.scan(lambda s, _: (s := sim.step(s), s.params["seen"]), sim.init(sim.keys(1)[0]), length=count)[1]
    return Sample(*(np.array(rows[:, i], float if i == 2 else int) for i in range(5)))


def first_job(algorithm, **settings):
    """Return a sweep's first cell and first job. It needs 64-bit mode."""
    cells = plan_of(algorithm, None, None, settings).cells
    return cells[0], make_jobs(cells, [0] * len(cells))[0]


def assert_close(actual, expected, atol=1e-10):
    np.testing.assert_allclose(ravel_pytree(actual)[0], ravel_pytree(expected)[0], atol=atol, rtol=0)


def assert_follows(indices, law):
    law = np.array(law)
    counts = np.zeros(law.shape)
    np.add.at(counts, tuple(map(np.array, indices)), 1)
    assert not counts[law == 0].any()
    assert chisquare(counts[law > 0], counts.sum() * law[law > 0] / law.sum()).pvalue > 1e-4
