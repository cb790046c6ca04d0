"""Paths of single particles under an equation on a grid."""
