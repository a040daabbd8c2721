"""Choosing with the index's listing in hand, and falling back to PyPI without it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hatch_torch import catalog, selection
from hatch_torch.backends import device_of, toolkit
from hatch_torch.catalog import Build
from hatch_torch.errors import IndexFailure, Refusal, suggest
from hatch_torch.fit import Request, assess
from hatch_torch.machine import Machine
from hatch_torch.results import Choice
from hatch_torch.settings import Settings
from hatch_torch.targets import Target, check_jetson, check_platform, find_targets
from hatch_torch.versions import Release, allows, both, release, witness

if TYPE_CHECKING:
    from hatch_torch.index import Reader
    from hatch_torch.wheels import File

DEFAULT_INDEX = "https://download.pytorch.org/whl"
AMD_INDEXES = (
    "https://repo.amd.com/rocm/whl-multi-arch",
    "https://stable.repo.amd.com/rocm/whl-next",
)


class Chooser:
    """`selection.choose`, fed with what the index really lists."""

    def __init__(
        self, settings: Settings, *, may_fall_back: bool = True, wheelhouse: Sequence[File] = ()
    ) -> None:
        self.settings = settings
        self.may_fall_back = may_fall_back and not settings.index_url
        self.wheelhouse = wheelhouse  # stands in for the index when offline
        self.fell_back: str | None = None

    @cached_property
    def reader(self) -> Reader:
        from hatch_torch.index import Reader

        return Reader()

    @cached_property
    def advertised(self) -> list[str]:
        from hatch_torch.index import backends_at

        base = self.settings.index_url or DEFAULT_INDEX
        return [] if "{backend}" in base or self.wheelhouse else backends_at(base)

    @property
    def on_pypi(self) -> bool:
        return self.settings.index_url == "pypi" or self.fell_back is not None

    @property
    def can_list(self) -> bool:
        local = (self.settings.index_url or "").startswith("file:")
        return not self.on_pypi and (not self.settings.offline or local or bool(self.wheelhouse))

    def url(self, backend: str, system: str) -> str:
        if self.on_pypi or system == "macos":
            return "pypi"
        if not self.settings.index_url and system == "windows" and device_of(backend) == "rocm":
            return AMD_INDEXES[toolkit(backend) >= (10,)]
        base = self.settings.index_url or DEFAULT_INDEX
        return base.replace("{backend}", backend) if "{backend}" in base else f"{base}/{backend}"

    def prefetch(self, backends: Iterable[str], names: Sequence[str], system: str) -> None:
        if not self.wheelhouse:
            self.reader.prefetch((self.url(b, system), name) for b in backends for name in names)

    def listed(self, backend: str, name: str, system: str) -> Sequence[File]:
        """A project's page on a backend, strays included."""
        if self.wheelhouse:
            return [file for file in self.wheelhouse if file.name == name]
        return self.reader.page(self.url(backend, system), name).files

    def files(self, backend: str, name: str, machine: Machine) -> list[File]:
        """A project's files that really are of this backend."""
        listed = self.listed(backend, name, machine.os)
        if name not in catalog.STACK:
            return list(listed)
        known = {b.version for b in catalog.index_builds(machine.platform) if b.backend == backend}

        def belongs(file: File) -> bool:
            if file.local:
                return file.backend == backend
            if backend == "cpu":  # unsuffixed torch for x86_64 Linux is a CUDA build
                return machine.platform != "linux-x86_64" or name == "torchcodec"
            # With no local version, only the folder tells the backend.
            in_folder = file.url.split("/")[-2] == backend
            return in_folder and (name != "torch" or file.number in known)

        return [file for file in listed if belongs(file)]

    def choose(self, machine: Machine, request: Request) -> Choice:
        try:
            choice = self._choose(machine, request)
        except IndexFailure as failure:
            if not self.may_fall_back:
                raise
            self.fell_back = f"{failure.cause}, so hatch-torch fell back to PyPI's builds."
            try:
                choice = self._choose(machine, request)
            except Refusal as refusal:
                raise IndexFailure(f"{self.fell_back}\n{refusal}") from None
        self.may_fall_back = False  # one route must not mix the two
        choice = choice._replace(index_url=self.url(choice.backend, machine.os))
        return choice.warn(self.fell_back) if self.fell_back else choice

    def _choose(self, machine: Machine, request: Request) -> Choice:
        known = catalog.builds_for(machine.platform, machine.python, pypi=self.on_pypi)
        if self.on_pypi or machine.os == "macos":
            return selection.choose(machine, request, _with_assumed(known, request))
        if not self.can_list:
            choice = selection.choose(machine, request, known)
            line = "Offline, so only builds that the catalog knows to be published were considered."
            return choice._replace(reasons=(*choice.reasons, line))
        check_platform(machine)
        if request.backend == "auto":
            check_jetson(machine)
        try:
            return self._confirmed(machine, request, known)
        except Refusal as refusal:
            if self.wheelhouse or not self.reader.saw_only_absence:
                raise
            where = (self.settings.index_url or DEFAULT_INDEX).replace("{backend}", "<backend>")
            raise IndexFailure(
                f"The index at {where} lists torch for no backend that fits. {refusal}"
            ) from None

    def _confirmed(self, machine: Machine, request: Request, known: Sequence[Build]) -> Choice:
        """Trust the catalog for old backends until one of them wins, and only then ask for it."""
        builds: dict[str, list[Build]] = {}
        for build in known:
            builds.setdefault(build.backend, []).append(build._replace(exists="yes"))
        asked: set[str] = set()

        def ask(backends: Iterable[str]) -> None:
            new = sorted(set(backends) - asked)
            self.prefetch(new, ["torch"], machine.os)
            for backend in new:
                asked.add(backend)
                builds[backend] = self.listed_builds(backend, machine, known)

        target = _first_target(machine, request)
        if request.backend != "auto":
            ask([request.backend])
            if not builds[request.backend] and request.backend not in catalog.known_backends():
                hint = suggest(request.backend, catalog.known_backends())
                raise Refusal(f"The backend {request.backend!r} is unknown. {hint}")
        else:
            ask(_current_backends(machine, request, target, known))
            if asked and target.device in ("cuda", "rocm"):
                seen = [f.backend for b in asked for f in self.listed(b, "torch", machine.os)]
                ask(
                    backend
                    for backend in {*seen, *self.advertised}
                    if device_of(backend) == target.device
                    and backend not in builds
                    and toolkit(backend) > min(map(toolkit, asked))
                )
        while True:
            choice = selection.choose(machine, request, [b for bs in builds.values() for b in bs])
            if choice.backend not in asked:
                ask([choice.backend])
            elif missing := self._missing_companion(choice, machine, request):
                builds[choice.backend] = [
                    b._replace(exists=f"has no {missing} on the index")
                    if b.label == choice.label
                    else b
                    for b in builds[choice.backend]
                ]
            else:
                line = f"The listing at {self.url(choice.backend, machine.os)} has it."
                return (
                    choice if self.wheelhouse else choice._replace(reasons=(*choice.reasons, line))
                )

    def listed_builds(self, backend: str, machine: Machine, known: Sequence[Build]) -> list[Build]:
        by_version: dict[Release, list[File]] = {}
        for file in self.files(backend, "torch", machine):
            if file.python:
                by_version.setdefault(file.number, []).append(file)
        builds = [
            build._replace(exists="is not on the index")
            for build in known
            if build.backend == backend and build.version not in by_version
        ]
        for version, files in by_version.items():
            if build := catalog.describe(version, backend, known):
                builds.append(as_listed(build, files, machine))
        return builds

    def _missing_companion(self, choice: Choice, machine: Machine, request: Request) -> str | None:
        from hatch_torch.wheels import newest_first

        for name, spec in request.companions:
            spec = both(spec, catalog.companion_spec(name, release(choice.torch)))
            # torchcodec's CPU build works beside any torch.
            if name != "torchcodec" and not newest_first(
                self.files(choice.backend, name, machine), machine, spec
            ):
                return f"matching {name}"
        return None


