"""What the rules with a deep critic share."""
