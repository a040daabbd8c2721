"""The routes for uv: this platform's by its hardware, the others' as the lock has them."""

from __future__ import annotations

import os
from itertools import product
from typing import NamedTuple

from hatch_torch import catalog, markers
from hatch_torch.backends import in_url
from hatch_torch.confirm import Chooser
from hatch_torch.deliver import source
from hatch_torch.deliver.routes import (
    Cell,
    Line,
    Route,
    Routes,
    bare_machine,
    make_route,
    torch_line,
)
from hatch_torch.deliver.situation import Situation
from hatch_torch.deliver.stack import LOOSE_TORCHAUDIO, guard
from hatch_torch.errors import HatchTorchError, IndexFailure, Refusal
from hatch_torch.fit import Request
from hatch_torch.machine import Machine
from hatch_torch.results import Choice
from hatch_torch.versions import allows, both, release

# Private, between `hatch-torch sync` and the hook: carry the locked version to a new backend.
KEEP_VERSION = "_HATCH_TORCH_KEEP_VERSION"
_LINUX = ("linux-x86_64", "linux-aarch64")


class Plan(NamedTuple):
    choice: Choice
    routes: Routes
    version: str  # of the generated package
    accepts: str
    fell_back: str | None = None


def _with_torch(route: Route, spec: str) -> Route:
    return tuple(line._replace(spec=spec) if line.name == "torch" else line for line in route)


