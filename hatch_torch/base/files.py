"""Read files as people save them, and write them without losing their content or their owner."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable
from typing import Any

from hatch_torch.base.errors import HatchTorchError

PathLike = str | os.PathLike[str]

MIB = 2**20
MAX_BYTES = 32 * MIB  # of any file that we read whole
MAX_DEPTH = 100  # of tables and lists within each other
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# These name a stream that is already open, even when a regular file lies behind it.
_OPEN_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")


def read_bytes(path: PathLike, limit: int = MAX_BYTES) -> bytes:
    """Read a file or a pipe, and refuse one that holds more than `limit` bytes."""
    data = bytearray()
    try:
        with open(path, "rb") as file:
            while len(data) <= limit and (chunk := file.read(MIB)):
                data += chunk
    except OSError as error:
        raise HatchTorchError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise HatchTorchError(
            f"{path} is larger than {limit // MIB} MiB, the limit for such a file. "
            "Check that it is the right one."
        )
    return bytes(data)


def read_text(path: PathLike) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise HatchTorchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError if it is malformed or nested too deeply."""
    import tomli  # unlike tomllib, it reads TOML 1.1, as uv does

    data: dict[str, Any] = _parse_within_the_limit(tomli.loads, text)
    return data


def parse_json(text: str | bytes) -> Any:
    """Parse JSON. Raises ValueError if it is malformed or nested too deeply."""
    return _parse_within_the_limit(json.loads, text)


def _parse_within_the_limit(parse: Callable[[Any], Any], text: str | bytes) -> Any:
    """Call a parser, and raise ValueError if the text is nested too deeply."""
    try:
        data = parse(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_depth(data)
    return data


def _check_depth(data: object) -> None:
    """Raise ValueError for data that is nested deeply enough to overflow recursive code."""
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for value in level:
            if isinstance(value, dict):
                inner += value.values()
            elif isinstance(value, list):
                inner += value
        if not inner:
            return
        level = inner
    raise ValueError(_TOO_DEEP)


def read_toml(path: PathLike) -> dict[str, Any]:
    """Read a TOML file. Raises HatchTorchError, naming the file, if it is malformed."""
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        raise HatchTorchError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def dig(data: Any, *keys: str) -> Any:
    """Return the value at a path of keys in nested dicts, or None if any key is missing."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def write(path: PathLike, content: str | bytes) -> None:
    """Write a file, a pipe or a device. An existing file keeps its owner, mode and links.

    Equal content is left alone, since uv watches timestamps.
    """
    data = content.encode() if isinstance(content, str) else content
    try:
        if _is_a_stream(path):
            with open(path, "ab") as stream:
                stream.write(data)
        elif not _already_holds(path, data):
            _replace(os.path.realpath(path), data)
    except OSError as error:
        raise _unwritable(path, error) from None


def _is_a_stream(path: PathLike) -> bool:
    is_special = os.path.exists(path) and not os.path.isfile(path)
    return is_special or bool(_OPEN_STREAM.fullmatch(os.path.abspath(path)))


def _already_holds(path: PathLike, data: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(data) + 1) == data
    except OSError:
        return False


def _replace(target: str, data: bytes) -> None:
    """Replace a file's content, or create the file.

    A whole copy is written first, so that a full disk leaves the old content as it was. If the copy
    cannot take the file's place, as with a hard link, the file is then overwritten.
    """
    old = os.stat(target) if os.path.exists(target) else None
    mode = stat.S_IMODE(old.st_mode) if old else 0o666  # a private file's copy is private too
    temporary = f"{target}.{os.urandom(6).hex()}.tmp"
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is None or _take_identity(temporary, target, old):
            os.replace(temporary, target)
            return
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    with open(target, "r+b") as file:
        file.write(data)
        file.truncate()


def _take_identity(copy: str, original: str, old: os.stat_result) -> bool:
    """Give a copy the original's owner and permissions, and return whether it can replace it."""
    if old.st_nlink > 1 or os.path.ismount(original):
        return False
    new = os.stat(copy)
    if sys.platform != "win32" and (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.chown(copy, old.st_uid, old.st_gid)
        except OSError:  # only root may give a file away
            return False
    shutil.copystat(original, copy)
    os.utime(copy)
    return True


def touch(path: PathLike) -> None:
    """Set an existing file's time to now, which makes uv rebuild whatever watches it."""
    try:
        os.utime(path)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: PathLike, error: OSError) -> HatchTorchError:
    return HatchTorchError(
        f"Cannot write {path}: {error.strerror}. Make sure that it and its folder are writable."
    )
