"""Training: table, candidates, solver, card."""
