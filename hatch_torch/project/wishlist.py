"""What is asked for outside a project: requirements, and the files that list more."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hatch_torch.base.errors import HatchTorchError, IndexFailure, suggest
from hatch_torch.base.log import redacted
from hatch_torch.catalog.stack import INDEX_ONLY, STACK
from hatch_torch.environment.environment import Environment
from hatch_torch.index.wheels import parse_file
from hatch_torch.model.needs import Need
from hatch_torch.model.versions import exact_version, without_local
from hatch_torch.project import stale
from hatch_torch.project.requirements_file import (
    Entry,
    Option,
    Source,
    expanded,
    read_requirements,
    source_named,
)
from hatch_torch.project.settings import Settings

_COMMAND_LINE = "the command line"
_INDEX_FLAGS = ("--index-url", "--extra-index-url", "--find-links")
_FLAGS_WITH_VALUES = (*_INDEX_FLAGS, "--no-binary", "--only-binary", "--trusted-host")
_FLAGS = (*_FLAGS_WITH_VALUES, "--no-index", "--pre", "--prefer-binary", "--use-feature")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


@dataclass(frozen=True)
class Wish:
    entry: Entry
    requirement: Requirement | None  # None for a folder or a URL that does not say its name

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name) if self.requirement else ""

    @property
    def has_own_source(self) -> bool:
        return self.requirement is None or bool(self.requirement.url)

    @property
    def is_ours_to_choose(self) -> bool:
        return self.name in STACK and not self.has_own_source

    @property
    def is_exact(self) -> bool:
        return bool(self.requirement and exact_version(str(self.requirement.specifier)))

    @property
    def line(self) -> str:
        """Without its hashes, which would make pip want one for every package."""
        return str(self.entry._replace(hashes=()))


@dataclass
class Wishlist:
    """Only what applies to one environment, and nothing that names a build of torch."""

    wishes: list[Wish] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False  # the installer gets more, which may need torch too

    @property
    def required(self) -> list[Wish]:
        return [wish for wish in self.wishes if not wish.entry.is_constraint]

    @property
    def needs(self) -> list[Need]:
        return [
            Need(w.name, str(w.requirement.specifier), installs=not w.entry.is_constraint)
            for w in self.wishes
            if w.is_ours_to_choose and w.requirement
        ]

    @property
    def has_others(self) -> bool:
        """Whether anything is asked for that may depend on torch."""
        return not all(w.is_ours_to_choose for w in self.required)

    def names_a_source_for(self, name: str) -> bool:
        return any(wish.name == name and wish.has_own_source for wish in self.wishes)

    def values(self, *flags: str) -> list[str]:
        return [expanded(option.value) for option in self.options if option.flag in flags]

    @property
    def forbids_indexes(self) -> bool:
        return bool(self.values("--no-index"))


def gather(
    environment: Environment,
    settings: Settings,
    requirements: Sequence[str] = (),
    requirement_files: Sequence[str] = (),
    constraint_files: Sequence[str] = (),
    editables: Sequence[str] = (),
) -> Wishlist:
    """With nothing required, torch is."""
    options: list[Option] = []
    fetch = partial(_fetch, offline=settings.offline)
    typed = requirements if requirements or requirement_files or editables else ["torch"]
    entries = [Entry(text.strip(), _COMMAND_LINE) for text in typed]
    entries += [Entry(text, _COMMAND_LINE, is_editable=True) for text in editables]
    for names, as_constraints in ((requirement_files, False), (constraint_files, True)):
        for name in names:
            file = read_requirements(_source(name), as_constraints=as_constraints, fetch=fetch)
            for include in file.unread:
                missing = redacted(include.value)
                raise HatchTorchError(f"{include.place}: there is no file {missing!r}. Correct it.")
            entries += file.entries
            options += file.options
    return wishlist_of(entries, options, environment, settings)


def wishlist_of(
    entries: Iterable[Entry],
    options: Iterable[Option],
    environment: Environment,
    settings: Settings,
) -> Wishlist:
    wishlist, mirror = Wishlist(), settings.index_url
    for option in options:
        _add_option(wishlist, option, mirror)
    for wish in map(_parse, entries):
        if wish.requirement is None or environment.applies(wish.requirement):
            wishlist.wishes.append(_for_any_build(wish, wishlist.notes, mirror))
    if not wishlist.names_a_source_for("torch"):
        _leave_torch_its_libraries(wishlist)
    return wishlist


def _is_url(text: str) -> bool:
    return bool(re.match(r"[a-z+]{2,}://|file:", expanded(text), re.IGNORECASE))


def _source(name: str) -> Source:
    if name.endswith((".toml", ".py", ".yml", ".yaml", ".lock")):
        raise HatchTorchError(
            f"{redacted(name)} is not a requirements file. For a project, run "
            "`hatch-torch install .` or `hatch-torch init`; for a script, `hatch-torch run`."
        )
    return source_named(name)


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


def _add_option(wishlist: Wishlist, option: Option, mirror: str | None) -> None:
    if option.flag == "--require-hashes":  # the hashes that are there get checked in any case
        return
    if option.flag not in _FLAGS:
        hint = suggest(option.flag, _FLAGS)
        raise HatchTorchError(f"{option.place}: {option.flag} is not an option. {hint}")
    if option.flag in _FLAGS_WITH_VALUES and not option.value:
        raise HatchTorchError(f"{option.place}: {option.flag} needs a value. Add one.")
    if option.flag in _INDEX_FLAGS and stale.is_torch_index(expanded(option.value), mirror):
        note = f"{option.place}: {option} gives way to this machine's build."
        wishlist.notes.append(redacted(note))
    else:
        wishlist.options.append(option)


def _parse(entry: Entry) -> Wish:
    text = expanded(entry.text)
    if not text.isprintable() and not text.replace("\t", " ").isprintable():
        raise _invalid(entry, "it holds a control character")
    if text.startswith("-"):
        raise _invalid(entry, "it is an option")
    place = re.sub(r"\[[\w\s,.-]*\]$", "", re.split(r"\s*;\s|\s;", text)[0].strip("\"'"))
    is_archive = place.endswith(_ARCHIVES) and "@" not in place
    if not is_archive and not (entry.is_editable and os.path.isdir(place)):
        try:
            return Wish(entry, Requirement(text))
        except InvalidRequirement as error:
            looks_like_a_path = place.startswith(".") or bool(re.search(r"[/\\]", place))
            if not looks_like_a_path:
                raise _invalid(entry, str(error).splitlines()[0]) from None
    if not _is_url(place) and not os.path.exists(place):
        raise _invalid(entry, "there is no such file or folder")
    url = place if _is_url(place) else Path(place).resolve().as_uri()
    file = parse_file(url.partition("#")[0])
    if entry.is_editable and not _is_url(place):  # the installers differ on quotes and spaces
        extras = re.search(r"\[[\w\s,.-]*\]", text.partition(place)[2])
        return Wish(entry._replace(text=url + (extras[0].replace(" ", "") if extras else "")), None)
    if file is None or not file.is_wheel:
        return Wish(entry, None)
    marker = text.partition(";")[2]
    try:
        return Wish(entry, Requirement(f"{file.name} @ {url}{f' ; {marker}' if marker else ''}"))
    except InvalidRequirement:  # the installer has the last word on it
        return Wish(entry, None)


def _invalid(entry: Entry, why: str) -> HatchTorchError:
    return HatchTorchError(
        redacted(f"{entry.place}: {entry.text[:200]!r} is no requirement ({why}).")
        + " Write one like 'torch>=2.4', or name a file of them after -r."
    )


def _for_any_build(wish: Wish, notes: list[str], mirror: str | None) -> Wish:
    plain = wish.requirement and stale.for_any_build(wish.requirement, mirror)
    if not plain:
        return wish
    entry = wish.entry
    notes.append(
        redacted(f"{entry.place}: {entry.text} is read as {plain}, in this machine's build.")
    )
    return Wish(entry._replace(text=without_local(str(plain)), hashes=()), plain)


def _leave_torch_its_libraries(wishlist: Wishlist) -> None:
    """A frozen list has those of one build, and the default index has strangers' for some."""
    is_frozen = any(wish.name == "torch" and wish.is_exact for wish in wishlist.wishes)

    def goes(wish: Wish) -> bool:
        if INDEX_ONLY.fullmatch(wish.name):
            return is_frozen or not wish.has_own_source
        return is_frozen and wish.is_exact and stale.is_brought_by_torch(wish.name)

    if dropped := list(filter(goes, wishlist.wishes)):
        wishlist.wishes = [wish for wish in wishlist.wishes if not goes(wish)]
        wishlist.notes.append(
            f"Left to torch, which brings what its build needs: {_names(dropped)}."
        )
        if not any(wish.name == "torch" for wish in wishlist.required):
            wishlist.wishes.append(_parse(Entry("torch", dropped[0].entry.place)))


def _names(wishes: Iterable[Wish]) -> str:
    return ", ".join(sorted({wish.name for wish in wishes}))
