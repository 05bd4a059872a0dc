"""Where each file format keeps EXIF, XMP and IPTC.

libvips moves only some of these between formats, and copies one format's headers into another as data.
"""

import hashlib
import itertools
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from PIL.ExifTags import IFD, Base

from ftn_platform.errors import UserError
from ftn_platform.images.exif import (
    BYTE,
    LONG,
    Directory,
    Value,
    byte_order,
    read_directory,
    replace_directory,
    write_exif,
)
from ftn_platform.images.formats import JPEG, PNG, TIFF, WEBP, Format
from ftn_platform.images.metadata import Metadata, descriptive, merge_xmp, without_maker_note

MAX_BLOCK_BYTES = 16_000_000

_EXIF, _XMP, _PHOTOSHOP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"Photoshop 3.0\0"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_XMP_LINK = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%b"/>'
    b"</rdf:RDF></x:xmpmeta>"
)
_APP1, _APP13, _SCAN = 0xE1, 0xED, 0xDA
_SEGMENT_BYTES = 65_533
_PART_BYTES = 65_000  # Of a block that spans segments, which leaves room for their headers.
_PNG_XMP, _PNG_RAW = b"XML:com.adobe.xmp", b"Raw profile type "
_PNG_HEADER_END = 33
_MAX_PARTS = 10**6


def read_metadata(content: bytes, kind: Format, name: str) -> Metadata:
    """The metadata in a file's `content`. A damaged block is skipped, since the pixels may be intact."""
    readers = {JPEG.name: _read_jpeg, PNG.name: _read_png, WEBP.name: _read_webp, TIFF.name: _read_tiff}
    metadata = readers[kind.name](content) if kind.name in readers else Metadata()
    if max(len(metadata.exif), len(metadata.xmp) + len(metadata.extended_xmp), len(metadata.iptc)) > MAX_BLOCK_BYTES:
        raise UserError(f"{name} has over {MAX_BLOCK_BYTES // 10**6} MB of metadata. Pass --strip-metadata.")
    return metadata


def embed(content: bytes, kind: Format, metadata: Metadata) -> bytes:
    """`content`, which libvips wrote, with as much of `metadata` as its format holds."""
    writers = {JPEG.name: _embed_jpeg, PNG.name: _embed_png, WEBP.name: _embed_webp, TIFF.name: _embed_tiff}
    return writers[kind.name](content, metadata)


def check_fits_jpeg(metadata: Metadata) -> None:
    """Refuses metadata that a JPEG file would lose."""
    _jpeg_segments(metadata)


def _find_segments(content: bytes, signature: bytes) -> Iterator[slice]:
    """The segments before a JPEG file's pixels whose data start with `signature`, each from its marker on."""
    place, pattern = 2, re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
    while (header := pattern.search(content, place)) and (marker := header[1][0]) != _SCAN:
        place = header.end() + max(int.from_bytes(header[2]) - 2, 0)
        if marker in (_APP1, _APP13) and content.startswith(signature, header.end()):
            yield slice(header.start(), place)


def _read_jpeg(content: bytes) -> Metadata:
    def blocks(signature: bytes) -> Iterator[bytes]:
        return (content[segment][4 + len(signature) :] for segment in _find_segments(content, signature))

    xmp = next(blocks(_XMP), b"")
    # Each part starts with the digest that the first packet names, the whole length, and its own offset.
    extended = b"".join(part[40:] for part in sorted(blocks(_EXTENDED_XMP)) if part[:32] in xmp)
    return Metadata(next(blocks(_EXIF), b""), xmp, _unwrap_iptc(b"".join(blocks(_PHOTOSHOP))), extended)


def _embed_jpeg(content: bytes, metadata: Metadata) -> bytes:
    """The segments follow the EXIF that libvips wrote, or take its place."""
    old = next(_find_segments(content, _EXIF))
    head = content[: old.start if metadata.exif else old.stop]
    return b"".join((head, *_jpeg_segments(metadata), memoryview(content)[old.stop :]))


