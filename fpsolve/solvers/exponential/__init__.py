"""exp(tA) for a constant operator, by a series or by Krylov steps."""
