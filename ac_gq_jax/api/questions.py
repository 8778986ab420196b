"""`claims`, from settings."""

import logging
from typing import Any

from ac_gq_jax import claims
from ac_gq_jax.api.plan import prepare_mdp
from ac_gq_jax.api.settings import ClaimSettings, flag, parse_settings
from ac_gq_jax.errors import InputError


def check_claims(*ids: str, **settings: Any) -> list[dict]:
    """Check the papers' numbered claims, or those named, and return what `ac-gq claims --json` prints.

    `settings` are that command's flags, with underscores.
    """
    parsed = parse_settings(ClaimSettings, settings)
    if parsed.mdp is None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise InputError(f"{flag(given[0])} describes the MDP of --mdp, and there is none.")
        return claims.check_claims(ids)
    mdp, gamma, notes = prepare_mdp(parsed, off_policy=True)
    for note in notes:
        logging.getLogger("ac_gq_jax").warning("%s", note)
    return claims.check_claims(ids, mdp=mdp, gamma=gamma, radius=parsed.radius, sigma=parsed.sigma)
