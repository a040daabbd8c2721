"""Reading files as people save them, and writing them without loss."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from hatch_torch.base.errors import HatchTorchError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise HatchTorchError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: PathLike) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise HatchTorchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str) -> dict[str, Any]:
    import tomli  # unlike tomllib, it reads TOML 1.1, as uv does

    return tomli.loads(text)


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        raise HatchTorchError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def dig(data: Any, *keys: str) -> Any:
    """The value at a path of keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically. Equal content is left alone, since uv watches timestamps."""
    data = content.encode() if isinstance(content, str) else content
    target = os.path.realpath(path)
    mode = None
    with contextlib.suppress(OSError), open(target, "rb") as existing:
        if existing.read() == data:
            return
        mode = os.stat(target).st_mode
    temporary = f"{target}.{os.urandom(6).hex()}.tmp"
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            os.chmod(temporary, mode)
        os.replace(temporary, target)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise _unwritable(path, error) from None


def touch(path: PathLike) -> None:
    try:
        os.utime(path)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: PathLike, error: OSError) -> HatchTorchError:
    return HatchTorchError(
        f"Cannot write {path}: {error.strerror}. Make sure that it and its folder are writable."
    )
