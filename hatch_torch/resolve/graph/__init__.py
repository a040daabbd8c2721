"""Find the whole dependency graph, from uv, from pip, or from the table of extensions."""
