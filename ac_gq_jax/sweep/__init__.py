"""The one driver: keys, loops, recording, batches and devices."""
