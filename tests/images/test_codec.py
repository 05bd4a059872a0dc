import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, decode, encode, to_pixels, to_tensor

RGB = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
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


def test_exif_orientation_is_applied_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.fromarray(RGB), "JPEG", exif=exif)
    picture = decode(content, "x")
    np.testing.assert_allclose(picture.pixels, np.rot90(np.asarray(Image.open(io.BytesIO(content))), -1), atol=2)
    assert Image.open(io.BytesIO(encode(picture, ".jpg"))).getexif().get(0x0112, 1) == 1


def test_cmyk_becomes_the_same_colour_in_rgb():
    content = saved(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(decode(content, "x").pixels[0, 0], (200, 30, 90), atol=2)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_colour_profile_survives(suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = decode(saved(Image.fromarray(RGB), "PNG", icc_profile=profile), "x")
    assert Image.open(io.BytesIO(encode(picture, suffix))).info["icc_profile"] == profile


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP"])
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


def test_transparency_is_never_dropped_silently():
    with pytest.raises(UserError, match="transparency"):
        encode(Picture(RGB, RGB[..., :1]), ".jpg")
