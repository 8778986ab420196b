"""`run` and `predict`: from settings to a result that is stored, reused and ready to judge."""