class Planner:
    def __init__(self, situation: Situation) -> None:
        self.now = situation
        self.version = source.version_for(situation.needs, situation.project.requires_python)
        self.project_changed = self.version != situation.lock.version
        routed = torch_line(situation.locked_route).source is not None
        self.chooser = Chooser(situation.settings, may_fall_back=not routed)
        self.as_locked = False  # the plan is the lock's, whatever any index says
        self._made: dict[tuple[str, ...], Route] = {}

    def plan(self) -> Plan:
        now = self.now
        kept = now.kept()
        verbatim = not self.project_changed or now.settings.backend == "locked"
        source_url = torch_line(now.locked_route).source
        # A teammate's mirror, or PyPI after a fallback, stays in use until the user names another.
        elsewhere = kept and kept.index_url != self.chooser.url(kept.backend, now.machine.os)
        if kept and (verbatim or now.settings.offline or (elsewhere and source_url)):
            self.as_locked = verbatim
            routes = self._healed(now.locked_routes, kept)
            version = now.lock.version or self.version
            return Plan(kept, routes, version, f"=={kept.torch}", now.last.fell_back)
        if kept and elsewhere:
            self.chooser = Chooser(now.settings._replace(index_url="pypi"))

        request = now.request(now.machine)
        if now.locked_torch and self.project_changed and not now.wants_fresh_choice:
            # An edit to the requirements is no reason to leave the backend.
            request = request._replace(prefer=now.locked_torch.backend(source_url))
        choice = self.chooser.choose(now.machine, request)
        carrying = not kept and KEEP_VERSION in os.environ
        staying = self._at_locked_version(choice, request) if kept or carrying else None
        choice = staying or choice
        routes, version = self._own(choice, staying is not None), self.version
        if carrying and staying:
            # The odd version makes the next build plan again, and so take the pin out.
            pin = f"=={choice.torch}"
            routes = {
                c: _with_torch(r, pin) if r == routes[now.cell] else r for c, r in routes.items()
            }
            version = f"{source.FORMAT}+pinned"
        routes.update(self._foreign())
        if torch_line(routes[now.cell]).source and self._default_index_lacks_torch(request):
            # uv must resolve every platform, so the ones with no index of their own borrow ours.
            for cell in product(markers.PLATFORMS, now.pythons):
                if not torch_line(routes.get(cell, ())).source:
                    routes[cell] = routes[now.cell]
        fell_back = self.chooser.fell_back or (now.last.fell_back if elsewhere else None)
        if kept and kept.backend == choice.backend:
            return Plan(kept, routes, version, f"=={kept.torch}", fell_back)
        return Plan(choice, routes, version, choice.bounds, fell_back)

    def _default_index_lacks_torch(self, request: Request) -> bool:
        """A company's own default index may leave torch out. When in doubt, it has it."""
        url = self.now.project.workspace.default_index
        if not url or self.now.settings.offline:
            return ("other", self.now.cell[1]) in self.now.locked_routes
        wanted = {"torch": request.torch, **dict(request.companions)}
        try:
            return not all(
                any(
                    allows(spec, file.version) for file in self.chooser.reader.page(url, name).files
                )
                for name, spec in wanted.items()
            )
        except IndexFailure:
            return False

    def _at_locked_version(self, newest: Choice, request: Request) -> Choice | None:
        """The locked release, on a backend that serves the GPUs as well as the newest does."""
        locked = self.now.locked_torch
        choice = locked and self._attempt(self.now.machine, request, f"=={locked.public}")
        as_good = choice and (choice.device, choice.left_out) == (newest.device, newest.left_out)
        return choice if as_good else None

    def _attempt(self, machine: Machine, request: Request, spec: str = "") -> Choice | None:
        try:
            return self.chooser.choose(machine, request._replace(torch=both(request.torch, spec)))
        except Refusal:
            return None

    def _route(self, machine: Machine, choice: Choice, request: Request) -> Route:
        key = (machine.platform, choice.label, choice.bounds, repr(request.companions))
        if key not in self._made:
            self._made[key] = make_route(self.chooser, machine, choice, request)
        return self._made[key]

    def _own(self, choice: Choice, staying: bool) -> Routes:
        """A lock serves every Python that the project allows, and a backend may lack old ones."""
        now = self.now
        platform, own = now.cell
        routes = {now.cell: self._route(now.machine, choice, now.request(now.machine))}
        for minor in (minor for minor in now.pythons if minor != own):
            machine = now.machine._replace(python=f"3.{minor}")
            request = now.request(machine)._replace(prefer=choice.backend)
            other = self._attempt(machine, request, f"=={choice.torch}" * staying)
            if not other and staying and minor < own:
                other = self._attempt(machine, request)
            if minor > own and (not other or other.index_url != choice.index_url):
                routes[platform, minor] = routes[platform, minor - 1]
            elif other:
                routes[platform, minor] = self._route(machine, other, request)
        return routes

    def _foreign(self) -> Routes:
        routes: Routes = {}
        for platform in set(catalog.PLATFORMS) - {self.now.cell[0]}:
            previous = None
            for minor in self.now.pythons:
                cell = (platform, minor)
                route = self._carried(cell) or self._placeholder(cell)
                # No wheel for a new Python yet: uv does not mind, and a fork is saved.
                if previous := route or previous:
                    routes[cell] = previous
        return routes

    def _carried(self, cell: Cell) -> Route | None:
        """Another platform's locked route, changed only as far as it must be."""
        route = self.now.locked_routes.get(cell)
        line = torch_line(route or ())
        locked = self.now.lock.find("torch", cell[0], f"3.{cell[1]}", line.source)
        backend = (locked and locked.backend(line.source)) or in_url(line.source or "")
        if not route or not line.source or not backend:
            return route and self._still_fitting(cell, route, locked.public if locked else None)
        moved = line.source.rstrip("/") != self.chooser.url(backend, cell[0].partition("-")[0])
        # The old index may be out of reach from here, and uv must resolve every platform.
        if not (moved and (self.now.settings.index_url or self.now.wants_fresh_choice)):
            if not self.project_changed:
                return route
            if moved:
                return self._still_fitting(cell, route, locked.public if locked else None)
        return self._planned(cell, backend, line)

    def _still_fitting(self, cell: Cell, route: Route, version: str | None) -> Route | None:
        request = self.now.request(bare_machine(cell))
        return None if version and request.excludes(release(version)) else route

    def _placeholder(self, cell: Cell) -> Route | None:
        """PyPI suits Windows and macOS until someone there says otherwise. Linux gets cpu."""
        if cell[0] not in _LINUX:
            return None
        own = (self.now.cell[0] if self.now.cell[0] in _LINUX else _LINUX[0], cell[1])
        return self._planned(cell, "cpu") or self._planned(own, "cpu")

    def _planned(self, cell: Cell, backend: str, old: Line | None = None) -> Route | None:
        """A route for hardware that cannot be seen from here, so `old`'s bounds are carried."""
        if self.chooser.on_pypi:
            return None
        machine = bare_machine(cell)
        request = self.now.request(machine)
        bounds = old.spec if old else ""
        request = request._replace(backend=backend, backends=(), torch=both(request.torch, bounds))
        self.chooser.may_fall_back = False
        try:
            choice = self.chooser.choose(machine, request)
            if old:
                choice = choice._replace(bounds=old.spec, extras=old.extras)
            return self._route(machine, choice, request)
        except HatchTorchError:
            if old and self.chooser.reader.failed:
                raise  # a teammate's route is not dropped over a passing fault
            return None

    def _healed(self, routes: Routes, choice: Choice) -> Routes:
        """Bound a companion that uv paired with the wrong torch. Some declare no requirement."""
        now, version = self.now, release(choice.torch)
        route = old = now.locked_route
        for name in (
            ("torchaudio", "torchcodec") if old and now.settings.backend != "locked" else ()
        ):
            line = next((line for line in route if line.name == name), Line(name))
            locked = now.lock.find(name, now.machine.platform, now.machine.python, line.source)
            spec = catalog.companion_spec(name, version)
            if spec == "<0" or not locked or allows(spec, locked.public):
                continue
            if now.lock.is_needed(name) and (
                name == "torchcodec" or locked.public == LOOSE_TORCHAUDIO
            ):
                others = (other for other in route if other.name != name)
                route = tuple(sorted((*others, line._replace(spec=both(guard(name, version))))))
        return {c: route if (c[0], r) == (now.cell[0], old) else r for c, r in routes.items()}
