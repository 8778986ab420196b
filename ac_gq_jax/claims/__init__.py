"""The numbered claims of the two papers, each checked by a search for counterexamples (`docs/claims.md`)."""

from ac_gq_jax.claims.check import CLAIMS, check_claims, with_rates
from ac_gq_jax.claims.text import evidence, format_claims, summarise

__all__ = ["CLAIMS", "check_claims", "evidence", "format_claims", "summarise", "with_rates"]