def _jpeg_segments(metadata: Metadata) -> list[bytes]:
    exif, xmp, extended, iptc = metadata.exif, metadata.xmp, metadata.extended_xmp, _wrap_iptc(metadata.iptc)
    if len(_EXIF + exif) > _SEGMENT_BYTES:
        exif = write_exif(without_maker_note(exif), byte_order(exif))
    if len(xmp) > _PART_BYTES:
        xmp, extended = b"", metadata.whole_xmp
    digest = hashlib.md5(extended, usedforsecurity=False).hexdigest().upper().encode()
    if extended:
        xmp = merge_xmp(xmp, _XMP_LINK % digest) or _XMP_LINK % digest
    parts = [(_APP1, signature + block) for signature, block in ((_EXIF, exif), (_XMP, xmp)) if block]
    for start in range(0, len(extended), _PART_BYTES):
        header = _EXTENDED_XMP + digest + struct.pack(">II", len(extended), start)
        parts.append((_APP1, header + extended[start : start + _PART_BYTES]))
    parts += [(_APP13, _PHOTOSHOP + iptc[start : start + _PART_BYTES]) for start in range(0, len(iptc), _PART_BYTES)]
    if any(len(data) > _SEGMENT_BYTES for _, data in parts):
        raise UserError("JPEG cannot hold this image's EXIF, which is over 64 kB. Write a .png file.")
    return [struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in parts]


def _read_png(content: bytes) -> Metadata:
    found: dict[bytes, bytes] = {}
    place, seen = 8, set()
    for _ in range(_MAX_PARTS):
        if place + 12 > len(content):
            break
        size, kind = struct.unpack_from(">I4s", content, place)
        start, place = place + 8, place + 12 + size
        if kind == b"eXIf":
            found[b"exif"] = content[start : start + size]
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword, _, text = content[start : start + size].partition(b"\0")
            block = keyword.removeprefix(_PNG_RAW).lower() if keyword.startswith(_PNG_RAW) else None
            if block not in seen and (keyword == _PNG_XMP or block in (b"exif", b"app1", b"xmp", b"iptc", b"8bim")):
                seen.add(block)
                with suppress(zlib.error, ValueError, IndexError):
                    text = _png_text(kind, text)
                    # ImageMagick's convention: the block's name, its length, and its bytes in hexadecimal.
                    data = bytes.fromhex(text.split(None, 2)[2].decode()) if block else text
                    found.setdefault(block or b"xmp", data)
    exif = (found.get(b"exif") or found.get(b"app1", b"")).removeprefix(_EXIF)
    iptc = found.get(b"iptc") or found.get(b"8bim", b"")
    return Metadata(exif, found.get(b"xmp", b""), iptc if iptc.startswith(b"\x1c") else _unwrap_iptc(iptc))


def _png_text(kind: bytes, data: bytes) -> bytes:
    """The text of a chunk whose `data` follow its keyword."""
    if kind == b"tEXt":
        return data
    compressed, text = (True, data[1:]) if kind == b"zTXt" else (bool(data[0]), data[2:].split(b"\0", 2)[2])
    return zlib.decompressobj().decompress(text, 3 * MAX_BLOCK_BYTES) if compressed else text


def _embed_png(content: bytes, metadata: Metadata) -> bytes:
    chunks = []
    if metadata.exif:
        chunks.append(b"eXIf" + metadata.exif)
    if metadata.xmp:
        chunks.append(b"iTXt" + _PNG_XMP + bytes(5) + metadata.whole_xmp)
    if iptc := _wrap_iptc(metadata.iptc):
        text = f"\niptc\n{len(iptc):8}\n" + iptc.hex("\n", -36) + "\n"
        chunks.append(b"zTXt" + _PNG_RAW + b"iptc\0\0" + zlib.compress(text.encode()))
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"".join((content[:_PNG_HEADER_END], *framed, memoryview(content)[_PNG_HEADER_END:]))


