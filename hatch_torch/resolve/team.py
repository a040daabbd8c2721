"""One release of torch for a whole team, and the backends that have it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

from packaging.version import Version

from hatch_torch.base.errors import Refusal
from hatch_torch.catalog import builds as catalog
from hatch_torch.model.backends import cuda_major, device_of, toolkit
from hatch_torch.model.routes import Slot
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver

PLATFORM = "linux-x86_64"  # it has every backend, so its builds speak for the other platforms'
_FIRST_FOR_BLACKWELL = (12, 8)  # the builds from here on drop the oldest cards instead
_HARDWARE = {
    "cpu": "machines with no GPU",
    "old CUDA": "NVIDIA's older cards and drivers",
    "new CUDA": "NVIDIA's newest cards",
    "rocm": "AMD's cards",
    "xpu": "Intel's cards",
}

Family = tuple[str, ...]  # backends that serve the same hardware, of which a lock needs one


def _kind_of(backend: str) -> str:
    if device_of(backend) != "cuda":
        return device_of(backend)
    return "new CUDA" if toolkit(backend) >= _FIRST_FOR_BLACKWELL else "old CUDA"


def hardware_of(backend: str) -> str:
    return _HARDWARE[_kind_of(backend)]


def _families() -> dict[str, Family]:
    families: dict[str, Family] = dict.fromkeys(_HARDWARE, ())
    for backend in dict.fromkeys(build.backend for build in catalog.index_builds(PLATFORM)):
        families[_kind_of(backend)] += (backend,)
    return families


def _with_siblings(backend: str) -> Family:
    return tuple(dict.fromkeys((backend, *_families()[_kind_of(backend)])))


@dataclass(frozen=True)
class Team:
    release: Version
    resolutions: dict[str, Resolution]  # by backend
    lacking: tuple[Family, ...]  # which have no build of it
    requirements: Requirements  # under which it was chosen

    @property
    def merit(self) -> tuple[int, int]:
        """The most hardware, and then the fewest failing packages on the best of CUDA's builds."""
        on_cuda = (
            r.faults for backend, r in self.resolutions.items() if _is_for_new_cards(backend)
        )
        return -len(self.lacking), -min(on_cuda, default=0)


def _is_for_new_cards(backend: str) -> bool:
    return _kind_of(backend) == "new CUDA"


