"""The build backend that the removed selector layout names. It says how to upgrade.

Without it, uv would advise installing a package of this name, which anyone could publish.
"""

from hatch_torch.base.errors import HatchTorchError, one_message


def build_wheel(*arguments: object, **options: object) -> str:
    with one_message():
        raise HatchTorchError(
            "This project has the selector, which hatch-torch no longer uses. Run "
            "`hatch-torch init` to upgrade it, and commit the result."
        )


build_editable = build_sdist = build_wheel
