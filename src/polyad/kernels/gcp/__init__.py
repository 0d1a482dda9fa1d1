"""Generalised CP (Hong, Kolda and Duersch, 2020): any loss, exactly or from samples."""
