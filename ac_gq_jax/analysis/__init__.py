"""Rate fits, verdicts and predictions."""
