"""What is asked for outside a project: requirements, and the files that list more."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.utils import canonicalize_name

from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.base.log import redacted
from hatch_torch.catalog.stack import INDEX_ONLY, STACK, rocm_sdk_parts
from hatch_torch.environment.environment import Environment
from hatch_torch.model.needs import Need, name_of
from hatch_torch.project import stale
from hatch_torch.project.file_options import UvOptions, check_option
from hatch_torch.project.installer_settings import InstallerSettings, find_installer
from hatch_torch.project.requested import RequestedPackage, parse_entry
from hatch_torch.project.requirements_file import (
    INDEX_FLAGS,
    Entry,
    Option,
    RequirementsFile,
    expanded,
    read_requirements,
    source_named,
)
from hatch_torch.project.settings import Settings

_COMMAND_LINE = "the command line"
_ONLY_FOR_US = ("--require-hashes", "--no-require-hashes")
_ONLY_AFTER_A_REQUIREMENT = ("--hash", "--config-settings", "--global-option")
_VENDORS_NAMES = (
    *("pytorch-triton", "pytorch-triton-rocm", "pytorch-triton-xpu", "triton-rocm", "triton-xpu"),
    *("rocm", "rocm-bootstrap"),
)


@dataclass
class InstallRequest:
    """Holds only what applies to one environment, and nothing that names a backend of torch."""

    installer: InstallerSettings
    packages: list[RequestedPackage] = field(default_factory=list)  # with the constraints
    options: list[Option] = field(default_factory=list)
    option_lines: list[str] = field(default_factory=list)  # the same, for this installer
    # What a frozen list has for the sake of its own build of torch.
    left_to_torch: list[RequestedPackage] = field(default_factory=list)
    other_inputs: Sequence[str] = ()  # files for uv's resolver, which may need torch too
    keeps_a_torch_index: bool = False  # one backend's index stays in use for other packages
    notes: list[str] = field(default_factory=list)

    @property
    def required(self) -> list[RequestedPackage]:
        return [package for package in self.packages if not package.entry.is_constraint]

    @property
    def constraints(self) -> list[RequestedPackage]:
        return [package for package in self.packages if package.entry.is_constraint]

    @property
    def needs(self) -> list[Need]:
        """Its requirements and constraints on the stack."""
        return [
            Need(p.name, str(p.requirement.specifier), installs=not p.entry.is_constraint)
            for p in self.packages
            if p.is_ours_to_choose and p.requirement
        ]

    @property
    def has_others(self) -> bool:
        """Whether anything is asked for besides the stack."""
        return bool(self.other_inputs) or not all(p.is_ours_to_choose for p in self.required)

    def names_a_source_for(self, name: str) -> bool:
        return any(package.name == name and package.has_own_source for package in self.packages)

    def values(self, *flags: str) -> list[str]:
        return [expanded(option.value) for option in self.options if option.flag in flags]

    @property
    def forbids_indexes(self) -> bool:
        return bool(self.values("--no-index")) or self.installer.sources.no_index

    @property
    def requires_hashes(self) -> bool:
        return bool(self.values("--require-hashes")) or self.installer.requires_hashes

    @property
    def find_links(self) -> list[str]:
        """The places that may hold torch's wheels, whichever installer was told of them."""
        places = [*self.values("--find-links"), *self.installer.sources.find_links]
        places += os.environ.get("PIP_FIND_LINKS", "").split()
        places += filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
        return list(dict.fromkeys(places))

    def names_to_hide(self, environment: Environment) -> list[str]:
        """List the names of PyTorch's and vendors' indexes that uv must not look up.

        uv asks an index even about an installed dependency, and the default one has strangers'
        packages under these names.
        """
        names = set(filter(INDEX_ONLY.fullmatch, environment.packages))
        names.update(_VENDORS_NAMES, rocm_sdk_parts())
        return sorted(names - {p.name for p in self.packages if p.has_own_source})


