"""Another process's arguments and folder, from its own memory. No API gives the folder."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from ctypes import wintypes
from typing import NamedTuple

assert sys.platform == "win32"

_QUERY_AND_READ = 0x0400 | 0x0010
# The 64-bit layouts of PEB and of RTL_USER_PROCESS_PARAMETERS.
_PARAMETERS_OFFSET = 0x20
_FOLDER_OFFSET, _COMMAND_OFFSET = 0x38, 0x70
_MOST_LAUNCHERS = 3

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenProcess.restype = wintypes.HANDLE


class _Process(NamedTuple):
    command: list[str]
    folder: str
    parent_id: int


def read_parent() -> tuple[list[str], str]:
    """Return the parent's arguments and working folder. Raises OSError.

    A virtual environment's python.exe is a launcher that starts the real one as its child, so
    ancestors with our own arguments are skipped.
    """
    if sys.maxsize < 2**32:
        raise OSError("a 32-bit process cannot read a 64-bit one")
    own = process = _read_process(os.getpid())
    for _ in range(_MOST_LAUNCHERS + 1):
        process = _read_process(process.parent_id)
        if process.command[1:] != own.command[1:]:
            return process.command, process.folder
    raise OSError("there are only launchers above this process")


def _read_process(pid: int) -> _Process:
    handle = wintypes.HANDLE(_kernel.OpenProcess(_QUERY_AND_READ, False, pid))
    if not handle:
        raise ctypes.WinError(ctypes.get_last_error())
    try:
        basics = (ctypes.c_size_t * 6)()  # PROCESS_BASIC_INFORMATION
        query = ctypes.WinDLL("ntdll").NtQueryInformationProcess
        if status := query(handle, 0, basics, ctypes.sizeof(basics), None):
            raise OSError(f"NtQueryInformationProcess failed with status {status}")
        _, block, _, _, _, parent_id = basics
        (parameters,) = struct.unpack("Q", _read(handle, block + _PARAMETERS_OFFSET, 8))
        command = _split(_read_text(handle, parameters + _COMMAND_OFFSET))
        return _Process(command, _read_text(handle, parameters + _FOLDER_OFFSET), parent_id)
    finally:
        _kernel.CloseHandle(handle)


def _read(handle: wintypes.HANDLE, address: int, size: int) -> bytes:
    data = ctypes.create_string_buffer(size)
    place, length = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if not _kernel.ReadProcessMemory(handle, place, data, length, None):
        raise ctypes.WinError(ctypes.get_last_error())
    return data.raw


def _read_text(handle: wintypes.HANDLE, address: int) -> str:
    """Read a UNICODE_STRING, which is a length in bytes, a capacity and a pointer."""
    size, _, start = struct.unpack("HHQ", _read(handle, address, 16))
    return _read(handle, start, size).decode("utf-16-le", "replace")


def _split(line: str) -> list[str]:
    split = ctypes.WinDLL("shell32", use_last_error=True).CommandLineToArgvW
    split.restype = ctypes.POINTER(wintypes.LPWSTR)
    count = ctypes.c_int()
    words = split(line, ctypes.byref(count))
    if not words:
        raise ctypes.WinError(ctypes.get_last_error())
    try:
        return list(words[: count.value])
    finally:
        _kernel.LocalFree(words)
