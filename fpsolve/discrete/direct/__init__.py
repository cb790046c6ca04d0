"""Linear systems of a Markov chain, by an elimination that never subtracts."""