def gather(
    environment: Environment,
    settings: Settings,
    requirements: Sequence[str] = (),
    requirement_files: Sequence[str] = (),
    constraint_files: Sequence[str] = (),
    editables: Sequence[str] = (),
) -> InstallRequest:
    """Read a command line's requirements and files. With nothing required, torch is."""
    installer = find_installer(environment)
    typed = requirements if requirements or requirement_files or editables else ["torch"]
    entries = [Entry(text.strip(), _COMMAND_LINE) for text in typed]
    entries += [Entry(text, _COMMAND_LINE, is_editable=True) for text in editables]
    # The installer applies these by itself, but not to the URL that it is given for torch.
    entries += [
        Entry(text, "uv's constraint-dependencies", is_constraint=True)
        for text in installer.constraints
        if name_of(text) in STACK
    ]
    files = [read_file(name, settings) for name in requirement_files]
    for name in (*constraint_files, *installer.constraint_files):
        files.append(read_file(name, settings, as_constraints=True))
    entries += [entry for file in files for entry in file.entries]
    options = [option for file in files for option in file.options]
    request = build_request(entries, options, environment, settings, installer)
    _refuse_two_sets_of_indexes(request)
    return request


def request_for_a_repair(environment: Environment, settings: Settings) -> InstallRequest:
    """Return a request that names no package, and holds the installer's settings."""
    installer = find_installer(environment, keep_to_pip=True)
    installer.check_destination()
    return build_request([], [], environment, settings, installer)


def read_file(name: str, settings: Settings, *, as_constraints: bool = False) -> RequirementsFile:
    """Read a requirements file or its URL, and refuse one that includes a missing file."""
    if name.endswith((".toml", ".py", ".yml", ".yaml", "uv.lock", "poetry.lock", "Pipfile.lock")):
        raise HatchTorchError(
            f"{redacted(name)} is not a requirements file. For a project, run "
            "`hatch-torch install .` or `hatch-torch init`; for a script, `hatch-torch run`."
        )
    fetch = partial(_fetch, offline=settings.offline)
    file = read_requirements(source_named(name), as_constraints=as_constraints, fetch=fetch)
    for include in file.unread:
        missing = redacted(include.value)
        raise HatchTorchError(f"{include.place}: there is no file {missing!r}. Correct it.")
    return file


def build_request(
    entries: Iterable[Entry],
    options: Iterable[Option],
    environment: Environment,
    settings: Settings,
    installer: InstallerSettings,
    other_inputs: Sequence[str] = (),
) -> InstallRequest:
    request, mirror = InstallRequest(installer, other_inputs=other_inputs), settings.index_url
    for entry in entries:
        package = parse_entry(entry)
        if package.requirement is None or environment.applies(package.requirement):
            request.packages.append(package)
        for option in entry.stray_options:
            check_option(option)
            request.notes.append(
                f"{entry.place}: {option.flag} counts only on a line of its own, as in pip."
            )
    # Someone else's torch needs its own libraries and its own index.
    plain = [package.for_any_build(mirror) for package in request.packages]
    is_ours = settings.backend != "none" and not any(
        package.name == "torch" and package.has_own_source for package in plain
    )
    if is_ours:
        _drop_the_backend(request, plain)
        _leave_torch_its_libraries(request)
    for option in options:
        check_option(option)
        if is_ours and _only_served_torch(option, request, mirror):
            note = f"{option.place}: {option} gives way to this machine's build."
            request.notes.append(redacted(note))
        elif option.flag not in _ONLY_AFTER_A_REQUIREMENT:
            request.options.append(option)
    indexes = [*request.values("--index-url", "--extra-index-url"), *installer.sources.indexes]
    request.keeps_a_torch_index = any(stale.is_torch_index(url, mirror) for url in indexes)
    if request.keeps_a_torch_index and installer.uv and not settings.offline:
        _let_uv_pass_a_mirrors_403(request, mirror)
    _spell_for_the_installer(request)
    return request


def is_pytorchs_own(url: str) -> bool:
    """Whether an index is PyTorch's itself, which holds no private package, as a copy may."""
    return bool(re.match(r"https?://[\w.-]+\.pytorch\.org(/|$)", url, re.IGNORECASE))


def _only_served_torch(option: Option, request: InstallRequest, mirror: str | None) -> bool:
    url = expanded(option.value)
    if option.flag not in INDEX_FLAGS or not stale.is_torch_index(url, mirror):
        return False
    return is_pytorchs_own(url) or not request.has_others


def _let_uv_pass_a_mirrors_403(request: InstallRequest, mirror: str | None) -> None:
    """PyTorch's index answers 403 for a package that it lacks, and so do some mirrors of it.

    pip goes on to the next index then. uv does that only for PyTorch's own, unless it is told to.
    """
    from hatch_torch.index import http  # slow to import

    for option in list(request.options):
        url = option.value.rstrip("/")
        is_plain = url.startswith("http") and http.public(url) == url == expanded(url)
        is_a_mirror = option.flag == "--extra-index-url" and stale.is_torch_index(url, mirror)
        if is_plain and is_a_mirror and http.forbids_only_what_it_lacks(url):
            request.options.remove(option)
            request.installer = request.installer.with_lenient_index(url)


