"""New data under a fitted model."""
