"""One case run for many values, on a Dask cluster."""