class TeamSearch:
    def __init__(
        self,
        resolver: Resolver,
        requirements: Requirements,
        named: Sequence[str],
        *,
        python: int,
        oldest_python: int,
    ) -> None:
        """`named` backends must all be served. The graph is that of the minor version `python`."""
        self.named = named
        self.resolver, self.requirements = resolver, requirements.settled({})
        self.machine = Slot(PLATFORM, python).bare_machine
        self.oldest = Slot(PLATFORM, oldest_python).bare_machine
        # With no GPU any package may be installed, so this is the newest that plain uv could lock.
        self.newest = resolver.resolve(self.requirements.on("cpu"), self.machine)

    def run(self, kept: Version | None) -> Team:
        """`kept` stays unless it serves less hardware."""
        releases = self._releases_for(self.newest)
        up_to_kept = releases[releases.index(kept) :] if kept in releases else []
        if not self.named:
            families = list(_families().values())
            team = self._best(self.requirements, up_to_kept or releases, families)
            team = team or self._stepping_packages_back([("cpu",)], families)
        else:
            families = list(map(_with_siblings, self.named))
            team = self._serving_all(families, (up_to_kept, releases))
            team = team or self._stepping_packages_back(families, families)
        if team is None:
            raise Refusal(self._refusal())
        return team

    def _releases_for(self, newest: Resolution) -> list[Version]:
        known = {*catalog.known_releases(), newest.version}
        fitting = (v for v in known if v <= newest.version and not newest.request.excludes(v))
        return sorted(fitting, reverse=True)

    def _serving_all(self, siblings: list[Family], spans: Sequence[list[Version]]) -> Team | None:
        """The very backends if they can be had, and otherwise others for the same hardware."""
        for families in ([family[:1] for family in siblings], siblings):
            for releases in spans:
                team = self._best(self.requirements, releases, families)
                if team and not team.lacking:
                    return team
        return None

    def _stepping_packages_back(self, needed: list[Family], families: list[Family]) -> Team | None:
        """The other packages want a torch that a backend or the oldest Python lacks."""
        alone = replace(self.requirements, dependencies=None)
        releases = self._releases_for(self.resolver.resolve(alone.on("cpu"), self.machine))
        possible = self._best(alone, releases, needed)
        if not possible or possible.lacking:
            return None
        limited = self.requirements.settled({"torch": f"<={possible.release}"})
        newest = self.resolver.attempt(limited.on("cpu"), self.machine)
        team = newest and self._best(limited, self._releases_for(newest), families)
        return team if team and not set(team.lacking) & set(needed) else None

    def _best(
        self, requirements: Requirements, releases: list[Version], families: list[Family]
    ) -> Team | None:
        hopeless = [f for f in families if not any(_candidates(f, v) for v in releases)]
        best = None
        for release in releases:
            unlikely = sum(not _candidates(family, release) for family in families)
            if best and unlikely > len(best.lacking):
                continue
            team = self._at(requirements, release, families)
            if team.resolutions and (not best or team.merit > best.merit):
                best = team
            if best and best.merit == (-len(hopeless), 0):
                break
        return best

    def _at(self, requirements: Requirements, release: Version, families: list[Family]) -> Team:
        resolutions, lacking = {}, []
        for family in families:
            found = self._builds(requirements, release, family)
            best = next(found, None)
            if best and best.faults:
                best = min((best, *found), key=lambda resolution: resolution.faults)
            if best:
                resolutions[best.choice.backend] = best
            else:
                lacking.append(family)
        return Team(release, resolutions, tuple(lacking), requirements)

    def _builds(
        self, requirements: Requirements, release: Version, family: Family
    ) -> Iterator[Resolution]:
        for backend in sorted(_candidates(family, release), key=lambda b: b not in self.named):
            wanted = requirements.on(backend).within(f"=={release}")
            if self.resolver.attempt(replace(wanted, dependencies=None), self.oldest):
                found = self.resolver.attempt(wanted, self.machine)
                yield from [found] if found else []

    def moved_on(self, team: Team) -> Team:
        """What would serve the same hardware with the newest release that the project allows."""
        families = list(map(_with_siblings, team.resolutions))
        search = copy(self)
        search.named, search.oldest = list(team.resolutions), self.machine
        return search._at(self.requirements, self.newest.version, families)

    @property
    def oldest_python_holds_back(self) -> bool:
        alone = replace(self.requirements, dependencies=None).within(f"=={self.newest.version}")
        return not self.resolver.attempt(alone.on("cpu"), self.oldest)

    def _refusal(self) -> str:
        named, wanted = self.named, f"torch{self.newest.request.torch}"
        if not named:
            return (
                f"No release within {wanted} has wheels for Python {self.oldest.python}. "
                "Raise `requires-python`, or allow an older torch."
            )
        releases = self._releases_for(self.newest)
        team = self._best(self.requirements, releases, list(map(_with_siblings, named)))
        lacking = [family[0] for family in team.lacking] if team else named
        return (
            f"No release within {wanted} has a build for every backend, from Python "
            f"{self.oldest.python} on. Take {' and '.join(lacking)} out of "
            "tool.hatch-torch.backends, or allow more releases."
        )


def _candidates(family: Family, release: Version) -> list[str]:
    """The backends worth asking for a release, best first."""
    builds = [b for b in catalog.index_builds(PLATFORM) if b.backend in family]
    if release > max(catalog.known_releases()):
        backends = {build.backend for build in builds if catalog.is_recent(build)}
    else:
        backends = {build.backend for build in builds if build.version == release}
    backends |= set(family) - set(catalog.known_backends())  # one that was named, and is newer
    default = catalog.default_cuda(release, PLATFORM) or ""

    def preference(backend: str) -> tuple[object, ...]:
        is_sound = (f"{release}+{backend}", PLATFORM) not in catalog.FAULTY
        # The default index's extensions are built against its own torch.
        same_major = cuda_major(backend) == cuda_major(default)
        return is_sound, same_major, backend == default, toolkit(backend)

    return sorted(backends, key=preference, reverse=True)
