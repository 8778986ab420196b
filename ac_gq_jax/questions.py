"""`claims`, from settings."""

import logging
from typing import Any

from ac_gq_jax import claims
from ac_gq_jax.errors import InputError
from ac_gq_jax.setting import flag, parse_settings
from ac_gq_jax.sweep.models import make_model
from ac_gq_jax.sweep.settings import CLAIMS


def check_claims(*ids: str, **settings: Any) -> list[dict]:
    """Check the papers' numbered claims, or those named, and return what `ac-gq claims --json` prints.

    `settings` are that command's flags, with underscores.

    >>> [claim["verdict"] for claim in check_claims("gq.lemma-2")]
    ['refuted']
    """
    parsed = parse_settings(CLAIMS, settings)
    if parsed["mdp"] is None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise InputError(f"{flag(given[0])} describes the MDP of --mdp, and there is none.")
        return claims.check_claims(ids)
    model = make_model(parsed["mdp"], parsed)
    for note in model.notes:
        logging.getLogger("ac_gq_jax").warning("%s", note)
    return claims.check_claims(ids, mdp=model.mdp, gamma=model.gamma, radius=parsed["radius"], sigma=parsed["sigma"])
