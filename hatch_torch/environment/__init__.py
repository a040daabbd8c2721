"""Reading one Python environment."""
