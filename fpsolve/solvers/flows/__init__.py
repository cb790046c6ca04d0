"""Steps in time for nonlinear flows."""
