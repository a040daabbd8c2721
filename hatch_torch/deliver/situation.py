"""Everything that one install build has to go by, and whether the locked build will do."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from hatch_torch import catalog, selection
from hatch_torch.backends import device_of
from hatch_torch.confirm import Chooser
from hatch_torch.deliver.lock import Lock, Locked
from hatch_torch.deliver.routes import Route, Routes, torch_line
from hatch_torch.errors import HatchTorchError, Refusal
from hatch_torch.fit import Request
from hatch_torch.machine import Machine
from hatch_torch.project import Need, Project, specs
from hatch_torch.reasons import UNSEEN
from hatch_torch.remembered import read_last, read_use
from hatch_torch.results import Choice
from hatch_torch.settings import Settings
from hatch_torch.targets import find_targets
from hatch_torch.versions import release

OUT_OF_SIGHT = (
    "The GPU that this checkout chose torch for is out of sight, so its build is kept. "
    "`hatch-torch use auto` chooses afresh."
)


class Situation:
    def __init__(self, project: Project, settings: Settings, python: str | None = None) -> None:
        """`python` is the environment's, which counts for more than a Machine file's."""
        self.project, self.settings = project, settings
        self.last = read_last(project.root)
        self.needs = project.needs(settings.packages)
        machine = settings.find_machine()
        remembered = self.last.gpu_machine
        stated = settings.machine_file or settings.machine
        if (
            remembered
            and remembered.platform == machine.platform
            and settings.backend == "auto"
            and (machine.gpus_hidden or not stated)
            and all(target.optional or not target.gpus for target in find_targets(machine)[0])
            and not set(remembered.gpus) <= set(machine.gpus)
        ):
            machine = remembered._replace(libc=machine.libc, problems=(OUT_OF_SIGHT,))
        self.machine = machine._replace(python=python or machine.python)
        self.cell = (machine.platform, release(self.machine.python)[1])

    def request(self, machine: Machine, needs: Iterable[Need] | None = None) -> Request:
        needs = self.needs if needs is None else needs
        return self.settings.request(*specs(need for need in needs if need.applies(machine)))

    def gpu_machine(self, choice: Choice) -> Machine | None:
        """What to remember, in case the GPU is out of sight next time."""
        return self.machine if choice.device != "cpu" and self.machine.gpus else None

    @property
    def torch_is_optional(self) -> bool:
        """Named only in extras, or only for other platforms."""
        firm = [n for n in self.needs if not n.extra and n.applies(self.machine)]
        return bool(self.needs) and not firm

    @cached_property
    def lock(self) -> Lock:
        return Lock(self.project.workspace.root / "uv.lock")

    @cached_property
    def pythons(self) -> range:
        return self.project.pythons(self.cell[1], self.lock.newest_python)

    @cached_property
    def locked_routes(self) -> Routes:
        return self.lock.routes(self.pythons)

    @property
    def locked_route(self) -> Route:
        return self.locked_routes.get(self.cell, ())

    @cached_property
    def locked_torch(self) -> Locked | None:
        # With no route, Windows and macOS get PyPI's CPU or MPS build, which may well be right.
        if not self.lock.version or (not self.locked_route and self.machine.os == "linux"):
            return None
        source = torch_line(self.locked_route).source
        return self.lock.find("torch", self.machine.platform, self.machine.python, source)

    @property
    def wants_fresh_choice(self) -> bool:
        token = read_use(self.project.root).token
        moved = bool(self.last.label) and self.last.index_setting != self.settings.index_url
        return moved or bool(token and token != self.last.token)

    def kept(self) -> Choice | None:
        """The locked build, if it is still right here. This makes no request."""
        if self.settings.backend == "locked":
            return self._followed()
        source = torch_line(self.locked_route).source
        build = self.locked_torch and self.locked_torch.build(self.machine, source)
        if not build or self.wants_fresh_choice:
            return None
        expected = Chooser(self.settings).url(build.backend, self.machine.os)
        if self.settings.index_url and (source or "pypi").rstrip("/") != expected:
            return None
        request = self.request(self.machine, (need for need in self.needs if not need.hint))
        choice = self.runs(build, request)
        return choice and self._described(choice)

    def runs(self, build: catalog.Build, request: Request) -> Choice | None:
        """The choice of this one build, if it serves the GPUs as well as any build could."""
        machine = self.machine
        targets = find_targets(machine)[0]
        unseen = bool(targets) and not targets[0].gpus and request.backend == "auto"
        if unseen and device_of(build.backend) != "cpu":  # whoever locked it could see more
            request = request._replace(backend=build.backend)
        try:
            choice = selection.choose(machine, request, [build])
            choice = choice.warn(*[UNSEEN] * unseen, *machine.problems)
        except Refusal:
            return None
        try:
            known = catalog.builds_for(machine.platform, machine.python)
            ideal = selection.choose(machine, request, known)
        except Refusal:
            return choice
        as_good = choice.device == ideal.device and len(choice.left_out) <= len(ideal.left_out)
        return choice if as_good else None

    def _followed(self) -> Choice:
        source = torch_line(self.locked_route).source
        locked = self.lock.find("torch", self.machine.platform, self.machine.python, source)
        if not self.lock.version or not locked:
            raise HatchTorchError(
                f"The backend is `locked`, but {self.lock.path} has no route for torch on "
                f"{self.machine.platform}. Run `uv lock` once without that setting, and commit it."
            )
        build = locked.build(self.machine, source)
        backend = (build and build.backend) or locked.backend(source) or "cpu"
        try:
            choice = selection.choose(
                self.machine, Request(backend=backend), [build] if build else []
            )
        except Refusal as refusal:
            choice = Choice(backend, locked.public, "", device_of(backend), {}, (), (str(refusal),))
        reasons = (f"{choice.label} is what uv.lock has, and the backend is `locked`.",)
        return choice._replace(index_url=(source or "pypi").rstrip("/"), reasons=reasons)

    def _described(self, choice: Choice) -> Choice:
        """uv builds once to lock and again to install. The first build's words still hold."""
        source = torch_line(self.locked_route).source
        choice = choice._replace(
            index_url=(source or "pypi").rstrip("/"),
            reasons=(f"{choice.label} is what uv.lock has, and it runs here.", *choice.reasons[1:]),
        )
        if self.last.route == repr(self.locked_route):
            if self.last.label == choice.label and self.last.machine == repr(self.machine):
                choice = choice._replace(reasons=tuple(self.last.reasons))
            choice = choice.warn(*filter(None, [self.last.fell_back]))
        return choice
