"""Cells and faces, and moving values between grids."""
