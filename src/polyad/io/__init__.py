"""Event tables, tensor text formats and the model file."""
