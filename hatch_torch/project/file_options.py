"""The options in requirements files: checked, and put in terms that uv understands."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from hatch_torch.base.errors import HatchTorchError, suggest
from hatch_torch.project.requirements_file import FLAGS, SWITCHES, Option, expanded

_ALL, _NONE = ":all:", ":none:"


def check_option(option: Option) -> None:
    if option.flag not in FLAGS:
        hint = suggest(option.flag[:100], FLAGS)
        raise HatchTorchError(f"{option.place}: {option.flag[:100]} is not an option. {hint}")
    if option.flag not in SWITCHES and not option.value:
        raise HatchTorchError(f"{option.place}: {option.flag} needs a value. Add one.")


@dataclass
class UvOptions:
    """What makes uv do as pip does with a file's options, of which uv reads only some."""

    lines: list[str] = field(default_factory=list)  # for the file
    flags: list[str] = field(default_factory=list)  # for the command line
    # By name or ":all:", whether pre-releases count.
    prereleases: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def translate(cls, options: Iterable[Option]) -> UvOptions:
        translated, index = cls(), []
        for option in options:
            if option.flag == "--index-url":  # pip takes the last, and uv refuses two
                index = [str(option)]
            else:
                translated._add(option)
        translated.lines += index
        if _ALL in translated.prereleases:
            mode = "allow" if translated.prereleases[_ALL] else "disallow"
            translated.flags.append(f"--prerelease={mode}")
        return translated

    def _add(self, option: Option) -> None:
        names = [name.strip() for name in expanded(option.value).split(",") if name.strip()]
        if option.flag in ("--no-binary", "--only-binary"):
            self.lines += [f"{option.flag} {name}" for name in names]
        elif option.flag == "--trusted-host":
            self.flags.append(f"--allow-insecure-host={expanded(option.value)}")
        elif option.flag == "--pre":
            self.prereleases[_ALL] = True
        elif option.flag in ("--all-releases", "--only-final"):
            for name in names:
                self._set_prereleases(name, allowed=option.flag == "--all-releases")
        else:
            self.lines.append(str(option))

    def _set_prereleases(self, name: str, *, allowed: bool) -> None:
        if name == _NONE:  # takes back what this flag has said
            self.prereleases = {k: v for k, v in self.prereleases.items() if v != allowed}
        elif name == _ALL:
            self.prereleases = {_ALL: allowed}
        else:
            self.prereleases[name] = allowed

    @property
    def names_with_prereleases(self) -> list[str]:
        return [name for name, allowed in self.prereleases.items() if allowed and name != _ALL]

    @property
    def names_without_prereleases(self) -> list[str]:
        return [name for name, allowed in self.prereleases.items() if not allowed and name != _ALL]
