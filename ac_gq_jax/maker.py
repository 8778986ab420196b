"""The mark in every file that we write, by which we know it again."""

MAKER = "ac-gq-jax"
