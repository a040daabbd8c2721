"""Getting the chosen build to the installer."""
