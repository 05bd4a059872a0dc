"""An image's EXIF, XMP and IPTC metadata, and updating it for a processed copy."""

import re
from dataclasses import dataclass
from fractions import Fraction

from PIL.ExifTags import IFD, Base

from ftn_platform.images.exif import LONG, RATIONAL, SHORT, Directory, Value, byte_order, read_directory, write_exif

# The first directory also says how a TIFF file stores its pixels. Only these tags describe the picture.
_DESCRIPTIVE = {
    *(Base.DocumentName, Base.ImageDescription, Base.PageName, Base.Artist, Base.Copyright, Base.DateTime),
    *(Base.Make, Base.Model, Base.Software, Base.ProcessingSoftware, Base.HostComputer, Base.CameraSerialNumber),
    *(Base.Rating, Base.RatingPercent, Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
    *(Base.WhitePoint, Base.PrimaryChromaticities, Base.DateTimeOriginal),
    *range(Base.CustomRendered, Base.Gamma + 1),  # Some editors move the camera's settings here.
}
# The camera's tags that count the old file's pixels or bits.
_OUTDATED = (Base.SubjectLocation, 0x9214, Base.CompressedBitsPerPixel)  # 0x9214 is SubjectArea.

# XMP namespaces, each with the properties that are previews, or that point to data after a JPEG file's own picture.
_XMP_DROPPED = {
    b"ns.adobe.com/xap/1.0/": rb"Thumbnails",
    b"ns.adobe.com/xmp/note/": rb"HasExtendedXMP",
    b"ns.adobe.com/hdr-gain-map/1.0/": rb"\w+",
    b"ns.google.com/photos/1.0/container/": rb"Directory",
    b"ns.google.com/photos/1.0/camera/": rb"(?:MotionPhoto|MicroVideo)\w*",
    b"ns.google.com/photos/1.0/image/": rb"\w+",
}


@dataclass(frozen=True)
class Metadata:
    """Each block in the form that all formats share. An empty one is absent."""

    exif: bytes = b""
    """From its TIFF header on."""
    xmp: bytes = b""
    """The XML packet."""
    iptc: bytes = b""
    """The IIM records, without Photoshop's wrapping."""
    extended_xmp: bytes = b""
    """A second packet, in which a JPEG file keeps what the first has no room for."""

    def __bool__(self) -> bool:
        return bool(self.exif or self.xmp or self.iptc)

    def corrected(self, width: int, height: int, dpi: tuple[float, float]) -> "Metadata":
        """This metadata for an upright picture of this size, without the thumbnails of the old picture."""
        exif = self.exif and _correct_exif(self.exif, width, height, dpi)
        xmp, extended_xmp = (_correct_xmp(packet, width, height) for packet in (self.xmp, self.extended_xmp))
        return Metadata(exif, xmp, self.iptc, extended_xmp)

    @property
    def whole_xmp(self) -> bytes:
        """Both packets as one."""
        return merge_xmp(self.xmp, self.extended_xmp)


def merge_xmp(packet: bytes, other: bytes) -> bytes:
    """`packet` with the descriptions in `other` after its own."""
    descriptions = other.partition(b"<rdf:RDF")[2].partition(b">")[2].rpartition(b"</rdf:RDF>")[0]
    return packet.replace(b"</rdf:RDF>", descriptions + b"</rdf:RDF>", 1)


def descriptive(directory: Directory) -> Directory:
    """`directory` without the tags that say how pixels are stored."""
    return Directory({tag: value for tag, value in directory.values.items() if tag in _DESCRIPTIVE}, directory.children)


def without_maker_note(exif: bytes) -> Directory:
    directory = read_directory(exif)
    directory.children.get(IFD.Exif, Directory()).values.pop(Base.MakerNote, None)
    return directory


def stated_dpi(exif: bytes) -> tuple[float, float] | None:
    """The resolution across and down, if `exif` gives a usable one."""
    numbers = {tag: value.numbers()[:2] for tag, value in read_directory(exif).values.items() if len(value.data) <= 8}
    ratios = [numbers.get(tag, []) for tag in (Base.XResolution, Base.YResolution)]
    if not all(len(ratio) == 2 and 0 < ratio[0] < 10**6 * ratio[1] for ratio in ratios):
        return None
    per_inch = 2.54 if numbers.get(Base.ResolutionUnit) == [3] else 1  # 3 is centimetres.
    across, down = (per_inch * dots / length for dots, length in ratios)
    return across, down


def _correct_exif(exif: bytes, width: int, height: int, dpi: tuple[float, float]) -> bytes:
    old = read_directory(exif)
    new = descriptive(old)
    if Base.YCbCrPositioning in old.values:
        new.values[Base.YCbCrPositioning] = Value.of(SHORT, 1)
    new.values |= {Base.Orientation: Value.of(SHORT, 1), Base.ResolutionUnit: Value.of(SHORT, 2)}
    for tag, dots in zip((Base.XResolution, Base.YResolution), dpi, strict=True):
        new.values[tag] = Value.of(RATIONAL, *Fraction(min(dots, 10**6)).limit_denominator(1000).as_integer_ratio())
    if camera := new.children.get(IFD.Exif):
        camera.values = {tag: value for tag, value in camera.values.items() if tag not in _OUTDATED}
        camera.values |= {Base.ExifImageWidth: Value.of(LONG, width), Base.ExifImageHeight: Value.of(LONG, height)}
    return write_exif(new, byte_order(exif))


def _correct_xmp(xmp: bytes, width: int, height: int) -> bytes:
    """Edits the text in place, so that everything else stays byte for byte, even in a packet that is not valid XML."""
    tiff, exif = b"ns.adobe.com/tiff/1.0/", b"ns.adobe.com/exif/1.0/"
    for namespace, name, number in (
        (tiff, b"Orientation", 1),
        (tiff, b"ImageWidth", width),
        (tiff, b"Image(?:Length|Height)", height),
        (exif, b"PixelXDimension", width),
        (exif, b"PixelYDimension", height),
    ):
        if prefix := _prefix(xmp, namespace):
            xmp = re.sub(rb"""([<\s]%b:%b\s*(?:=\s*["']|>)\s*)\d+""" % (prefix, name), rb"\g<1>%d" % number, xmp)
    for namespace, names in _XMP_DROPPED.items():
        if prefix := _prefix(xmp, namespace):
            xmp = re.sub(rb"""\s%b:%b\s*=\s*(?:"[^"]*"|'[^']*')""" % (prefix, names), b"", xmp)
            xmp = re.sub(rb"(?s)<(%b:%b)(?:\s[^<>]*)?(?<!/)>.*?(?:</\1\s*>|\Z)" % (prefix, names), b"", xmp)
    return xmp


def _prefix(xmp: bytes, namespace: bytes) -> bytes | None:
    """A pattern for what the packet calls `namespace`."""
    found = re.search(rb"""xmlns:([\w.-]{1,64})\s*=\s*["']http://%b["']""" % re.escape(namespace), xmp)
    return re.escape(found[1]) if found else None
