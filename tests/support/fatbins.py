"""CUDA's containers of GPU code, with headers alone."""

import struct


def container(*entries):
    """Each entry is a kind (1 for PTX, 2 for SASS), a compute capability and flags."""
    body = b"".join(
        struct.pack("<HHIQ12xI8xQ16x", kind, 0x101, 64, 40, arch, flags) + bytes(40)
        for kind, arch, flags in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