def _webp_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    place = 12
    while place + 8 <= len(content):
        kind, size = struct.unpack_from("<4sI", content, place)
        yield kind, memoryview(content)[place + 8 : place + 8 + size]
        place += 8 + size + size % 2


def _read_webp(content: bytes) -> Metadata:
    chunks = dict(itertools.islice(_webp_chunks(content), _MAX_PARTS))
    return Metadata(bytes(chunks.get(b"EXIF", b"")).removeprefix(_EXIF), bytes(chunks.get(b"XMP ", b"")))


def _embed_webp(content: bytes, metadata: Metadata) -> bytes:
    """libvips has written the extended header already, for the EXIF that holds the resolution."""
    chunks = {kind: bytes(data) for kind, data in _webp_chunks(content)}
    if metadata.exif:
        chunks[b"EXIF"] = metadata.exif
    if metadata.xmp:
        chunks |= {b"XMP ": metadata.whole_xmp, b"VP8X": bytes([chunks[b"VP8X"][0] | 0x04]) + chunks[b"VP8X"][1:]}
    body = b"".join(struct.pack("<4sI", kind, len(data)) + data + bytes(len(data) % 2) for kind, data in chunks.items())
    return struct.pack("<4sI4s", b"RIFF", len(body) + 4, b"WEBP") + body


def _read_tiff(content: bytes) -> Metadata:
    directory, order = read_directory(content), byte_order(content)
    # These are bytes, even where a file declares them as longer numbers.
    xmp, iptc, photoshop = (
        content[value.offset : value.offset + len(value.data)] if (value := directory.values.get(tag)) else b""
        for tag in (Base.XMLPacket, Base.IPTCNAA, Base.ImageResources)
    )
    directory = descriptive(directory)
    for child in directory.children.values():
        child.values.pop(Base.MakerNote, None)  # It is tied to its offset in this file.
    exif = write_exif(directory, order) if directory.values or directory.children else b""
    return Metadata(exif, xmp.rstrip(b"\0"), _trim_iptc(iptc) or _unwrap_iptc(photoshop))


def _embed_tiff(content: bytes, metadata: Metadata) -> bytes:
    directory, exif = read_directory(content), descriptive(without_maker_note(metadata.exif))
    directory.values |= exif.values
    directory.children = exif.children
    for tag in (Base.ExifImageWidth, Base.ExifImageHeight):  # TIFF forbids them, as it has its own.
        exif.children.get(IFD.Exif, Directory()).values.pop(tag, None)
    if metadata.xmp:
        directory.values[Base.XMLPacket] = Value(BYTE, metadata.whole_xmp)
    if metadata.iptc:
        directory.values[Base.IPTCNAA] = Value(LONG, metadata.iptc + bytes(-len(metadata.iptc) % 4))
    return replace_directory(content, directory)


def _unwrap_iptc(resources: bytes) -> bytes:
    """The IPTC records among Photoshop's resources. The others are its thumbnail, paths and print settings."""
    place = 0
    with suppress(struct.error):
        while True:
            number, name_size = struct.unpack_from(">4xHB", resources, place)
            place += 6 + (name_size + 2) // 2 * 2
            (size,) = struct.unpack_from(">I", resources, place)
            if number == 0x0404:
                return _trim_iptc(resources[place + 4 : place + 4 + size])
            place += 4 + size + size % 2
    return b""


def _wrap_iptc(iptc: bytes) -> bytes:
    return iptc and struct.pack(">4sH2xI", b"8BIM", 0x0404, len(iptc)) + iptc + bytes(len(iptc) % 2)


def _trim_iptc(iptc: bytes) -> bytes:
    """The records without the padding after them. The last record may itself end in zeros."""
    place = 0
    while iptc[place : place + 1] == b"\x1c":
        size, place = int.from_bytes(iptc[place + 3 : place + 5]), place + 5
        if size & 0x8000:  # The length of a longer length.
            size = (size & 0x7FFF) + int.from_bytes(iptc[place : place + (size & 0x7FFF)])
        place += size
    return iptc[:place]
