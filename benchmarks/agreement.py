"""Compare the mean exact error at the final θ with the Numba implementations', over many seeds.

    python benchmarks/agreement.py

It exits with 1 if the two differ by more than LIMIT standard errors.
"""

import sys
from typing import Any

import baselines
import jax
import numpy as np

import ac_gq_jax
from ac_gq_jax import actor_critic as ac
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.mdp import make_mdp

SEEDS, HORIZON, LIMIT = 200, 10_000, 4
STEP = HORIZON**-0.5


def standard_errors_apart(depth: int) -> float:
    """Compare Greedy-GQ at depth 0, and actor-critic otherwise."""
    transition, reward, phi = baselines.garnet(10, 5, 10, 8 if depth else 5, 0)
    mdp, moves = make_mdp(transition, reward, features=phi), baselines.successors(transition)
    options: dict[str, Any] = {"depth": depth, "floor": 0} if depth else {}
    ours = ac_gq_jax.run("ac" if depth else "gq", mdp=mdp, horizons=HORIZON, seeds=SEEDS, records=1, **options)

    def final_theta(seed: int) -> Any:
        if depth:
            return baselines.actor_critic(
                *moves, reward, phi.astype("f"), 0.8, 10 * STEP, STEP, 30.0, 64, depth, HORIZON, seed
            )[0]
        return baselines.greedy_gq(
            *moves, reward, phi, 0.95, 1.0, STEP, STEP, np.ones(5), np.empty(0), np.array([HORIZON]), seed
        )[0]

    def error(theta: Any) -> Any:
        if depth:
            return ac.actor_error(mdp, ac.make_actor(mdp, floor=0.0), theta, 0.8)
        return (gq.objective_gradient(gq.make_problem(mdp, 0.95), theta) ** 2).sum()

    thetas = np.array([ours["final_theta"].squeeze(), [final_theta(seed) for seed in range(SEEDS)]])
    with jax.enable_x64(True):
        errors = np.array(jax.jit(jax.vmap(jax.vmap(error)))(thetas))
    (mine, theirs), spread = errors.mean(1), np.sqrt(errors.var(1, ddof=1).sum() / SEEDS)
    name = f"ac, depth {depth}" if depth else "gq"
    print(f"{name:12} ours {mine:.4g}   Numba {theirs:.4g}   {abs(mine - theirs) / spread:.1f} standard errors apart")
    return abs(mine - theirs) / spread


if __name__ == "__main__":
    ac_gq_jax.use_machine()
    sys.exit(not all([standard_errors_apart(depth) <= LIMIT for depth in range(3)]))  # noqa: C419
