"""Finding out what the whole dependency graph holds, from uv, from pip, or from the table."""
