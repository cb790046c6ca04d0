"""Fits to the times at which trials ended, by maximum likelihood."""
