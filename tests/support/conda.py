"""Pythons for other platforms, from conda-forge."""

import os
import subprocess


def create(folder, platform, *packages, **overrides):
    """`overrides` are CONDA_OVERRIDE_ variables, which describe the other platform's system."""
    channel = ["--override-channels", "--channel=conda-forge"]
    options = ["--quiet", "--yes", "--always-copy", f"--platform={platform}", f"--prefix={folder}"]
    command = ["micromamba", "create", *options, *channel, *packages]
    subprocess.run(command, env={**os.environ, **overrides}, check=True)
