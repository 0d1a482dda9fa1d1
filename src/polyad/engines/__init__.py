"""Where the data lives. Stages see only the `Engine` protocol."""

from polyad.engines.protocol import AdamSettings, AdamState, Engine, Iterate

__all__ = ["AdamSettings", "AdamState", "Engine", "Iterate"]
