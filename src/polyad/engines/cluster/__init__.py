"""Counts in shards on a Dask cluster. Every shard is a task's result, and so can be made again."""
