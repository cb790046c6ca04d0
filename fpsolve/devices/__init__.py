"""The JAX engine: linear equations on GPUs, on several devices, and on several machines.

Its code acts on whole arrays, which XLA cuts into one block for each device. Only `suitability` and `launchers` can be
imported without JAX.
"""
