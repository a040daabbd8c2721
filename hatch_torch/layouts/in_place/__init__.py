"""A project that keeps its own extra or group for each backend."""
