"""Running starts: on threads, executors and devices, and from checkpoints."""
