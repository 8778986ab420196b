"""How firm the refutations of the papers' claims are: `python benchmarks/claims.py [--seeds N]`.

It searches again with other seeds, and then searches the claims that the radius breaks with rewards below 10R.
"""

import argparse

from ac_gq_jax.claims.causes import RADIUS
from ac_gq_jax.claims.check import judge, targets
from ac_gq_jax.claims.claim import Check, Claim, Compare, Parts
from ac_gq_jax.claims.families import search_family
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.gq.instances import Tiny
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.jax_tools.runtime import use_machine


def verdicts(claims: list[Claim], seed: int) -> dict[str, dict]:
    families = dict.fromkeys(check.family for claim in claims for check in claim.checks)
    found = {family: search_family(family, targets(family, claims), seed) for family in families}
    return {claim.id: judge(claim, found) for claim in claims}


def with_small_rewards(claim: Claim) -> Claim:
    def restrict(compare: Compare) -> Compare:
        def restricted(x: Tiny, k: Constants) -> Parts:
            small = x.numbers["r_max"] < 10 * x.radius
            return {name: sides._replace(when=sides.when & small) for name, sides in compare(x, k).items()}

        return restricted

    checks = tuple(Check(family, restrict(compare)) for family, compare in claim.checks)
    return Claim(id=claim.id, kind=claim.kind, statement=claim.statement, checks=checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    use_machine()
    searched = [claim for claim in LEDGER.values() if claim.checks]
    for seed in range(1, seeds + 1):
        found = verdicts(searched, seed)
        odd = [id for id, each in found.items() if each["verdict"] != ("refuted" if LEDGER[id].errata else "holds")]
        odd += [
            f"{id} corrected" for id, each in found.items() if each.get("corrected", {}).get("verdict") == "refuted"
        ]
        print(f"seed {seed}: verdicts that differ from the errata: {', '.join(odd) or 'none'}", flush=True)
    small = [with_small_rewards(claim) for claim in searched if RADIUS in claim.errata and not claim.restates]
    for id, each in verdicts(small, 0).items():
        print(f"r_max < 10R: {id} {each['verdict']}, worst ratio {each['worst_ratio']:.3g}")


if __name__ == "__main__":
    main()
