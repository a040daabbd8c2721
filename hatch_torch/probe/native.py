"""The two system calls that have no file to read instead."""

from __future__ import annotations

import contextlib
import ctypes
import sys

_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
_CLASS_AND_PRESENT = 0x200 | 0x100
_NUMERIC = ("sysctl.proc_translated", "hw.optional.arm64")


def sysctl(name: str) -> str | None:
    """Return a value from macOS's kernel, or None.

    It is asked in this process, since Rosetta applies to each process apart.
    """
    buffer = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(buffer))
    call = ctypes.CDLL(None).sysctlbyname
    if call(name.encode(), buffer, ctypes.byref(size), None, ctypes.c_size_t(0)):
        return None
    if name in _NUMERIC:
        return str(int.from_bytes(buffer.raw[: size.value], sys.byteorder))
    return buffer.value.decode(errors="replace")


def display_adapters() -> list[dict[str, str]] | None:
    """Return Windows' present display adapters, or None if they cannot be listed.

    The device manager is asked, since the registry also remembers adapters that were removed.
    """
    if sys.platform != "win32":
        return None
    import winreg

    manager = ctypes.WinDLL("cfgmgr32")
    size = ctypes.c_ulong()
    if manager.CM_Get_Device_ID_List_SizeW(ctypes.byref(size), _DISPLAY_CLASS, _CLASS_AND_PRESENT):
        return None
    buffer = ctypes.create_unicode_buffer(size.value)
    if manager.CM_Get_Device_ID_ListW(_DISPLAY_CLASS, buffer, size, _CLASS_AND_PRESENT):
        return None

    def value(key: str, name: str) -> str:
        with winreg.OpenKey(
            winreg.HKEY_LOCAL_MACHINE, rf"SYSTEM\CurrentControlSet\{key}"
        ) as opened:
            return str(winreg.QueryValueEx(opened, name)[0])

    adapters = []
    for device in filter(None, ctypes.wstring_at(buffer, size.value).split("\0")):
        adapter = {"PNPDeviceID": device}
        with contextlib.suppress(OSError):  # a card with no driver has no such keys
            driver = "Control\\Class\\" + value(f"Enum\\{device}", "Driver")
            adapter["Name"] = value(driver, "DriverDesc")
            adapter["DriverVersion"] = value(driver, "DriverVersion")
        adapters.append(adapter)
    return adapters
