"""Arguments and printing only. Each command imports what it needs, to start quickly."""
