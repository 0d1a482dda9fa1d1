"""The engine for a tensor in this process. Importing any of it imports Numba."""
