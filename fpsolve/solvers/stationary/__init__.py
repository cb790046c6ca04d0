"""Steady states, modes and passages."""
