"""Infinite ranges: where to cut them, and what the cut adds to each error."""
