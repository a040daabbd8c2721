"""The commands `init` and `remove`, which put hatch-torch into a project and take it out."""
