"""Another process's arguments and folder, by the calls that `ps` and `lsof` make."""

from __future__ import annotations

import ctypes
import os
import sys

_CTL_KERN, _KERN_PROCARGS2 = 1, 49
_ARG_MAX = 256 * 1024  # the kernel refuses a buffer beyond its own limit, which is no less
_PROC_PIDVNODEPATHINFO = 9
_PATH_INFO_SIZE, _FOLDER_OFFSET = 2352, 152  # of proc_vnodepathinfo, and of pvi_cdir.vip_path in it


def parse_arguments(data: bytes) -> list[str]:
    """Return the arguments in the kernel's answer.

    The answer holds a count, the program's path, padding, the arguments, and the environment.
    """
    count = int.from_bytes(data[:4], sys.byteorder)
    after_the_path = data[4:].partition(b"\0")[2].lstrip(b"\0")
    return [os.fsdecode(word) for word in after_the_path.split(b"\0")[:count]]


def read_process(pid: int) -> tuple[list[str], str]:
    """Return a process's arguments and working folder. Raises OSError."""
    system = ctypes.CDLL(None, use_errno=True)

    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid)
    arguments, size = ctypes.create_string_buffer(_ARG_MAX), ctypes.c_size_t(_ARG_MAX)
    if system.sysctl(name, len(name), arguments, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise OSError(ctypes.get_errno(), "sysctl failed")
    if size.value >= _ARG_MAX:  # then the kernel gives the end, and not the start
        raise OSError("its arguments and environment are too long")

    info = ctypes.create_string_buffer(_PATH_INFO_SIZE)
    filled = system.proc_pidinfo(pid, _PROC_PIDVNODEPATHINFO, ctypes.c_uint64(0), info, len(info))
    if filled != len(info):
        raise OSError(ctypes.get_errno(), "proc_pidinfo failed")
    folder = info.raw[_FOLDER_OFFSET:].partition(b"\0")[0]
    return parse_arguments(arguments.raw[: size.value]), os.fsdecode(folder)
