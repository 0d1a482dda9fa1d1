"""Poisson CP: starts, stages, the cycle and the driver."""
