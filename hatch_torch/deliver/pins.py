"""URL pins for this interpreter, for the installs that read no uv source."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from hatch_torch.confirm import Chooser
from hatch_torch.deliver import invocation
from hatch_torch.deliver.routes import Line
from hatch_torch.deliver.situation import Situation
from hatch_torch.deliver.stack import Stack, guard
from hatch_torch.errors import Refusal
from hatch_torch.fit import Request
from hatch_torch.index import folder_files
from hatch_torch.machine import Machine
from hatch_torch.project import Need
from hatch_torch.results import Choice
from hatch_torch.versions import release
from hatch_torch.wheels import File, newest_first, normalized

# Makes only the extra fail, and says why where pip shows it.
_UNSATISFIABLE = "torch==0+no.build.runs.here.see.hatch.torch.explain"
_UNROUTED = (
    "Offline, and no --find-links folder has torch, so only its version could be bounded. "
    "Run verify-torch to see whether the installed build is the right one."
)


def wheelhouse() -> list[File]:
    """The files in the installer's local --find-links folders."""
    files = [file for folder in invocation.find_links() for file in folder_files(folder)]
    return files if any(file.name == "torch" and file.local for file in files) else []


def _pin(file: File, extras: Sequence[str] = ()) -> str:
    return f"{Line(file.name, extras=tuple(extras)).requirement} @ {file.pinned_url}"


def _conditioned(requirements: dict[str, str], needs: Sequence[Need]) -> list[str]:
    """A companion is wanted where the project names it; torch and the rest wherever any is."""
    named = {need.name for need in needs} - {"torch"}
    lines = []
    for name, requirement in requirements.items():
        conditions = {n.condition for n in needs if name not in named or n.name == name}
        for condition in [""] if "" in conditions else sorted(conditions):
            lines.append(f"{requirement} ; {condition}" if condition else requirement)
    return lines


def _wanted(now: Situation) -> list[Need]:
    return [need for need in now.needs if need.installs and need.applies(now.machine)]


def from_lock(now: Situation) -> list[str]:
    """`uv sync --no-editable` installs what the lock has, and the wheel must say the same."""
    needs, machine = _wanted(now), now.machine
    lines = {line.name: line for line in now.locked_route}
    names = ["torch", *(n.name for n in needs), *(n for n, x in lines.items() if x.with_torch)]
    pins = {}
    for name in names:
        line = lines.get(name)
        locked = now.lock.find(
            name, machine.platform, machine.python, line.source if line else None
        )
        files = newest_first(locked.files, machine) if locked else []
        if line and line.source and files:
            pins[name] = _pin(files[0], line.extras)
        elif locked:
            pins[name] = f"{name}=={locked.version}"
    return _conditioned(pins, needs)


def for_choice(
    chooser: Chooser, machine: Machine, choice: Choice, companions: Sequence[tuple[str, str]]
) -> dict[str, str]:
    """A requirement for each package: a URL where the index can be listed, or else bounds."""
    version = release(choice.torch)
    pins = {"torch": f"torch{choice.bounds}"}
    pins.update({name: name + guard(name, version) for name, _ in companions})
    if version < (2, 3):
        pins["numpy"] = "numpy<2"
    if choice.index_url != "pypi" and chooser.can_list:
        stack = Stack(chooser, machine, choice)
        files = [stack.torch, *filter(None, (stack.companion(*pair) for pair in companions))]
        pins.update({f.name: _pin(f) for f in (*files, *stack.index_only(files).values())})
        pins["torch"] = _pin(stack.torch, choice.extras)
    return pins


def fresh(now: Situation) -> tuple[Choice | None, list[str], list[str]]:
    """The choice, the pins, and warnings."""
    chooser = Chooser(now.settings, wheelhouse=wheelhouse() if now.settings.offline else ())
    users = [need for need in invocation.needs() if need.applies(now.machine)]
    wanted = [*_wanted(now), *(need for need in users if need.installs)]
    scopes: dict[str | None, list[Need]] = {}
    for need in sorted(wanted, key=lambda need: need.extra or ""):
        scopes.setdefault(need.extra, []).append(need)

    def request_for(needs: list[Need]) -> Request:
        names = {"torch", *(need.name for need in needs)}
        return now.request(now.machine, [*needs, *(n for n in users if n.name in names)])

    # An environment has one torch, so it must suit every extra that may come with this install.
    asked = invocation.extras(now.project.root)
    together = {e for e in scopes if e is None or asked is None or normalized(e) in asked}
    common = None
    if len(together) > 1:
        with contextlib.suppress(Refusal):
            request = request_for([need for need in wanted if need.extra in together])
            common = chooser.choose(now.machine, request)
    first, lines, warnings = common, [], []
    for extra, needs in scopes.items():
        request = request_for(needs)
        settled = first if None in scopes or (common and extra in together) else None
        try:
            choice = settled or chooser.choose(now.machine, request)
        except Refusal as refusal:
            if extra is None:
                raise
            warnings.append(f"The extra {extra!r} cannot be installed. {refusal}")
            lines += _conditioned({"torch": _UNSATISFIABLE}, needs)
            continue
        if not first or (together == {extra} and None not in scopes):
            first = choice
        lines += _conditioned(for_choice(chooser, now.machine, choice, request.companions), needs)
        if choice.index_url != "pypi" and not chooser.can_list:
            warnings.append(_UNROUTED)
    if not now.needs and not wanted:
        warnings.append(
            "The project does not name torch, so nothing was pinned. If another package needs "
            "it, add it to the hook's `packages` setting."
        )
    unconditional = {line for line in lines if " ; " not in line}
    lines = [x for x in lines if x in unconditional or x.partition(" ; ")[0] not in unconditional]
    return first, list(dict.fromkeys(lines)), warnings
