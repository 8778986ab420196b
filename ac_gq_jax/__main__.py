"""`python -m ac_gq_jax` is the `ac-gq` command."""

from ac_gq_jax.cli import main

raise SystemExit(main())
