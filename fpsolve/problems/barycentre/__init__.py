"""The Wasserstein barycentre of some densities."""
