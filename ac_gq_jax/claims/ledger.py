"""Every claim, by the papers' sections."""

from ac_gq_jax.claims.ac import analysis, mixing, norms, preliminaries, updates
from ac_gq_jax.claims.ac import assumptions as ac_assumptions
from ac_gq_jax.claims.ac import theorems as ac_theorems
from ac_gq_jax.claims.claim import Claim
from ac_gq_jax.claims.gq import assumptions as gq_assumptions
from ac_gq_jax.claims.gq import nested, objective, smoothness, tracking
from ac_gq_jax.claims.gq import theorems as gq_theorems

SECTIONS = (
    *(gq_assumptions, objective, gq_theorems, smoothness, tracking, nested),
    *(ac_assumptions, preliminaries, ac_theorems, norms, mixing, updates, analysis),
)

LEDGER = {each.id: each for section in SECTIONS for each in vars(section).values() if isinstance(each, Claim)}
