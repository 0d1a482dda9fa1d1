"""Tables of events or counts, grouped into tensors."""
