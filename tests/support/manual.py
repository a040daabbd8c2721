"""The manual's code blocks, so that a test runs what a reader would copy."""

import re

from support.tools import ROOT


def section(place):
    """The text under a heading. `place` is a link, such as "recipes.md#use-tox"."""
    page, anchor = place.split("#")
    for text in re.split(r"(?m)^## ", (ROOT / "docs" / page).read_text())[1:]:
        heading = text.partition("\n")[0].lower()
        if re.sub(r"[^\w -]", "", heading).replace(" ", "-") == anchor:
            return text
    raise LookupError(f"The manual has no {place}.")


def blocks(place):
    return re.findall(r"(?ms)^```\w+\n(.*?)^```$", section(place))
