"""One user's machine: a project, real uv and pip, and only loopback indexes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from hatch_torch.project.forwarders import locked_release
from hatch_torch.uv.lockfile import Lockfile
from support.tools import ROOT

BIN = Path(sys.executable).parent
PYTHON = f"3.{sys.version_info.minor}"
HOOK_ONLY = ["--hook-only"]
HATCHLING = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def machine_file(name):
    return str(ROOT / "fixtures" / "machines" / f"{name}.json")


def versions(venv):
    """With the real package in place of one that only forwards."""
    sites = ("lib/*/site-packages", "Lib/site-packages")
    infos = [info for site in sites for info in Path(venv).glob(f"{site}/*.dist-info")]
    for mark in [info / "extra_metadata" / "FORWARDED" for info in infos]:
        if mark.is_file():
            infos.remove(mark.parents[1])
            store = Path(venv, mark.read_text().replace("\\", "/"))
            infos += [info for site in sites for info in store.glob(f"{site}/*.dist-info")]
    pairs = (info.name.removesuffix(".dist-info").split("-") for info in infos)
    return {name.lower().replace("_", "-"): version for name, version in pairs}


def base_environment(home, cache, default_index, proxy):
    return {
        "PATH": os.pathsep.join([str(BIN), "/usr/local/bin", "/usr/bin", "/bin"]),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "NO_COLOR": "1",
        "COLUMNS": "500",
        "UV_NO_WRAP": "1",
        "UV_CACHE_DIR": str(cache),
        "UV_DEFAULT_INDEX": default_index,
        "UV_NO_SYSTEM_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_RETRIES": "0",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": default_index,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_COMPILE": "0",  # pip reads this as --no-compile
        "PIP_RETRIES": "0",
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
        "NO_PROXY": "127.0.0.1",
        **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
    }


class Sandbox:
    def __init__(self, root, env, tool, index, default):
        self.root, self.env, self.tool = root, dict(env), tool
        self.index, self.default = index, default
        root.mkdir(parents=True, exist_ok=True)
        self.env["UV_PYTHON"] = os.path.realpath(sys.executable)

    def on(self, machine):
        self.env["HATCH_TORCH_MACHINE"] = machine_file(machine)
        return self

    def elsewhere(self, name):
        return Sandbox(self.root.parent / name, self.env, self.tool, self.index, self.default)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name="pyproject.toml"):
        return (self.root / name).read_text()

    def replace(self, old, new, name="pyproject.toml"):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def project(self, dependencies=("torch>=2.4",), more="", *, backend=HATCHLING, init=()):
        """`init` is the command's arguments, or None to leave it out."""
        head = f'[project]\nname = "demo"\nversion = "1.0"\nrequires-python = ">={PYTHON}"\n'
        needs = f"dependencies = {json.dumps(list(dependencies))}\n"
        self.write("pyproject.toml", f"{head}{needs}\n{more}\n{backend}")
        self.write("src/demo/__init__.py", "")
        self.write(".gitignore", ".venv\ndist\n*.egg-info\n__pycache__\n")
        if init is not None:
            self.ht("init", *init)
        return self

    def set(self, **settings):
        table = "[tool.hatch-torch]\n"
        if table not in self.read():
            table = "[tool.hatch.metadata.hooks.torch]\n"
        lines = "".join(f"{k.replace('_', '-')} = {json.dumps(v)}\n" for k, v in settings.items())
        self.replace(table, table + lines)

    def run(self, *command, status=0, stdin="", cwd=".", **env):
        """`status=None` expects a failure with any status. A variable set to None is unset."""
        env = {name: str(value) for name, value in {**self.env, **env}.items() if value is not None}
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.root / cwd,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        result.output = result.stdout + result.stderr
        assert result.returncode == status or (status is None and result.returncode), result.output
        return result

    def ht(self, *arguments, **options):
        result = self.run(self.tool / "bin" / "hatch-torch", *arguments, **options)
        assert "Traceback" not in result.output, result.output
        return result

    def uv(self, *arguments, **options):
        return self.run("uv", *arguments, **options)

    def venv(self):
        if not (self.root / ".venv").is_dir():
            self.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
        return self.root / ".venv" / "bin" / "python"

    def pip(self, *arguments, **options):
        return self.run(sys.executable, "-m", "pip", "--python", self.venv(), *arguments, **options)

    def uv_pip(self, command, *arguments, **options):
        return self.uv("pip", command, "--python", self.venv(), *arguments, **options)

    def git(self, *arguments):
        return self.run("git", *arguments).stdout

    def commit(self):
        if not (self.root / ".git").is_dir():
            self.git("init", "-qb", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "A step", "--allow-empty")
        return self

    def clone(self, name):
        other = self.elsewhere(name)
        other.git("clone", "-q", self.root, ".")
        return other

    def product_repository(self):
        """Make this folder a git repository of hatch-torch, and return its URL."""
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, self.root)
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "hatch_torch", self.root / "hatch_torch", ignore=ignore)
        return f"git+{self.commit().root.as_uri()}"

    def forget_environment(self):
        shutil.rmtree(self.root / ".venv")

    @property
    def installed(self):
        return versions(self.root / ".venv")

    @property
    def torch(self):
        return self.installed.get("torch")

    @property
    def record(self):
        (path,) = self.root.glob(".venv/lib/*/site-packages/*/extra_metadata/hatch-torch.json")
        return json.loads(path.read_text())

    def locked(self, name="torch"):
        """A forwarder counts as the release that it stands for."""
        lock = Lockfile(self.root / "uv.lock")
        return sorted(p.version or locked_release(p, lock) for p in lock.named(name))

    @property
    def builds(self):
        return sorted(path.name for path in self.root.glob("torch-auto/builds/*"))

    def files(self):
        """The user's own files, by content."""
        paths = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        generated = {".venv", ".git", ".torch", "__pycache__"}
        return {str(p): (self.root / p).read_bytes() for p in paths if not generated & {*p.parts}}

    def verify(self, *arguments, status=0, **options):
        command = self.root / ".venv" / "bin" / "verify-torch"
        result = self.run(command, "--json", *arguments, status=status, **options)
        return {check["id"]: check for check in json.loads(result.stdout)["checks"]}

    def assert_idle(self, *commands):
        """These uv commands call no hook, make no request and change nothing."""
        before = (self.files(), self.installed)
        for command in commands or (["sync"], ["run", "python", "-V"], ["sync", "--locked"]):
            self.index.forget()
            self.default.forget()
            log = self.uv(*command[:1], "-v", *command[1:]).stderr
            assert "Calling `" not in log, command
            assert self.index.requests + self.default.requests == [], command
        assert (self.files(), self.installed) == before
