"""A tensor in shards on a Dask cluster."""
