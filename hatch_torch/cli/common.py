"""What both programs share."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from hatch_torch.errors import HatchTorchError


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, indent=2))


def print_section(title: str, texts: Iterable[str]) -> None:
    for number, line in enumerate(line for text in texts for line in text.splitlines()):
        print(f"{title if number == 0 else '':<11}{line}")


def guarded(
    program: str,
    action: Callable[[], int],
    *,
    as_json: bool,
    more_json: Callable[[str], dict[str, Any]] = lambda _: {},
) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = action()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `hatch-torch builds | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except HatchTorchError as error:
        message = str(error)
    except OSError as error:
        message = f"{error}. Check that {error.filename or 'this folder'} exists and may be used."
    print(f"{program}: {message}", file=sys.stderr)
    if as_json:
        print_json({"error": message, **more_json(message)})
    return 1
