import io
import struct
import zlib

import numpy as np
import pytest
import pyvips
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, decode, decode_for_output, encode, to_pixels, to_tensor

RGB = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


@given(
    st.sampled_from([".png", ".tiff"]),
    st.sampled_from([np.uint8, np.uint16]),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.integers(1, 9),
    st.integers(1, 9),
)
def test_a_lossless_file_returns_every_value(suffix, dtype, colours, transparent, height, width):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=(height, width, 4), dtype=dtype)
    picture = Picture(values[..., :colours], values[..., 3:] if transparent else None)
    again = decode(encode(picture, suffix), "x")
    np.testing.assert_array_equal(again.pixels, picture.pixels, strict=True)
    np.testing.assert_array_equal(again.opacity, picture.opacity, strict=True)
    np.testing.assert_array_equal(to_pixels(to_tensor(picture.pixels), dtype), picture.pixels, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".bmp", ".TIF"])
def test_other_programs_read_what_we_write_and_the_reverse(suffix):
    theirs = Image.open(io.BytesIO(encode(Picture(RGB), suffix)))
    np.testing.assert_array_equal(np.asarray(theirs), RGB)
    np.testing.assert_array_equal(decode(saved(theirs, theirs.format, lossless=True), "x").pixels, RGB)


def test_sixteen_bit_grey_is_scaled_for_training_and_not_clipped_to_white():
    picture = decode(saved(Image.fromarray(np.full((2, 2), 128 * 257, np.uint16)), "PNG"), "x")
    assert (picture.eight_bit(3) == 128).all()


def test_a_palette_keeps_its_transparency():
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([255, 0, 0, 0, 0, 255])
    picture = decode(saved(image, "PNG", transparency=0), "x")
    assert picture.pixels.tolist() == [[[255, 0, 0], [0, 0, 255]]]
    assert picture.opacity.tolist() == [[[0], [255]]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.asarray(Image.open(io.BytesIO(saved(Image.fromarray(RGB), format, lossless=True))))
    picture = decode(saved(Image.fromarray(RGB), format, lossless=True, exif=exif), "x")
    np.testing.assert_allclose(picture.pixels, np.rot90(stored, -1), atol=2)
    assert Image.open(io.BytesIO(encode(picture, ".jpg"))).getexif().get(0x0112, 1) == 1


def test_cmyk_becomes_the_same_colour_in_rgb():
    content = saved(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(decode(content, "x").pixels[0, 0], (200, 30, 90), atol=2)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_colour_profile_survives(suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = decode(saved(Image.fromarray(RGB), "PNG", icc_profile=profile), "x")
    assert Image.open(io.BytesIO(encode(picture, suffix))).info["icc_profile"] == profile


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_truncated_file_is_refused(format, share):
    content = saved(Image.fromarray(np.random.default_rng(0).integers(256, size=(99, 99, 3), dtype=np.uint8)), format)
    with pytest.raises(UserError, match=r"cut\.img is damaged"):
        decode(content[: int(len(content) * share)], "cut.img")


def test_an_image_past_the_limit_is_refused_from_its_header():
    content = saved(Image.fromarray(RGB), "PNG")
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + content[24:29]
    with pytest.raises(UserError, match="20000×20000, over the limit"):
        decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], "x")


def test_a_bitmap_past_the_limit_is_refused_from_its_header():
    content = saved(Image.fromarray(RGB), "BMP")
    with pytest.raises(UserError, match="20000×20000, over the limit"):
        decode(content[:18] + struct.pack("<ii", 20_000, 20_000) + content[26:], "x")


@pytest.mark.parametrize(
    ("size", "suffix", "message"),
    [
        ((4096, 3000), ".webp", "16384×12000, and a .webp file holds 16,383 pixels a side"),
        ((10, 16_376), ".JPG", "65,500 pixels a side"),
        ((14_000, 10_000), ".png", "6.7 GB of pixels, over the limit of 4 GB"),
    ],
)
def test_an_output_past_a_limit_is_refused_from_the_inputs_header(size, suffix, message):
    content = saved(Image.fromarray(RGB), "PNG")
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    with pytest.raises(UserError, match=message):
        decode_for_output(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], "x", suffix, 4)


@pytest.mark.parametrize(("suffix", "side"), [(".webp", 16_383), (".jpg", 65_500)])
def test_a_formats_longest_side_is_written(suffix, side):
    assert decode(encode(Picture(np.zeros((1, side, 3), np.uint8)), suffix), "x").pixels.shape == (1, side, 3)


def test_transparency_is_never_dropped_silently():
    assert encode(Picture(RGB, np.full((6, 10, 1), 255, np.uint8)), ".jpg") == encode(Picture(RGB), ".jpg")
    with pytest.raises(UserError, match="transparency"):
        encode(Picture(RGB, RGB[..., :1]), ".jpg")
    with pytest.raises(UserError, match="transparency"):
        decode_for_output(encode(Picture(RGB, RGB[..., :1]), ".png"), "x", ".jpg", 1)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".bmp", ".tif"])
