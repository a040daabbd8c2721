"""Platforms as PEP 508 markers."""

from __future__ import annotations

ARCH_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
_SYSTEMS = {
    "linux": ("linux", "Linux", "posix"),
    "windows": ("win32", "Windows", "nt"),
    "macos": ("darwin", "Darwin", "posix"),
}
_MACHINES = {"windows-x86_64": "AMD64", "windows-aarch64": "ARM64", "macos-aarch64": "arm64"}
OTHER = "other"
# Together they cover everything, since whatever is left unrouted goes to the default index.
_MARKERS = {
    "linux-x86_64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "linux-aarch64": "sys_platform == 'linux' and platform_machine != 'x86_64'",
    "windows-x86_64": "sys_platform == 'win32' and platform_machine != 'ARM64'",
    "windows-aarch64": "sys_platform == 'win32' and platform_machine == 'ARM64'",
    "macos-aarch64": "sys_platform == 'darwin' and platform_machine == 'arm64'",
    "macos-x86_64": "sys_platform == 'darwin' and platform_machine != 'arm64'",
    OTHER: "sys_platform != 'darwin' and sys_platform != 'linux' and sys_platform != 'win32'",
}
PLATFORMS = tuple(_MARKERS)
# Under this, a requirement routes and bounds a package without installing it.
NEVER = "platform_release == 'never'"


def environment(platform: str, python: str) -> dict[str, str]:
    """The values against which a marker is evaluated for another machine."""
    system, _, arch = platform.partition("-")
    sys_platform, platform_system, os_name = _SYSTEMS.get(system, (system, system, "posix"))
    version = python.rstrip("t")
    return {
        "sys_platform": sys_platform,
        "platform_system": platform_system,
        "os_name": os_name,
        "platform_machine": _MACHINES.get(platform, arch),
        "python_version": version,
        "python_full_version": f"{version}.99",
    }


def of_platform(platform: str) -> str:
    return _MARKERS[platform]


def outside_platform(platform: str) -> str:
    """The negation of `of_platform`."""
    opposite = {"==": "!=", "!=": "=="}
    terms = [term.split() for term in of_platform(platform).split(" and ")]
    return " or ".join(f"{name} {opposite[sign]} {value}" for name, sign, value in terms)


def platform_in(marker: str) -> str | None:
    """The inverse of `of_platform`, for a marker as uv writes it into a lock."""
    terms = set(marker.split(" and "))
    return next((p for p in PLATFORMS if terms >= set(of_platform(p).split(" and "))), None)
