"""From an MDP as it was written to the endless chain that the theorems need."""

from ac_gq_jax.mdp.model import MDP


def make_continuing(
    mdp: MDP, *, restart: float = 0.0, rescale_rewards: bool = False, off_policy: bool = False
) -> tuple[MDP, list[str]]:
    """Return the MDP that a run samples from, and a note for each change or warning."""
    return mdp, []
