"""A rule, bound to an MDP and stepped. Start at `step.py`."""
