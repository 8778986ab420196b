"""Slopes of error curves, and the verdicts on claimed rates."""
