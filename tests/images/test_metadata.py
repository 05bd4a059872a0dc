import io
import struct
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, decode, decode_for_output, encode
from ftn_platform.images.metadata import Metadata

RGB = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
SUFFIXES = [".jpg", ".png", ".webp", ".tif"]
COPYRIGHT, NOTE = "© José 写真".encode(), b"a maker's own note"
IPTC = b"\x1c\x02\x74\x00\x05Owner\x1c\x02\x00\x00\x02\x04\x00"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:t="http://ns.adobe.com/tiff/1.0/" xmlns:exif='http://ns.adobe.com/exif/1.0/'
 xmlns:xap="http://ns.adobe.com/xap/1.0/" t:Orientation="6" t:ImageWidth='10' xap:Label="Été">
<exif:PixelYDimension>6</exif:PixelYDimension><xap:Thumbnails><rdf:Alt>old picture</rdf:Alt></xap:Thumbnails>
</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def camera_exif(endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({Base.Make: "Maker", Base.Orientation: 6, Base.Copyright: COPYRIGHT})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2001:02:03 04:05:06", Base.ExifImageWidth: 10, Base.MakerNote: NOTE}
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (IFDRational(48), IFDRational(51), IFDRational(59, 2))}
    return exif.tobytes()


def saved(suffix, **options):
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, Image.registered_extensions()[suffix], **options)
    return file.getvalue()


def photo(suffix, endian="<", xmp=XMP):
    """A file on its side, as Pillow writes it."""
    if suffix == ".tif":
        exif = Image.Exif()
        exif.load(camera_exif(endian))
        tags = {**exif, **{tag: exif.get_ifd(tag) for tag in (IFD.Exif, IFD.GPSInfo)}, Base.Copyright: COPYRIGHT}
        return saved(suffix, tiffinfo=tags | {Base.XMLPacket: xmp, Base.IPTCNAA: IPTC})
    resources = (
        b"8BIM\x04\x0c\x02ab\0\0\0\0\x0bold picture\0" + b"8BIM\x04\x04\0\0" + struct.pack(">I", len(IPTC)) + IPTC
    )
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    text.add_text("Raw profile type iptc", f"\niptc\n{len(resources):8}\n{resources.hex()}\n", zip=True)
    segment = b"\xff\xed" + struct.pack(">H", len(resources) + 16) + b"Photoshop 3.0\0" + resources
    return saved(suffix, exif=camera_exif(endian), xmp=xmp, pnginfo=text, extra=segment)


def doubled(content, suffix):
    picture = decode_for_output(content, "x", suffix, 2)
    return encode(replace(picture, pixels=picture.pixels.repeat(2, 0).repeat(2, 1)), suffix)


def opened(content):
    return Image.open(io.BytesIO(content))


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("source", SUFFIXES)
@pytest.mark.parametrize("target", SUFFIXES)
def test_date_camera_copyright_and_location_pass_between_any_two_formats(source, target, endian):
    image = opened(doubled(photo(source, endian), target))
    exif = image.getexif()
    assert (exif[Base.Make], exif[Base.Copyright].encode("latin-1")) == ("Maker", COPYRIGHT)
    assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2001:02:03 04:05:06"
    assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (48, 51, 29.5)
    assert exif.get_ifd(IFD.Exif).get(Base.ExifImageWidth) == (None if target == ".tif" else 12)
    assert 'xap:Label="Été"'.encode() in image.info["xmp"]
    assert ImageOps.exif_transpose(image).size == (12, 20)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_xmp_gives_the_new_orientation_and_size_and_no_old_thumbnail(suffix):
    content = doubled(photo(".jpg"), suffix)
    description = ElementTree.fromstring(opened(content).info["xmp"])[0][0]
    assert list(description.attrib.values()) == ["1", "12", "Été"]
    assert [child.text for child in description] == ["20"]
    assert b"old picture" not in content


@pytest.mark.parametrize("source", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("target", [".jpg", ".png", ".tif"])
def test_iptc_is_wrapped_as_each_format_has_it(source, target):
    content = doubled(photo(source), target)
    if target == ".png":
        assert IPTC in bytes.fromhex(opened(content).info["Raw profile type iptc"].split(None, 2)[2])
    else:
        assert IptcImagePlugin.getiptcinfo(opened(content))[2, 116] == b"Owner"
    assert decode_for_output(content, "x", ".png", 1).metadata.iptc == IPTC


def test_the_exif_thumbnail_is_gone_and_the_maker_note_keeps_its_offset():
    exif = bytearray(camera_exif()[6:])
    struct.pack_into("<I", exif, 10 + 12 * exif[8], len(exif))
    exif += struct.pack("<HHHIIHHIII", 2, 0x201, 4, 1, len(exif) + 30, 0x202, 4, 1, 11, 0) + b"old picture"
    content = saved(".jpg", exif=b"Exif\0\0" + exif)
    assert opened(content).getexif().get_ifd(IFD.IFD1)
    result = opened(doubled(content, ".jpg"))
    assert not result.getexif().get_ifd(IFD.IFD1)
    assert b"old picture" not in result.info["exif"]
    assert result.getexif().get_ifd(IFD.Exif)[Base.MakerNote] == NOTE
    assert result.info["exif"][6:].index(NOTE) == exif.index(NOTE)


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"bigtiff": True}])
def test_a_tiffs_description_is_kept_and_its_layout_is_not(options):
    file = io.BytesIO()
    tifffile.imwrite(file, RGB, description="A scan", metadata=None, resolution=(600, 600), **options)
    exif = opened(doubled(file.getvalue(), ".jpg")).getexif()
    assert (exif[Base.ImageDescription], exif[Base.XResolution]) == ("A scan", 600)
    assert Base.StripOffsets not in exif


def test_xmp_too_long_for_one_jpeg_segment_comes_back_whole():
    label = "".join(map(str, range(40_000)))
    content = photo(".png", xmp=XMP.replace("Été".encode(), label.encode()))
    for suffix in (".jpg", ".jpg", ".webp"):
        content = doubled(content, suffix)
    descriptions = ElementTree.fromstring(opened(content).info["xmp"])[0]
    assert [value for description in descriptions for value in description.attrib.values()][-1] == label
    assert b"HasExtendedXMP" not in content


def test_metadata_past_a_limit_is_refused_and_can_be_stripped():
    exif = Image.Exif()
    exif[Base.ImageDescription] = "x" * 70_000
    for content, message in (
        (saved(".png", exif=exif), "over 64 kB"),
        (saved(".webp", xmp=bytes(16_000_001)), "over 16 MB"),
    ):
        with pytest.raises(UserError, match=message):
            decode_for_output(content, "x", ".jpg", 1)
        assert decode_for_output(content, "x", ".jpg", 1, keep_metadata=False).metadata is None


def test_training_reads_no_metadata():
    assert decode(photo(".jpg"), "x").metadata is None


@settings(max_examples=150)
@given(st.sampled_from(SUFFIXES), st.dictionaries(st.integers(0, 250), st.integers(0, 255)), st.integers(0, 400))
def test_damaged_metadata_never_harms_the_picture(suffix, changes, length):
    blocks = [bytearray(block.ljust(251)) for block in (camera_exif()[6:], XMP, IPTC)]
    for block in blocks:
        for place, byte in changes.items():
            block[place] = byte
    metadata = Metadata(*(bytes(block[:length]) for block in blocks))
    content = encode(Picture(RGB, metadata=metadata), suffix)
    expected = decode(encode(Picture(RGB), suffix), "x").pixels
    np.testing.assert_array_equal(decode_for_output(content, "x", suffix, 1).pixels, expected)
