"""Greedy-GQ, Figure 3: vanilla, mini-batch and nested on FrozenLake with 4 features."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from ac_gq_jax import Rate
from ac_gq_jax.report import Description

from . import _section_v
from ._common import Cases

judge, draw, FIXED = _section_v.judge, _section_v.draw, _section_v.FIXED


def run(profile: str) -> Cases:
    return _section_v.run(profile, mdp="frozen-lake", features="gaussian:4")


def describe(cases: Cases, rates: list[Rate]) -> Description:
    return _section_v.describe(cases, "The MDP frozen-lake is slippery, and restarts at a hole or the goal.")
