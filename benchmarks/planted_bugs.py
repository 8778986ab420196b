"""Count how often a built-in rule is `tight` once a bug has moved its limit, with and without the second half.

    python benchmarks/planted_bugs.py

It prints the table in docs/verdicts.md, and takes a few minutes.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ac_gq_jax as ac_gq
from ac_gq_jax import Rule, Sample, Task

BUGS = (
    "none",
    "γ has the wrong sign",
    "γ is 10% too small",
    "rewards have the wrong sign",
    "rewards are 20% too large",
    "the next state is the state itself",
    "the weights decay by 2% of a step",
)
HORIZONS = [1e3, 3e3, 1e4, 3e4, 1e5, 3e5]
# rule: the error that is judged, and the sweeps. A start far away hides a wrong limit best.
SWEEPS: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "td": ("distance_sq", [{"theta0": [1, 10, 100]}]),
    "tdc": ("distance_sq", [{"theta0": [1, 10, 100], "alpha": 3, "beta": 3}]),
    "gq": ("grad_norm_sq", [{"theta0": start} for start in (1, 10)]),
    "neural-td": ("delta_q", [{"widths": np.inf, "dtype": "float64", "radius": np.inf}]),
}


def with_bugs(rule: Rule) -> Rule:
    """Return the rule with a setting `bug`, which picks one of BUGS."""

    def update(task: Task, params: dict, sample: Any) -> dict:
        bug = task.settings["bug"]
        gamma = task.gamma * jnp.select([bug == 1, bug == 2], [-1, 0.9], 1).astype(task.gamma.dtype)
        solved = task.solved._replace(gamma=gamma) if hasattr(task.solved, "gamma") else task.solved

        def spoilt(seen: Any) -> Any:
            if not isinstance(seen, Sample):
                return seen
            reward = seen.reward * jnp.select([bug == 3, bug == 4], [-1, 1.2], 1).astype(seen.reward.dtype)
            return seen._replace(reward=reward, next_state=jnp.where(bug == 5, seen.state, seen.next_state))

        sample = jax.tree.map(spoilt, sample, is_leaf=lambda part: isinstance(part, Sample))
        direction = rule.update(task._replace(gamma=gamma, solved=solved), params, sample)
        stepped = [name for name in params if name not in rule.memory]
        return direction | {
            name: jax.tree.map(lambda along, now: along - 0.02 * (bug == 6) * now, direction[name], params[name])
            for name in stepped
        }

    return replace(rule, update=update, settings={**rule.settings, "bug": 0.0})


def verdicts(name: str, **settings: Any) -> list[tuple[int, str | None, str | None]]:
    """Return each fit's bug, and its verdicts by the whole mean alone and with the second half."""
    error, found = SWEEPS[name][0], []
    result = ac_gq.run(with_bugs(ac_gq.get_rule(name)), bug=range(len(BUGS)), **settings)
    for bug in range(len(BUGS)):
        runs = result.sel(bug=bug)
        alone = runs.assign({f"late_{error}": runs[error]})
        pairs = zip(ac_gq.fit_rates(alone, error), ac_gq.fit_rates(runs, error), strict=True)
        found += [(bug, whole.verdict, both.verdict) for whole, both in pairs]
    return found


def main() -> None:
    ac_gq.use_machine()
    shared: dict[str, Any] = {"horizons": HORIZONS, "mdp_seed": range(4), "seeds": 16}
    found = [one for name, (_, some) in SWEEPS.items() for own in some for one in verdicts(name, **shared, **own)]
    rows = {words: [one for one in found if one[0] == bug] for bug, words in enumerate(BUGS)}
    print("| bug | fits | `tight` by the whole mean | `tight` | `slower` | `inconclusive` |\n|---|---|---|---|---|---|")
    for words, some in (rows | {"**any bug**": [one for one in found if one[0]]}).items():
        counts, whole = Counter(one[2] for one in some), sum(one[1] == "tight" for one in some)
        print(
            f"| {words} | {len(some)} | {whole} | {counts['tight']} | {counts['slower']} | {counts['inconclusive']} |"
        )


if __name__ == "__main__":
    main()
