"""Count how often a built-in rule is `tight` once a bug has moved its limit, with and without the second half.

    python benchmarks/planted_bugs.py

It prints the table in docs/verdicts.md, and takes about two minutes.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp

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
}


def with_bugs(rule: Rule) -> Rule:
    """Return the rule with a setting `bug`, which picks one of BUGS."""

    def update(task: Task, params: dict, sample: Sample) -> dict:
        bug = task.settings["bug"]
        gamma = task.gamma * jnp.select([bug == 1, bug == 2], [-1, 0.9], 1)
        solved = task.solved._replace(gamma=gamma) if hasattr(task.solved, "gamma") else task.solved
        reward = sample.reward * jnp.select([bug == 3, bug == 4], [-1, 1.2], 1)
        sample = sample._replace(reward=reward, next_state=jnp.where(bug == 5, sample.state, sample.next_state))
        direction = rule.update(task._replace(gamma=gamma, solved=solved), params, sample)
        stepped = [name for name in params if name not in rule.memory]
        return direction | {name: direction[name] - 0.02 * (bug == 6) * params[name] for name in stepped}

    return replace(rule, update=update, settings={**rule.settings, "bug": 0.0})


class Fit(NamedTuple):
    """One rule with one bug, on one MDP and from one start.

    Attributes:
        harm: the error over the second half of the longest runs, over that of the rule without the bug.
        alone: the verdict that the whole mean would get by itself.
    """

    bug: int
    harm: float
    alone: str | None
    verdict: str | None


def fits(name: str, **settings: Any) -> list[Fit]:
    error, found = SWEEPS[name][0], []
    result = ac_gq.run(with_bugs(ac_gq.get_rule(name)), bug=range(len(BUGS)), **settings)
    right = ac_gq.fit_rates(result.sel(bug=0), f"late_{error}")
    for bug in range(len(BUGS)):
        runs = result.sel(bug=bug)
        alone = ac_gq.fit_rates(runs.assign({f"late_{error}": runs[error]}), error)
        each = zip(ac_gq.fit_rates(runs, f"late_{error}"), right, alone, ac_gq.fit_rates(runs, error), strict=True)
        found += [Fit(bug, late.mean[-1] / good.mean[-1], one.verdict, both.verdict) for late, good, one, both in each]
    return found


def main() -> None:
    ac_gq.use_machine()
    shared: dict[str, Any] = {"horizons": HORIZONS, "mdp_seed": range(4), "seeds": 16}
    found = [one for name, (_, some) in SWEEPS.items() for own in some for one in fits(name, **shared, **own)]
    rows = {
        "no bug": [one for one in found if not one.bug],
        "a bug that at least doubles it": [one for one in found if one.bug and one.harm >= 2],
        "a bug that adds 25% to 100%": [one for one in found if one.bug and 1.25 <= one.harm < 2],
        "a bug that adds less": [one for one in found if one.bug and one.harm < 1.25],
    }
    print("| the last second half has | fits | `tight` by the whole mean alone | `tight` | `slower` | `inconclusive` |")
    print("|---|---|---|---|---|---|")
    for words, some in rows.items():
        counts, alone = Counter(one.verdict for one in some), sum(one.alone == "tight" for one in some)
        numbers = [len(some), alone, counts["tight"], counts["slower"], counts["inconclusive"]]
        print(f"| {words} | {' | '.join(map(str, numbers))} |")


if __name__ == "__main__":
    main()
