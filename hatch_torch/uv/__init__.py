"""All that hatch-torch knows about uv: its command line, its lock, and how to run it."""
