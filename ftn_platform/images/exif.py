"""EXIF, which has the structure of a TIFF file: directories of numbered, typed values.

Values are copied as bytes. Pillow would turn each non-ASCII letter into a question mark, and libvips has no EXIF
for TIFF files.
"""

import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from PIL.ExifTags import IFD, Base

BYTE, SHORT, LONG, RATIONAL, UNDEFINED = 1, 3, 4, 5, 7

# For each type, the bytes in one of its numbers, and the numbers in one of its values.
_TYPES = {
    **dict.fromkeys((1, 2, 6, 7, 129), (1, 1)),
    **dict.fromkeys((3, 8), (2, 1)),
    **dict.fromkeys((4, 9, 11, 13), (4, 1)),
    **dict.fromkeys((5, 10), (4, 2)),
    **dict.fromkeys((12, 16, 17, 18), (8, 1)),
}
_CHILDREN: dict[int | None, tuple[int, ...]] = {None: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
_HEADER_SIZE = 8


@dataclass(frozen=True)
class Value:
    type: int
    data: bytes
    """Little-endian, whatever the file's byte order."""
    offset: int = 0
    """Where the file held it."""

    @classmethod
    def of(cls, type: int, *numbers: int) -> Self:
        return cls(type, np.array(numbers, f"<u{_TYPES[type][0]}").tobytes())

    def numbers(self) -> list[int]:
        return np.frombuffer(self.data, f"<u{_TYPES[self.type][0]}").tolist()


@dataclass
class Directory:
    values: dict[int, Value] = field(default_factory=dict)
    children: dict[int, "Directory"] = field(default_factory=dict)


def byte_order(tiff: bytes) -> str:
    """As `struct` spells it."""
    return ">" if tiff.startswith(b"MM") else "<"


def read_directory(tiff: bytes) -> Directory:
    """The first directory with its camera and GPS directories, less any damaged values. The thumbnail's is not read."""
    order, big = byte_order(tiff), b"+" in tiff[2:4]
    length, pointer = struct.Struct(order + ("Q" if big else "H")), struct.Struct(order + ("Q" if big else "I"))
    entry = struct.Struct(order + ("HHQQ" if big else "HHII"))

    def read(start: int, name: int | None) -> Directory:
        directory, room = Directory(), len(tiff)  # Values that overlap could otherwise fill the memory.
        with suppress(struct.error, OverflowError):
            for index in range(min(length.unpack_from(tiff, start)[0], 2**12)):
                place = start + length.size + index * entry.size
                tag, type, count, offset = entry.unpack_from(tiff, place)
                if type not in _TYPES:
                    continue
                size = count * _TYPES[type][0] * _TYPES[type][1]
                offset = offset if size > pointer.size else place + entry.size - pointer.size
                if 0 < size <= min(room, len(tiff) - offset):
                    directory.values[tag] = Value(type, _reorder(tiff[offset : offset + size], type, order), offset)
                    room -= size
        for tag in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
            if (link := directory.values.pop(tag, None)) and tag in _CHILDREN.get(name, ()):
                directory.children[tag] = read(link.numbers()[0], tag)
        return directory

    if not tiff.startswith((b"II", b"MM")) or len(tiff) < 2 * pointer.size:
        return Directory()
    return read(pointer.unpack_from(tiff, pointer.size)[0], None)


def write_exif(directory: Directory, order: str) -> bytes:
    """An EXIF block. A maker note stays at its old offset, because many makers' notes point into themselves by it."""
    note = directory.children.get(IFD.Exif, Directory()).values.get(Base.MakerNote)
    block = bytearray((b"II*\0" if order == "<" else b"MM\0*").ljust(_HEADER_SIZE, b"\0"))
    if note and note.offset >= _HEADER_SIZE:
        block = block.ljust(note.offset, b"\0") + _reorder(note.data, note.type, order)
    return replace_directory(block, directory, kept=note if len(block) > _HEADER_SIZE else None)


def replace_directory(tiff: bytes | bytearray, directory: Directory, kept: Value | None = None) -> bytes:
    """`tiff` with `directory` appended and made its first one. The value `kept` is at its offset already."""
    order, tail = byte_order(bytes(tiff[:2])), bytearray()

    def append(data: bytes) -> int:
        tail.extend(bytes((len(tiff) + len(tail)) % 2) + data)  # Offsets must be even.
        return len(tiff) + len(tail) - len(data)

    def write(own: Directory) -> int:
        links = {tag: Value.of(LONG, write(child)) for tag, child in own.children.items() if child.values}
        entries = []
        for tag, value in sorted((own.values | links).items()):
            data = _reorder(value.data, value.type, order)
            count = len(data) // (_TYPES[value.type][0] * _TYPES[value.type][1])
            if len(data) > 4:
                data = struct.pack(order + "I", value.offset if value is kept else append(data))
            entries.append(struct.pack(order + "HHI4s", tag, value.type, count, data))
        return append(struct.pack(order + "H", len(entries)) + b"".join(entries) + bytes(4))

    first = struct.pack(order + "I", write(directory))
    return b"".join((tiff[:4], first, memoryview(tiff)[_HEADER_SIZE:], tail))


def _reorder(data: bytes, type: int, order: str) -> bytes:
    """From little-endian to `order`, or back."""
    return data if order == "<" else np.frombuffer(data, f"u{_TYPES[type][0]}").byteswap().tobytes()
