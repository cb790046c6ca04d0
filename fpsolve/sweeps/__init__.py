"""One case run for many values, in local processes or on a Dask cluster."""
