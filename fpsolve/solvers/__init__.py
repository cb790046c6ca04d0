"""Solvers yield frames, and know nothing of files, progress bars or checks."""
