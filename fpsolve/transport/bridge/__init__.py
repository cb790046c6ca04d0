"""Schrödinger bridges: Sinkhorn's iteration, and the transition kernels that it runs on."""
