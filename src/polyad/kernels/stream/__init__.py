"""A stream of events, bin by bin: what to expect, how surprising it was, and what to learn."""
