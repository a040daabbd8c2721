"""What `choose` and `verify` return."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from hatch_torch.model.report_text import render

Status = Literal["pass", "warn", "fail", "skip"]
PYPI = "pypi"  # in place of a URL: the installer's default index, wherever that is


class Choice(NamedTuple):
    """The build of torch that was chosen for a machine, with the reasons."""

    backend: str
    torch: str  # the newest fitting version, with no local part
    index_url: str  # or "pypi", for the installer's default index
    device: str  # what it was chosen for: cpu, cuda, rocm, xpu or mps
    env: dict[str, str]
    reasons: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    ruled_out: tuple[str, ...] = ()
    bounds: str = ""  # a specifier that excludes this backend's releases known not to run
    left_out: tuple[str, ...] = ()  # GPUs that this build cannot use
    extras: tuple[str, ...] = ()  # of torch; AMD's index selects device code by them

    @property
    def label(self) -> str:
        """The release and the backend, as in "2.14.1+cu126"."""
        return f"{self.torch}+{self.backend}"

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        return {
            "backend": self.backend,
            "torch": self.torch,
            "index": self.index_url,
            "device": self.device,
            "env": self.env,
            "reasons": list(self.reasons),
            "warnings": list(self.warnings),
            "ruled_out": list(self.ruled_out),
        }

    def because(self, *reasons: str) -> Choice:
        """Return a copy with more reasons at the end."""
        return self._replace(reasons=(*self.reasons, *reasons))

    def warn(self, *warnings: str) -> Choice:
        """Return a copy with more warnings at the start, and no duplicates."""
        return self._replace(warnings=tuple(dict.fromkeys((*warnings, *self.warnings))))


class Check(NamedTuple):
    """One line of a report: what was checked, what was found, and what to do about it."""

    id: str
    status: Status
    detail: str
    fix: str | None = None


class Report(NamedTuple):
    """The outcome of checking an environment."""

    verdict: str
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Warnings do not count."""
        return all(check.status != "fail" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `verify-torch --json` prints."""
        checks = [check._asdict() for check in self.checks]
        return {"ok": self.ok, "verdict": self.verdict, "checks": checks}

    def __str__(self) -> str:
        return render(self.verdict, self.checks)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Have IPython show the text, when a Report is a cell's last line."""
        printer.text(str(self))
