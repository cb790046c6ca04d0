"""Figures, movies and reports."""