@pytest.mark.parametrize("colours", [1, 3])
def test_other_programs_see_our_transparency(suffix, colours):
    opacity = np.arange(60, dtype=np.uint8).reshape(6, 10, 1)
    content = encode(Picture(RGB[..., :colours], opacity), suffix)
    expected = np.dstack([RGB[..., :colours].repeat(3 // colours, axis=2), opacity])
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)).convert("RGBA"), expected)
    np.testing.assert_array_equal(decode(content, "x").opacity, opacity)


def test_a_sixteen_bit_rgba_png_keeps_its_low_bytes():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 6, 0, 0, 0), struct.pack(">x4H", 1, 258, 65534, 40_001)
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(row)) + chunk(b"IEND", b"")
    picture = decode(content, "x")
    assert (picture.pixels.tolist(), picture.opacity.tolist()) == ([[[1, 258, 65534]]], [[[40_001]]])


@pytest.mark.parametrize("suffix", [".webp", ".bmp"])
def test_sixteen_bits_are_rounded_where_a_format_has_eight(suffix):
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    written = decode(encode(Picture(values), suffix), "x").eight_bit(1)
    np.testing.assert_array_equal(written, np.rint(values / 257))


def test_sixteen_bit_grey_becomes_the_same_grey_in_a_jpeg():
    theirs = Image.open(io.BytesIO(encode(Picture(np.full((8, 8, 1), 100 * 257, np.uint16)), ".jpg")))
    assert (theirs.mode, theirs.getextrema()) == ("L", (100, 100))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP"])
def test_one_bit_is_black_and_white(format):
    picture = decode(saved(Image.fromarray(np.array([[True, False]])), format), "x")
    assert picture.pixels.tolist() == [[[255], [0]]]


def test_cmyk_follows_its_profile():
    colour = pyvips.Image.new_from_array(np.full((8, 8, 3), (120, 150, 90), np.uint8), interpretation="srgb")
    picture = decode(colour.icc_transform("cmyk", input_profile="srgb").jpegsave_buffer(Q=100), "x")
    np.testing.assert_allclose(picture.pixels[0, 0], (120, 150, 90), atol=5)
    assert ImageCms.ImageCmsProfile(io.BytesIO(picture.profile)).profile.xcolor_space == "RGB "


def test_sixteen_bit_cmyk_keeps_its_depth_and_transparency():
    inks = np.full((2, 2, 5), (0, 30_000, 65_535, 0, 77), np.uint16)
    picture = decode(tiff(inks, photometric="separated", planarconfig="contig", extrasamples=["unassalpha"]), "x")
    assert (picture.pixels[0, 0].tolist(), picture.opacity[0, 0].tolist()) == ([65_535, 35_535, 0], [77])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_a_scans_resolution_survives(suffix):
    picture = decode(saved(Image.fromarray(RGB), "TIFF", dpi=(600, 600)), "x")
    dpi = Image.open(io.BytesIO(encode(picture, suffix))).info["dpi"]
    assert list(map(float, dpi)) == pytest.approx([600, 600], abs=0.1)


def test_a_large_scan_in_one_strip_is_read():
    content = tiff(np.full((7500, 7500), 9, np.uint8), compression="zlib", rowsperstrip=7500)
    assert decode(content, "x").pixels[-1, -1] == 9


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
def test_further_frames_are_never_dropped_silently(format):
    content = saved(Image.fromarray(RGB), format, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    with pytest.raises(UserError, match="has several"):
        decode(content, "x")


def test_a_scanners_preview_is_no_second_page():
    content = saved(Image.fromarray(RGB), "TIFF", save_all=True, append_images=[Image.new("RGB", (3, 2))])
    np.testing.assert_array_equal(decode(content, "x").pixels, RGB)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'<svg xmlns="http://www.w3.org/2000/svg" width="4" height="4"/>', "not a PNG"),
        (b"1,2\n3,4\n", "not a PNG"),
        (saved(Image.fromarray(RGB), "GIF"), "not a PNG"),
        (tiff(np.ones((4, 4), np.float32)), "of float"),
        (tiff(RGB, photometric="minisblack", planarconfig="contig"), "3 channel"),
        (saved(Image.fromarray(RGB).convert("YCbCr"), "TIFF"), "YCbCr"),
    ],
    ids=["svg", "csv", "gif", "float", "spectral", "ycbcr"],
)
def test_what_cannot_be_read_rightly_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        decode(content, "x.png")


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from([".png", ".jpg", ".webp", ".tif", ".bmp"]), st.floats(0, 1, exclude_max=True), st.binary())
def test_a_corrupt_file_gives_a_picture_or_a_message(suffix, place, junk):
    content = bytearray(encode(Picture(RGB), suffix))
    start = int(place * len(content))
    content[start : start + len(junk)] = junk
    try:
        assert decode(bytes(content), "bad").pixels.shape[2] in (1, 3)
    except UserError as error:
        assert str(error).startswith("bad ")
