"""Steps in time for linear equations that are driven, or have an axis without noise."""
