"""Greedy-GQ, Figure 3: vanilla, mini-batch and nested on FrozenLake with 4 features."""

from ac_gq_jax import Rate
from ac_gq_jax.report import Description

from . import _section_v
from ._common import Cases

judge, draw = _section_v.judge, _section_v.draw


def run(profile: str) -> Cases:
    return _section_v.run(profile, mdp="frozen-lake", features="gaussian:4")


def describe(cases: Cases, rates: list[Rate]) -> Description:
    return _section_v.describe(cases, "Slippery FrozenLake, restarting after a hole or the goal; 4 features.")