def _drop_the_backend(request: InstallRequest, plain: list[RequestedPackage]) -> None:
    for before, after in zip(request.packages, plain, strict=True):
        if after.as_written:
            note = f"{before.entry.text} is read as {after.requirement}, in this machine's build."
            request.notes.append(redacted(f"{before.entry.place}: {note}"))
    request.packages = plain


def _leave_torch_its_libraries(request: InstallRequest) -> None:
    """A frozen list has those of one build, and the default index has strangers' for some."""
    is_frozen = any(package.name == "torch" and package.is_exact for package in request.packages)

    def is_torchs(package: RequestedPackage) -> bool:
        if INDEX_ONLY.fullmatch(package.name):
            return is_frozen or not package.has_own_source
        return is_frozen and package.is_exact and stale.is_brought_by_torch(package.name)

    request.left_to_torch = list(filter(is_torchs, request.packages))
    request.packages = [package for package in request.packages if not is_torchs(package)]
    asked_for = [package for package in request.left_to_torch if not package.entry.is_constraint]
    if asked_for:
        names = ", ".join(sorted({package.name for package in asked_for}))
        request.notes.append(f"Left to torch, which brings what its build needs: {names}.")
        if not any(package.name == "torch" for package in request.required):
            request.packages.append(parse_entry(Entry("torch", asked_for[0].entry.place)))


def _spell_for_the_installer(request: InstallRequest) -> None:
    options = [option for option in request.options if option.flag not in _ONLY_FOR_US]
    if not request.installer.uv:
        request.option_lines = list(map(str, options))
        return
    for_uv = UvOptions.translate(options)
    flags = [*request.installer.options, *for_uv.flags, *_prerelease_flags(request, for_uv)]
    for name in for_uv.names_with_prereleases:
        if canonicalize_name(name) not in STACK:  # a pre-release in a constraint turns them on
            constraint = Entry(f"{name}>=0.dev0", "--all-releases", is_constraint=True)
            request.packages.append(parse_entry(constraint))
    for number, package in enumerate(request.packages):
        if package.entry.build_options:
            flags += _build_flags(package)
            entry = package.entry._replace(build_options=())
            request.packages[number] = replace(package, entry=entry)
    request.option_lines = for_uv.lines
    request.installer = replace(request.installer, options=flags)


def _prerelease_flags(request: InstallRequest, for_uv: UvOptions) -> list[str]:
    """Only a recent uv has this flag, so it is left out where uv would take a final release."""
    invited = {
        p.name for p in request.packages if p.requirement and p.requirement.specifier.prereleases
    }
    return [
        f"--prerelease-package={name}=disallow"
        for name in for_uv.names_without_prereleases
        if for_uv.prereleases.get(":all:") or canonicalize_name(name) in invited
    ]


def _build_flags(package: RequestedPackage) -> list[str]:
    """uv takes a build's settings only on its command line."""
    flags = []
    for option in package.entry.build_options:
        if option.flag != "--config-settings":
            raise HatchTorchError(
                f"{option.place}: uv has no {option.flag}. Use --config-settings."
            )
        flag = f"--config-settings-package={package.name}:" if package.name else "--config-setting="
        flags.append(flag + expanded(option.value))
    return flags


def _refuse_two_sets_of_indexes(request: InstallRequest) -> None:
    """Either installer could ask a public index for a package that the other's index holds."""
    index = request.installer.unheeded_index
    if index and request.has_others and not request.values("--index-url", "--no-index"):
        raise HatchTorchError(
            f"pip is set to use the index at {index}, and uv is set to use another, so it is not "
            "clear where the packages should come from. Add that index to uv's settings, or set "
            f"PIP_CONFIG_FILE={os.devnull} and unset pip's variables to go by uv's alone."
        )


def _fetch(url: str, *, offline: bool) -> bytes:
    from hatch_torch.index import http  # slow to import

    try:
        reply = None if offline else http.get(url)
    except IndexFailure:
        reply = None
    if reply is None:
        why = " while offline" if offline else ""
        raise HatchTorchError(
            f"{redacted(url)} cannot be fetched{why}. Check the URL, and put any credentials in "
            "your netrc file; or save the file, and name that."
        )
    return reply.body
