"""Optimal transport: geodesics, Brenier maps and Otto's metric."""
