"""This machine's backend among those that a shared lock's format 2 has."""

from __future__ import annotations

import contextlib

from packaging.version import Version

from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.catalog import extensions
from hatch_torch.catalog.builds import Build
from hatch_torch.model.backends import cuda_major
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Index
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.forks import Fork
from hatch_torch.project.lock import LockedPackage
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.selection.choose import choose
from hatch_torch.selection.request import Request

_ADD_ONE = "add a backend for it to [tool.hatch-torch], and run `hatch-torch sync`"


def pick(checkout: Checkout) -> Choice:
    builds, urls = _locked_builds(checkout)
    request = Requirements.of(checkout.settings).request_for(checkout.machine)
    if request.backend not in ("auto", *checkout.project.shared_table.backends):
        raise HatchTorchError(
            f"The shared lock has no {request.backend}. Name another, or add it to `backends` in "
            "[tool.hatch-torch] and run `hatch-torch sync`."
        )
    choice = _best(checkout, request, builds)
    if choice.device == "cuda":
        choice = _for_other_packages(choice, checkout, request, builds)
    return choice._replace(index_url=urls[choice.backend])


def _locked_builds(checkout: Checkout) -> tuple[list[Build], dict[str, str]]:
    builds, urls = [], {}
    for backend in checkout.project.shared_table.backends:
        entries = Fork(checkout.lock, checkout.slot, backend).entries("torch")
        registry = entries and entries[0]["source"].get("registry")
        if not registry:
            raise HatchTorchError(
                f"uv.lock has no torch for {backend}. Run `hatch-torch sync`, and commit it."
            )
        urls[backend] = (
            registry if "://" in registry else (checkout.project.root / registry).as_uri()
        )
        version = f"{Version(entries[0]['version']).public}+{backend}"
        locked = LockedPackage(version, checkout.lock.files(entries[0]), Index(urls[backend]))
        if build := locked.as_build(checkout.machine):
            builds.append(build)
    return builds, urls


def _best(checkout: Checkout, request: Request, builds: list[Build]) -> Choice:
    machine = checkout.machine
    try:
        return choose(machine, request, builds)
    except Refusal as refusal:
        only_amd = all(gpu.vendor != "nvidia" for gpu in machine.gpus) and machine.gpus
        if machine.os == "windows" and only_amd and request.backend == "auto":
            with contextlib.suppress(Refusal):  # no lock could do better, so nothing is lost
                return choose(machine, request._replace(backend="cpu"), builds).warn(
                    "A shared lock cannot hold AMD's builds for Windows, which differ by card. "
                    "The hook's layout can."
                )
        labels = ", ".join(build.label for build in builds) or "nothing for this platform"
        raise Refusal(
            f"{refusal}\nThe shared lock has {labels}. To serve this machine, {_ADD_ONE}. "
            "To do without its GPU, set HATCH_TORCH_BACKEND=cpu."
        ) from None


def _for_other_packages(
    choice: Choice, checkout: Checkout, request: Request, builds: list[Build]
) -> Choice:
    """The build with the CUDA major that the locked packages need, if it serves as well."""
    needs = _cuda_needs(Fork(checkout.lock, checkout.slot))
    if len(majors := set(needs.values())) == 1 and request.backend == "auto":
        with contextlib.suppress(Refusal):
            other = choose(checkout.machine, request._replace(cuda=majors.pop()), builds)
            if (other.device, other.left_out) == (choice.device, choice.left_out):
                choice = other
    unmet = {name: major for name, major in needs.items() if major != cuda_major(choice.backend)}
    return choice.warn(
        *(
            f"{name} needs CUDA {major}, and torch here is {choice.label}, so it will not work."
            for name, major in unmet.items()
        )
    )


def _cuda_needs(real: Fork) -> dict[str, int]:
    """Of the packages that are not forwarded, and so are the same on every backend."""
    needs = {}
    for name in set(extensions.known_packages()) - set(extensions.OPTIONAL_KERNELS):
        for entry in (entry for entry in real.entries(name) if "registry" in entry["source"]):
            facts = extensions.facts_for(name, Version(entry["version"]))
            if facts and facts.cuda:
                needs[f"{name} {entry['version']}"] = facts.cuda
    return dict(sorted(needs.items()))
