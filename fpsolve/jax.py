"""An evolution that `jax.grad` and `jax.jit` accept."""
