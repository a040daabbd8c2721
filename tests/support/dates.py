"""Upload dates on the stand-in indexes, for `exclude-newer`."""

from packaging.version import Version

from support.server import Index

CUTOFF = "2026-06-01T00:00:00Z"
NEWEST_BEFORE = {"torch": "2.12.1", "torchvision": "0.27.1"}


def date_the_releases(box):
    """Give a sandbox a default index whose releases after `NEWEST_BEFORE` came after `CUTOFF`."""
    box.default = Index(box.default.pages, missing=404)
    box.default.upload_time = box.index.upload_time = "2026-01-01T00:00:00Z"
    for dist in box.default.pages["simple"]:
        newest = NEWEST_BEFORE.get(dist.name)
        if newest and Version(dist.version) > Version(newest):
            box.default.upload_times[dist.filename] = "2026-12-01T00:00:00Z"
    url = f"{box.default.url}/simple"
    box.env.update(UV_DEFAULT_INDEX=url, PIP_INDEX_URL=url)
    return box.default
