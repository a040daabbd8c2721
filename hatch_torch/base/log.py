"""Diagnostics, and keeping secrets out of whatever is shown."""

from __future__ import annotations

import logging
import re

from hatch_torch.base.variables import is_set

VARIABLE = "HATCH_TORCH_VERBOSE"
_SECRETS = (
    (r"(?<=://)[^/\s]*@", "****@"),
    (r"(https?://[^\s?]*)\?\S+", r"\1?****"),
    (r"\b(GPU|MIG)-[0-9a-fA-F]{4}[0-9a-fA-F-]*", r"\1-****"),
)


def redacted(text: str) -> str:
    """Return a text without the credentials and queries of URLs, or the UUIDs of GPUs."""
    for pattern, replacement in _SECRETS:
        text = re.sub(pattern, replacement, text)
    return text


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))


def configure(*, verbose: bool = False) -> None:
    """Log to stderr if a flag or the variable asks for it."""
    logger = logging.getLogger("hatch_torch")
    if verbose or is_set(VARIABLE):
        handler = logging.StreamHandler()
        handler.setFormatter(_RedactingFormatter("[%(name)s] %(message)s"))
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.DEBUG)
