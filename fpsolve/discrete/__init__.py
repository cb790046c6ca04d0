"""A case on cells: sampled values, the flux, and the operator built from it."""
