"""Building images with buildah, on a base that plays python:3.12-slim: Debian with its own Python.

A build shares this machine's network, so it reaches the loopback indexes and Debian's mirror.
"""

import json
import os
import re
import shutil
import subprocess

from support import tools

BASE = "localhost/python:3.12-slim"  # what FROM finds without asking a registry
EXAMPLES = tools.ROOT / "examples" / "docker"


def pinned_uv():
    """Return the one requirement on uv that the example Dockerfiles have."""
    (pin,) = {re.search(r"uv==\S+", path.read_text())[0] for path in EXAMPLES.iterdir()}
    return pin


def missing_tools():
    missing = [name for name in ("buildah", "mmdebstrap") if not shutil.which(name)]
    return missing if os.geteuid() == 0 else [*missing, "root"]


def _debian():
    options = [
        "--variant=apt",
        "--include=python3,python3-pip",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
        '--customize-hook=rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    ]

    def bootstrap(folder):
        command = ["mmdebstrap", "--quiet", *options, "bookworm", folder / "root.tar"]
        subprocess.run(command, check=True)

    return tools.made_once("debian", options, bootstrap) / "root.tar"


class Builder:
    """With a store of its own. `variables` are set in the base, and `mounts` lent to each build."""

    def __init__(self, folder, variables, mounts):
        self.folder, self.mounts = folder, mounts
        container = self._buildah("from", "scratch").strip()
        self._buildah("add", "--quiet", container, _debian(), "/")
        variables = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", **variables}
        self._buildah("config", *(f"--env={k}={v}" for k, v in variables.items()), container)
        self._buildah("commit", "--rm", container, BASE)

    def _buildah(self, *arguments, status=0):
        store = ["--root", self.folder / "root", "--runroot", self.folder / "run"]
        command = ["buildah", *store, *arguments]
        # buildah keeps its cache mounts under TMPDIR.
        env = {"PATH": os.environ["PATH"], "BUILDAH_ISOLATION": "chroot", "TMPDIR": self.folder}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, env=env, text=True, timeout=900, **streams)
        assert result.returncode == status, result.stdout
        return result.stdout

    def build(self, context, dockerfile, name, status=0):
        """Returns the log. Layers are kept, as Docker keeps them."""
        mounts = [f"--volume={path}:{path}:ro" for path in self.mounts]
        options = ["--layers", "--pull-never", *mounts, f"--file={dockerfile}", f"--tag={name}"]
        return self._buildah("build", *options, context, status=status)

    def run(self, name, *command, status=0):
        """Returns what the command printed. With no command, the image's own is run."""
        if not command:
            image = json.loads(self._buildah("inspect", "--type=image", name))
            command = image["OCIv1"]["config"]["Cmd"]
        container = self._buildah("from", "--pull-never", name).strip()
        return self._buildah("run", container, "--", *command, status=status)

    def close(self):
        self._buildah("rm", "--all")
        self._buildah("rmi", "--all", "--force")
