"""A case on one set of cells, and on several side by side."""
