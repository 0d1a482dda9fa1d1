"""Tables of events or counts, grouped into tensors by DuckDB."""
