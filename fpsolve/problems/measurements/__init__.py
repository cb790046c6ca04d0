"""What a case may ask to have measured, beside the mass, the moments and KL."""
