"""Showing fits to people."""
