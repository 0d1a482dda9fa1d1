"""Where the data lives. Stages see only the `Engine` protocol."""

from polyad.engines.protocol import AdamSettings, AdamState, Counting, Engine, Iterate, Matrix

__all__ = ["AdamSettings", "AdamState", "Counting", "Engine", "Iterate", "Matrix"]
