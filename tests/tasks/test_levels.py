"""`--level auto`"""

import io
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ftn_platform as ftn
from ftn_platform.images import Picture
from ftn_platform.tasks import Camera, DeJPEG, Denoise

PHOTO = np.asarray(Image.open(files("skimage") / "data" / "astronaut.png"))[100:356, 150:406]


def noisy(sigma, clean=PHOTO):
    return np.rint(clean + np.random.default_rng(0).normal(0, sigma, clean.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("sigma", [15, 50, 80])
@pytest.mark.parametrize("clean", [PHOTO, PHOTO // 3, PHOTO[..., :1]], ids=["colour", "dark", "grey"])
def test_sigma_is_found_although_the_file_clipped_the_noise(sigma, clean):
    assert Denoise().estimate_level(Picture(noisy(sigma, clean)), b"") == pytest.approx(sigma, rel=0.07)


def test_a_flat_picture_has_no_noise():
    assert Denoise().estimate_level(Picture(np.full((32, 32, 3), 255, np.uint8)), b"") == 0


def test_invisible_pixels_do_not_change_the_estimate():
    pixels = noisy(25, PHOTO)
    opacity = np.full_like(pixels[..., :1], 255)
    opacity[: len(pixels) // 2] = 0
    estimates = {
        Denoise().estimate_level(Picture(np.where(opacity, pixels, hidden), opacity), b"")
        for hidden in (PHOTO, noisy(80, PHOTO), np.uint8(255))
    }
    assert list(estimates) == [pytest.approx(25, rel=0.07)]


@given(quality=st.integers(3, 100), mode=st.sampled_from(["L", "RGB"]), progressive=st.booleans())
def test_the_quality_is_read_from_the_tables(quality, mode, progressive):
    Image.fromarray(PHOTO[:16, :16]).convert(mode).save(
        file := io.BytesIO(), "JPEG", quality=quality, progressive=progressive
    )
    assert DeJPEG().estimate_level(Picture(PHOTO), file.getvalue()) == quality


def test_a_png_records_no_quality():
    with pytest.raises(ftn.UserError, match="Only a JPEG"):
        DeJPEG().estimate_level(Picture(PHOTO), b"\x89PNG")


def test_apply_gives_each_image_its_own_level_and_says_when_that_is_out_of_range(cli, dial):
    dial.save("dial")
    Path("in").mkdir()
    for sigma in (5, 60, 99):
        Image.fromarray(noisy(sigma)).save(f"in/{sigma}.png")
    answer = cli("apply", "dial", "in", "-o", "out", "--level", "auto", "--json")
    low, high, beyond = answer.json["levels"].values()
    assert (low, high, beyond) == (pytest.approx(5, abs=2), pytest.approx(60, abs=3), 80)
    assert list(answer.json["estimates"].values()) == [low, high, pytest.approx(99, rel=0.1)]
    assert answer.err.count("beyond this model's range") == 1
    cli("apply", "dial", "in/60.png", "-o", "given.png", "--level", high)
    assert Path("given.png").read_bytes() == Path("out/60.png").read_bytes()
    cli("apply", "dial", "in/60.png", "-o", "off.png", "--level", "off")
    assert np.array_equal(Image.open("off.png"), noisy(60))


def test_a_model_that_cannot_estimate_is_refused_once_before_any_image(cli, dial):
    dial.task = Camera()
    dial.save("dial")
    Path("in").mkdir()
    for name in "ab":
        Image.fromarray(PHOTO).save(f"in/{name}.png")
    answer = cli("apply", "dial", "in", "-o", "out", "--level", "auto")
    assert (answer.status, answer.err.count("cannot estimate"), Path("out").exists()) == (2, 1, False)
