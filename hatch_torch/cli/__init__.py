"""Parse arguments and print results. Each command imports only what it needs, to start quickly."""
