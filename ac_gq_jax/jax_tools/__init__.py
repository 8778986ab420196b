"""What the package needs of JAX beyond its own functions. Nothing here knows of MDPs or rules."""
