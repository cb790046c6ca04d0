"""Unbalanced transport: the geodesic along which mass may grow and shrink as it moves."""
