"""Errors from several levels, and the search for a requested accuracy."""
