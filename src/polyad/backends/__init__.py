"""Where the data lives: the CPU, a Dask cluster or a GPU. Solvers see only `protocol.Engine`."""
