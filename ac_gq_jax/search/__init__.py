"""The search for counterexamples to an inequality, and for MDPs on which a rule diverges (`docs/falsify.md`)."""
