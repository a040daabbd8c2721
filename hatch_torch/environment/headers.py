"""What a shared library links to, from its ELF, PE or Mach-O headers. 64-bit files only."""

from __future__ import annotations

import struct
from typing import IO, Any, NamedTuple

MACH_O = b"\xcf\xfa\xed\xfe"
_MOST_BYTES = 2**28  # of one table
_DYNAMIC, _DYNAMIC_SYMBOLS = 6, 11  # ELF's section types
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29  # and its dynamic tags
_GLOBAL = 1  # a symbol's binding, where a weak one may stay undefined
_LOAD_DYLIB, _SYMBOL_TABLE = 0xC, 0x2  # Mach-O's commands
_UNDEFINED_EXTERNAL = 1  # and its symbol type


class Links(NamedTuple):
    """The libraries and the symbols that a library needs."""

    needed: tuple[str, ...] = ()  # file names, with no folder
    folders: tuple[str, ...] = ()  # where it asks the loader to look, as ELF spells them
    symbols: tuple[str, ...] = ()  # those that it takes from others, if they were asked for


def read_links(stream: IO[bytes], *, with_symbols: bool = False) -> Links:
    """Return what a library links to. Raises ValueError if it is damaged or is no library."""
    file = _File(stream)
    readers = {b"\x7fELF\x02\x01": _elf, b"MZ": _pe, MACH_O: _mach_o}
    head = stream.read(6)
    for magic, reader in readers.items():
        if head.startswith(magic):
            try:
                return reader(file, with_symbols=with_symbols)
            except (struct.error, IndexError, OverflowError):
                raise ValueError("its headers are damaged or truncated") from None
    raise ValueError("it is not a 64-bit library")


class _File:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, offset: int, size: int) -> bytes:
        if size > _MOST_BYTES or not 0 <= offset < 2**40:
            raise IndexError(offset)
        self._stream.seek(offset)
        return self._stream.read(size)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def rows(self, layout: str, offset: int, size: int) -> list[tuple[Any, ...]]:
        data = self.read(offset, size)
        if len(data) < size:
            raise IndexError(offset)
        return list(struct.iter_unpack(layout, data))

    def text(self, offset: int) -> str:
        return _text(self.read(offset, 2048), 0)


def _text(data: bytes, offset: int) -> str:
    return data[offset : offset + 2048].partition(b"\0")[0].decode(errors="replace")


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int  # the section that holds its strings


def _elf(file: _File, *, with_symbols: bool) -> Links:
    offset, count = file.unpack("<Q12xH", 40)
    sections = list(map(_Section._make, file.rows("<4xI16xQQI20x", offset, 64 * count)))
    by_kind = {section.kind: section for section in sections}
    if not (dynamic := by_kind.get(_DYNAMIC)):
        return Links()
    strings = sections[dynamic.link]
    entries = file.rows("<qQ", dynamic.offset, dynamic.size)

    def values(*tags: int) -> list[str]:
        places = sorted(place for tag, place in entries if tag in tags)
        return [file.text(strings.offset + place) for place in places]

    symbols = []
    if with_symbols and (table := by_kind.get(_DYNAMIC_SYMBOLS)):
        rows = file.rows("<IBxH16x", table.offset, table.size)
        names = file.read(strings.offset, strings.size)
        symbols = [
            _text(names, name)
            for name, info, section in rows
            if not section and info >> 4 == _GLOBAL
        ]
    folders = [folder for value in values(_RPATH, _RUNPATH) for folder in value.split(":")]
    return Links(tuple(values(_NEEDED)), tuple(folders), tuple(symbols))


def _pe(file: _File, *, with_symbols: bool) -> Links:
    (start,) = file.unpack("<I", 60)
    count, optional_size, imports = file.unpack("<6xH12xH2x120xI", start)
    sections = file.rows("<8xII4xI16x", start + 24 + optional_size, 40 * count)

    def place(address: int) -> int:
        for size, first, offset in sections:
            if first <= address < first + size:
                return int(offset + address - first)
        raise IndexError(address)

    needed, symbols = [], []
    at = place(imports) if imports else None
    while at is not None and any(entry := file.unpack("<I8xI4x", at)):
        lookup, name = entry
        needed.append(file.text(place(name)))
        slot = place(lookup) if with_symbols and lookup else None
        while slot is not None and (address := file.unpack("<q", slot)[0]):
            if address > 0:  # or else it is imported by number
                symbols.append(file.text(place(address) + 2))
            slot += 8
        at += 20
    return Links(tuple(needed), symbols=tuple(symbols))


def _mach_o(file: _File, *, with_symbols: bool) -> Links:
    (count,) = file.unpack("<H", 16)
    needed, symbols, at = [], [], 32
    for _ in range(count):
        command, size, value = file.unpack("<III", at)
        if command == _LOAD_DYLIB:
            needed.append(file.text(at + value).rpartition("/")[2])
        elif command == _SYMBOL_TABLE and with_symbols:
            offset, number, names_at, names_size = file.unpack("<IIII", at + 8)
            rows = file.rows("<IB11x", offset, 16 * number)
            names = file.read(names_at, names_size)
            undefined = (name for name, kind in rows if kind == _UNDEFINED_EXTERNAL)
            symbols = [_text(names, name).removeprefix("_") for name in undefined]
        at += size
    return Links(tuple(needed), symbols=tuple(symbols))
