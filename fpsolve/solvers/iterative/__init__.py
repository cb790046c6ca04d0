"""Multigrid, for systems too large to eliminate."""
