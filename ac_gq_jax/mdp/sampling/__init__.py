"""Ways to draw transitions from an MDP."""
