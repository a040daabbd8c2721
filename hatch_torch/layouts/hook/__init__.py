"""The hook, which appends URL pins to a project's own build."""
