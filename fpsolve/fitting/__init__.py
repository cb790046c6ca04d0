"""Gradients of a loss on the last frame, by the adjoint of the finite-volume solve, and fits that use them."""
