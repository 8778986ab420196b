"""Settings in, datasets out; finding and running experiments."""
