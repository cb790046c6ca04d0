"""The Schrödinger bridge between two densities, under a linear equation."""
