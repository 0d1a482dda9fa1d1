"""A model that keeps up with a stream of events."""