def as_listed(build: Build, files: Sequence[File], machine: Machine) -> Build:
    """A build with the Pythons and the system floor that its real wheels have."""
    floors = {f: floor for f in files if (floor := f.floor(machine.platform)) is not None}
    ours = [floor for file, floor in floors.items() if machine.python in file.pythons]
    floor = min(ours or floors.values(), default=())
    return build._replace(
        pythons=tuple({python for file in floors for python in file.pythons}),
        floor=floor if floor > (2, 5) else build.floor,  # bare and manylinux1 tags understate it
        exists="yes" if floors else f"has no wheel for {machine.platform}",
    )


def _first_target(machine: Machine, request: Request) -> Target:
    targets = [t for t in find_targets(machine)[0] if request.supports_device(t.device)]
    return targets[0] if targets else Target("cpu")


def _current_backends(
    machine: Machine, request: Request, target: Target, known: Sequence[Build]
) -> set[str]:
    """The fitting backends that may have releases which the catalog has not heard of."""
    return {
        build.backend
        for build in known
        if device_of(build.backend) == target.device
        and catalog.is_recent(build)
        and not {"gpu", "driver", "policy"} & set(assess(build, machine, request, target).obstacles)
    }


def _with_assumed(known: Sequence[Build], request: Request) -> Sequence[Build]:
    """PyPI cannot be listed from here, so take the project's word for a release that we lack."""
    if any(allows(request.torch, row[0]) for row in catalog.rows("companions")):
        return known
    version = witness(request.torch)
    build = catalog.describe(version, None, known) if version and version >= (1,) else None
    dropped = known and known[-1].version < catalog.newest_release()
    if not build or (dropped and build.version > known[-1].version):
        return known
    return [*known, build]
