"""Count how often a built-in rule is `tight` once a bug has moved its limit, and which check stops that.

    python benchmarks/planted_bugs.py

It prints the tables in docs/verdicts.md, and takes about four minutes.
"""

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
SIZES: dict[str, dict[str, Any]] = {
    "default seeds and horizons": {},
    "16 seeds, to T=3·10⁵": {"horizons": [1e3, 3e3, 1e4, 3e4, 1e5, 3e5], "seeds": 16},
}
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
        with_half: the verdict once the second half is heeded, but not the bias.
    """

    bug: int
    harm: float
    alone: str | None
    with_half: str | None
    verdict: str | None


def fits(name: str, **settings: Any) -> list[Fit]:
    error, found = SWEEPS[name][0], []
    result = ac_gq.run(with_bugs(ac_gq.get_rule(name)), bug=range(len(BUGS)), **settings)
    right = ac_gq.fit_rates(result.sel(bug=0), f"late_{error}")
    for bug in range(len(BUGS)):
        runs = result.sel(bug=bug)
        no_residual = runs.drop_vars(f"late_{error}_residual")
        alone = no_residual.assign({f"late_{error}": runs[error]})
        checks = (ac_gq.fit_rates(one, error) for one in (alone, no_residual, runs))
        for late, good, *rates in zip(ac_gq.fit_rates(runs, f"late_{error}"), right, *checks, strict=True):
            found.append(Fit(bug, late.mean[-1] / good.mean[-1], *(rate.verdict for rate in rates)))
    return found


def print_table(title: str, found: list[Fit]) -> None:
    bugs = [one for one in found if one.bug]
    rows = {
        "no bug": [one for one in found if not one.bug],
        "**any bug**": bugs,
        "one that at least doubles the error": [one for one in bugs if one.harm >= 2],
        "one that adds 25% to 100%": [one for one in bugs if 1.25 <= one.harm < 2],
        "one that adds less": [one for one in bugs if one.harm < 1.25],
    }
    print(f"| {title} | fits | `tight` by the whole mean | and the second half | and the bias | `slower` |")
    print("|---|---|---|---|---|---|")
    for words, some in rows.items():
        tight = [sum(getattr(one, check) == "tight" for one in some) for check in ("alone", "with_half", "verdict")]
        numbers = [len(some), *tight, sum(one.verdict == "slower" for one in some)]
        print(f"| {words} | {' | '.join(map(str, numbers))} |")
    print(flush=True)


def main() -> None:
    ac_gq.use_machine()
    for title, size in SIZES.items():
        sweeps = [(name, own | size) for name, (_, some) in SWEEPS.items() for own in some]
        print_table(title, [one for name, own in sweeps for one in fits(name, mdp_seed=range(4), **own)])


if __name__ == "__main__":
    main()
