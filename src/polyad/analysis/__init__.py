"""What can be said of fitted models."""
