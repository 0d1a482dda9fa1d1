"""Choosing a rank, and how far to trust each component."""
