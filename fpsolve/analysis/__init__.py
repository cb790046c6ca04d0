"""What is measured on frames: observables, bounds and checks."""
