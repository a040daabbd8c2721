"""One lock for all hardware: plan while uv resolves, and install this machine's build."""
