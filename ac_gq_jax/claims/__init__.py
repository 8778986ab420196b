"""The numbered claims of both papers, as checks that can be run. `docs/claims.md` is the guide."""

from ac_gq_jax.claims.check import check_claims as check_claims
from ac_gq_jax.claims.text import format_claims as format_claims
