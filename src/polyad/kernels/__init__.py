"""Numba kernels: the only code that knows the processor. They check nothing; engines do."""
