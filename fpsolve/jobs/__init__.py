"""One module per kind of case. Each turns a case into the datasets of its result."""
